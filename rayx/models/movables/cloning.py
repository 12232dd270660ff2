"""Fitting a scikit-learn estimator again, with whatever steps and wrappers it has."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import has_fit_parameter

from rayx.models.movables import movable_of
from rayx.models.movables.wrappers import flattened, with_last

_SEEDS = ("random_state", "random_seed", "seed")
_THREADS = ("n_jobs", "nthread", "num_threads", "thread_count")
_LENIENT: dict[str, dict[str, Any]] = {
    "OneHotEncoder": {"handle_unknown": "ignore"},
    "OrdinalEncoder": {"handle_unknown": "use_encoded_value", "unknown_value": -1},
}


def _estimators_in(model: Any) -> Iterator[Any]:
    """The model and all that are nested in it."""
    yield model
    yield from (own for own in model.get_params().values() if hasattr(own, "set_params"))


def _whole(model: Any) -> Any:
    return make_pipeline(*model) if isinstance(model, tuple) else model


def obstacle(model: Any, *, weighted: bool) -> str | None:
    """Why a clone of the model cannot be fitted as the model was, if it cannot."""
    if not all(hasattr(own, "get_params") and hasattr(own, "fit") for own in flattened(model)):
        return "it does not hold the settings with which it was trained"
    for own in _estimators_in(_whole(model)):
        if type(own).__name__ == "FrozenEstimator" or getattr(own, "cv", None) == "prefit":
            return "a part of it is frozen, and was fitted on other data than the rest"
    if weighted and not weights_keyword(model):
        return "its fit() takes no sample weights"
    return None


def holds_rows_out(model: Any) -> bool:
    """Whether fitting judges on a part of its rows, by early stopping or cross-validation."""
    last = flattened(model)[-1]
    stops = getattr(last, "do_early_stopping_", getattr(last, "early_stopping", False)) is True
    return stops or any(hasattr(own, "cv") for own in _estimators_in(_whole(model)))


def weights_keyword(model: Any) -> str | None:
    """The keyword of fit() by which sample weights reach the model."""
    if isinstance(model := _whole(model), Pipeline):
        name, last = model.steps[-1]
        return (inner := weights_keyword(last)) and f"{name}__{inner}"
    if hasattr(model, "best_estimator_"):
        return weights_keyword(model.estimator)
    # A wrapper takes weights even where the model inside it does not, and then uses them by half.
    predictors = (own for own in _estimators_in(model) if hasattr(own, "predict"))
    takes_them = all(has_fit_parameter(own, "sample_weight") for own in predictors)
    return "sample_weight" if takes_them else None


def has_fixed_folds(model: Any) -> bool:
    """Whether it cross-validates on folds that name the rows by their places."""
    folds = (getattr(own, "cv", None) for own in _estimators_in(_whole(model)))
    return any(isinstance(own, PredefinedSplit | list | tuple) for own in folds)


def unfitted(model: Any, seed: int | None, threads: int) -> Any:
    """A clone, each part of which has its own seed drawn from `seed`. Without one, a part keeps the
    seed that it has. Its encoders pass over a category that its sample happens to lack.
    """
    model = _whole(model)
    if not any(hasattr(own, "best_estimator_") for own in _estimators_in(model)):
        model = with_last(model, movable_of(flattened(model)[-1]).unfitted())
    fresh = clone(model)
    for at, part in enumerate(list(_estimators_in(fresh))):
        given = part.get_params(deep=False)
        if type(part).__module__.startswith("catboost"):  # It lists only what was set.
            given = {"random_state" if "random_state" in given else "random_seed": None} | given
            part.set_params(thread_count=threads, allow_writing_files=False)
        if given.get("handle_unknown") == "error":
            part.set_params(**_LENIENT.get(type(part).__name__, {}))
        for name, value in given.items():
            if name in _SEEDS and (seed is not None or value is None):
                drawn = np.random.default_rng([seed or 0, at]).integers(2**31)
                part.set_params(**{name: int(drawn)})
            elif name in _THREADS:
                part.set_params(**{name: threads})
    return fresh
