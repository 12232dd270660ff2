"""scikit-learn's HistGradientBoostingClassifier and HistGradientBoostingRegressor."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import _check_monotonic_cst

from rayx.models.movables.monotone import Pairs, pairs_across
from rayx.models.movables.trees import Trees, signs_in


class HistogramBoosting(Trees):
    """It has no public way to its trees. The check against its own predictions guards this one."""

    def refit_settings(self) -> dict[str, Any]:
        """By itself it stops early or not by the number of rows, which a refit may change."""
        return {"early_stopping": bool(self.model.do_early_stopping_)}

    def categories(self) -> dict[int, Sequence[Any]]:
        if self.model.is_categorical_ is None:
            return {}
        known = self.model._preprocessor.named_transformers_["encoder"].categories_
        return dict(zip(np.flatnonzero(self.model.is_categorical_).tolist(), known, strict=True))

    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        trees = [tree.nodes for tree in _predictors(self.model)]
        return [(np.flatnonzero(t["is_leaf"]), t["value"][t["is_leaf"] > 0]) for t in trees]

    def signs(self) -> dict[int, int]:
        """Its trees number the categorical features first."""
        signs = _check_monotonic_cst(self.model, self.model.monotonic_cst)
        if (categorical := self.model.is_categorical_) is not None:
            signs = signs[np.argsort(~categorical, kind="stable")]
        return signs_in(signs)

    def ordered_leaves(self) -> Iterator[Iterable[Pairs]]:
        signs = self.signs()
        for tree, (leaves, _) in zip(_predictors(self.model), self.trees, strict=True):
            nodes = enumerate(tree.nodes[["is_leaf", "left", "right", "feature_idx"]].tolist())
            splits = {at: (a, b, signs.get(by, 0)) for at, (leaf, a, b, by) in nodes if not leaf}
            yield pairs_across(leaves, splits)

    def base(self) -> np.ndarray:
        return self.model._baseline_prediction.ravel()

    def reached(self, x: Any) -> np.ndarray:
        """Each tree predicts with its nodes' numbers in place of their values."""
        x, reached = self.model._preprocess_X(x, reset=False), []
        known = self.model._bin_mapper.make_known_categories_bitsets()
        for tree in map(copy.deepcopy, _predictors(self.model)):
            tree.nodes["value"] = np.arange(len(tree.nodes))
            reached.append(tree.predict(x, *known, n_threads=1))
        return np.stack(reached, 1)

    def with_values(self, values: list[np.ndarray]) -> Any:
        model = copy.deepcopy(self.model)
        for tree, (nodes, _), own in zip(_predictors(model), self.trees, values, strict=True):
            tree.nodes["value"][nodes] = own
        return model


def _predictors(model: Any) -> list[Any]:
    return [tree for step in model._predictors for tree in step]
