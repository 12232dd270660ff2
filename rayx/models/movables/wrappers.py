"""What is wrapped around a model: a Pipeline or a tuple, a search, a threshold, a freeze."""

import copy
from typing import Any

from scipy.special import expit
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from rayx.core.errors import InputError
from rayx.core.rule import DecisionRule


def _holder(model: Any) -> str | None:
    """The attribute in which a wrapper keeps its one fitted model."""
    own = getattr(model, "__dict__", {})
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return "estimator_" if "estimator_" in own else "estimator"
    if type(model).__module__.startswith("sklearn.frozen"):
        return "estimator"
    return "best_estimator_" if "best_estimator_" in own else None


def _parts(model: Any) -> list[Any] | None:
    if name := _holder(model):
        return [getattr(model, name)]
    if isinstance(model, Pipeline):
        return [step for _, step in model.steps]
    return list(model) if isinstance(model, tuple) else None


def flattened(model: Any) -> list[Any]:
    """The steps that rows pass through, and last the model itself."""
    if (parts := _parts(model)) is not None:
        return [each for part in parts for each in flattened(part)]
    # imbalanced-learn's samplers act only while fitting.
    idle = model is None or isinstance(model, str) or hasattr(model, "fit_resample")
    return [] if idle else [model]


def with_last(model: Any, last: Any) -> Any:
    """The same steps and wrappers around another model. Of a search, only its best model stays."""
    if (parts := _parts(model)) is None:
        return last
    inner = with_last(parts[-1], last)
    if isinstance(model, tuple):
        return (*model[:-1], inner)
    if (name := _holder(model)) == "best_estimator_":
        return inner
    changed = object.__new__(type(model))
    changed.__dict__ = copy.copy(vars(model))
    changed.__dict__ |= {name: inner} if name else {"steps": _with_last_step(model, inner)}
    return changed


def _with_last_step(pipeline: Pipeline, step: Any) -> list[tuple[str, Any]]:
    return [*pipeline.steps[:-1], (pipeline.steps[-1][0], step)]


def rule_of(model: Any) -> DecisionRule | None:
    """The decision rule of the outermost wrapper that sets a threshold."""
    if isinstance(model, TunedThresholdClassifierCV):
        threshold, label = model.best_threshold_, model._curve_scorer._get_pos_label()
    elif isinstance(model, FixedThresholdClassifier):
        threshold, label = model.threshold, model.pos_label
    else:
        return rule_of(parts[-1]) if (parts := _parts(model)) else None
    positive = 1 if label is None else list(model.classes_).index(label)
    if threshold == "auto":
        return DecisionRule(None, positive)
    if model.response_method == "decision_function" or not hasattr(model, "predict_proba"):
        threshold = expit(threshold)
    if not 0 < threshold < 1:
        raise InputError(
            f"The {type(model).__name__} has a threshold of {threshold:g}, so it decides every "
            "case alike. Give it one between 0 and 1."
        )
    return DecisionRule(float(threshold if positive else 1 - threshold), positive)


def with_threshold(model: Any, threshold: float) -> Any:
    """A fitted classifier whose predict() decides at that probability of class 1."""
    if hasattr(model, "predict_proba"):
        wrapper = FixedThresholdClassifier(model, threshold=threshold)
    else:
        wrapper = FixedThresholdClassifier(model, threshold=DecisionRule(threshold).cut)
    wrapper.estimator_ = model
    return wrapper
