"""scikit-learn's GradientBoostingClassifier and GradientBoostingRegressor."""

import copy
from typing import Any

import numpy as np

from rayx.models.movables.trees import Trees


class Boosting(Trees):
    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        trees = [each.tree_ for each in self.model.estimators_.flat]
        nodes = [np.flatnonzero(tree.children_left < 0) for tree in trees]
        rate = self.model.learning_rate
        return [(at, rate * tree.value[at, 0, 0]) for tree, at in zip(trees, nodes, strict=True)]

    def base(self) -> np.ndarray:
        return self.model._raw_predict_init(np.zeros((1, self.model.n_features_in_)))[0]

    def reached(self, x: Any) -> np.ndarray:
        return self.model.apply(x.tocsr() if hasattr(x, "tocsr") else np.asarray(x, np.float32))

    def with_values(self, values: list[np.ndarray]) -> Any:
        model = copy.deepcopy(self.model)
        for each, (nodes, _), own in zip(model.estimators_.flat, self.trees, values, strict=True):
            each.tree_.value[nodes, 0, 0] = own / model.learning_rate
        return model
