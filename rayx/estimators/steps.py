"""What the fitted steps before a model tell of the columns that they take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline


def flattened(model: Any) -> list[Any]:
    """The steps of a Pipeline, of a search's best model or of a tuple; or else the model alone."""
    if hasattr(model, "best_estimator_"):
        return flattened(model.best_estimator_)
    if not isinstance(model, Pipeline | tuple):
        return [] if model is None or isinstance(model, str) else [model]
    steps = model if isinstance(model, tuple) else [step for _, step in model.steps]
    # imbalanced-learn's samplers act only while fitting.
    return [each for step in steps for each in flattened(step) if not hasattr(each, "fit_resample")]


def with_steps(model: Any, last: Any) -> Any:
    """The same Pipeline or tuple, with another last step."""
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, tuple):
        return (*model[:-1], with_steps(model[-1], last))
    if not isinstance(model, Pipeline):
        return last
    name, step = model.steps[-1]
    return type(model)([*model.steps[:-1], (name, with_steps(step, last))])


def _parts(step: ColumnTransformer) -> list[tuple[Any, list[int]]]:
    """Each transformer that is not 'drop', and the positions of its columns."""
    places = step._transformer_to_input_indices
    return [(own, list(places[name])) for name, own, _ in step.transformers_ if own != "drop"]


def used_columns(first: Any) -> list[int] | None:
    """Their positions, if the first step passes some over."""
    if not isinstance(first, ColumnTransformer):
        return None
    return sorted({at for _, places in _parts(first) for at in places})


def categories_of(steps: Sequence[Any]) -> dict[int, Sequence[Any]]:
    """What an encoder knows of each column, by position, if the columns reach it as they are."""
    filled: Any = None
    for step in steps:
        if isinstance(step, ColumnTransformer):
            return {
                places[at]: known
                for own, places in _parts(step)
                for at, known in (categories_of(flattened(own)) if places else {}).items()
            }
        if hasattr(step, "categories_"):
            return {
                at: [*own, *filled[at]] if filled else own
                for at, own in enumerate(step.categories_)
            }
        if not isinstance(step, SimpleImputer) or any(v != v for v in step.statistics_):
            break
        filled = [[step.missing_values]] * step.n_features_in_
    return {}


def names_of(step: Any) -> list[str] | None:
    names = getattr(step, "feature_names_in_", None)
    return None if names is None else np.asarray(names, str).tolist()
