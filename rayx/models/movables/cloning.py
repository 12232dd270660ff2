"""Fitting a scikit-learn estimator again, with whatever steps and wrappers it has."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import has_fit_parameter

from rayx.models.movables import movable_of
from rayx.models.movables.wrappers import flattened

_SEEDS = ("random_state", "random_seed", "seed")
_THREADS = ("n_jobs", "nthread", "num_threads", "thread_count")


def _estimators_in(model: Any) -> Iterator[Any]:
    """The model and all that are nested in it."""
    yield model
    yield from (own for own in model.get_params().values() if hasattr(own, "get_params"))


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
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None


def unfitted(model: Any, seed: int | None, threads: int) -> Any:
    """A clone with that seed in every part. Without one, each keeps its own or gets 0."""
    fresh, last = clone(_whole(model)), flattened(model)[-1]
    if type(own := flattened(fresh)[-1]) is type(last):
        own.set_params(**movable_of(last).refit_settings())
    changes = {}
    for path, value in fresh.get_params().items():
        name = path.rpartition("__")[2]
        if name in _SEEDS and (seed is not None or value is None):
            changes[path] = seed or 0
        elif name in _THREADS:
            changes[path] = threads
    return fresh.set_params(**changes)
