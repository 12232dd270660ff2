"""What the fitted steps before a model tell of the columns that they take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion

from rayx.models.movables.wrappers import flattened


def _parts(step: ColumnTransformer) -> list[tuple[Any, list[int]]]:
    """Each transformer that is not 'drop', and the positions of its columns."""
    places = step._transformer_to_input_indices
    return [(own, list(places[name])) for name, own, _ in step.transformers_ if own != "drop"]


def used_columns(first: Any) -> list[int] | None:
    """The positions of the columns that are used, if the first step passes some over."""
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


def takes_text(steps: Sequence[Any]) -> bool:
    """Whether they take one column of documents, as a TfidfVectorizer does."""
    return any(
        hasattr(step, "build_analyzer")
        or (
            isinstance(step, FeatureUnion)
            and any(takes_text(flattened(own)) for _, own in step.transformer_list)
        )
        for step in steps
    )


def names_of(step: Any) -> list[str] | None:
    names = getattr(step, "feature_names_in_", None)
    return None if names is None else np.asarray(names, str).tolist()
