"""CatBoost's boosted trees."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import catboost
import numpy as np

from rayx.models.movables.monotone import Pairs
from rayx.models.movables.movable import unsupported
from rayx.models.movables.trees import Trees

_TASKS = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "MultiClass"), "classification"),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), "multilabel"),
    **dict.fromkeys(("RMSE", "MAE", "MAPE", "Huber", "LogCosh", "MultiRMSE"), "regression"),
}


def from_bytes(content: bytes) -> Any:
    """The model in a .cbm file, as the estimator that suits its loss."""
    regression = _task_of(catboost.CatBoost().load_model(blob=content)) == "regression"
    kind = catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier
    return kind().load_model(blob=content)


def _task_of(model: Any) -> str:
    if (loss := model.get_all_params()["loss_function"].partition(":")[0]) not in _TASKS:
        raise unsupported(f"CatBoost's {loss}")
    return _TASKS[loss]


@contextmanager
def _saved(model: Any, kind: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(str(file := Path(folder) / "model"), format=kind)
        yield file


class CatBoost(Trees):
    """A tree has a value for each output in every leaf, and counts here as so many trees."""

    suffixes, from_bytes = (".cbm",), staticmethod(from_bytes)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.task, names = _task_of(model), model.feature_names_
        self.names = None if names == list(map(str, range(len(names)))) else names
        self.width, self._scale = len(names), model.get_scale_and_bias()[0]
        if self.task != "classification":
            self.classes = None
        elif len(self.base()) == 1:
            self.classes = self.classes if len(model.classes_) else range(2)
            self.threshold = model.get_probability_threshold()

    def unfitted(self) -> Any:
        """CatBoost lists only the parameters that were set, refuses two names for one, and can be
        cloned only if its columns are named in tuples.
        """
        model, given = self.model, self.model.get_params()

        def spelt(*names: str) -> str:
            return next((name for name in names if name in given), names[0])

        given |= {
            spelt("iterations", "n_estimators", "num_boost_round", "num_trees"): model.tree_count_,
            spelt("learning_rate", "eta"): model.learning_rate_,
            spelt("random_seed", "random_state"): model.random_seed_,
            "use_best_model": False,
            "cat_features": model.get_cat_feature_indices(),
        }
        given = {k: tuple(own) if isinstance(own, list) else own for k, own in given.items()}
        return type(model)(given) if type(model) is catboost.CatBoost else type(model)(**given)

    def outputs(self, whole: Any, x: Any) -> np.ndarray:
        if type(whole) is not catboost.CatBoost:
            return super().outputs(whole, x)
        return whole.predict(x, prediction_type="RawFormulaVal").reshape(x.shape[0], -1)

    def decisions(self, whole: Any, x: Any) -> np.ndarray | None:
        if type(whole) is catboost.CatBoost or not len(whole.classes_):
            return None
        return super().decisions(whole, x)

    def class_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        given = self.model.get_all_params().get("class_weights")
        return np.array(given, float) if given else None

    def base(self) -> np.ndarray:
        bias, values = self.model.get_scale_and_bias()[1], self.model.get_leaf_values()
        return bias + np.zeros(len(values) // self.model.get_tree_leaf_counts().sum())

    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        counts = self.model.get_tree_leaf_counts()
        values = self._scale * self.model.get_leaf_values().reshape(counts.sum(), -1)
        trees = np.split(values, counts.cumsum()[:-1])
        return [(np.arange(len(tree)), own) for tree in trees for own in tree.T]

    def reached(self, x: Any) -> np.ndarray:
        return self.model.calc_leaf_indexes(x).repeat(len(self.base()), axis=1)

    def signs(self) -> dict[int, int]:
        """Only the features that are numbers are counted."""
        given = self.model.get_all_params().get("monotone_constraints", {})
        return {int(at): sign for at, sign in given.items() if sign}

    def ordered_leaves(self) -> Iterator[Iterable[Pairs]]:
        with _saved(self.model, "json") as file:
            saved, signs = json.loads(file.read_bytes()), self.signs()
        for tree in saved["oblivious_trees"]:
            yield list(_pairs_in(tree["splits"] or [], signs))

    def with_values(self, values: list[np.ndarray]) -> Any:
        with _saved(self.model, "cbm") as file:  # The leaves of a plain copy cannot be changed.
            model, width = self.model.copy().load_model(str(file)), len(self.base())
        trees = [np.stack(values[at : at + width], 1) for at in range(0, len(values), width)]
        model.set_leaf_values(np.concatenate(trees).ravel() / self._scale)
        return model

    def to_bytes(self, suffix: str, threshold: float | None) -> bytes:
        model = self.model.copy()
        if threshold is not None and hasattr(model, "set_probability_threshold"):
            model.set_probability_threshold(threshold)
        with _saved(model, "cbm") as file:
            return file.read_bytes()


def _pairs_in(splits: list[dict[str, Any]], signs: dict[int, int]) -> Iterator[Pairs]:
    """Bit n of a leaf's number says whether the input is above the border of the tree's split n.
    As a feature rises, its bits are set in the order of their borders.
    """
    bits: dict[int, dict[float, int]] = defaultdict(lambda: defaultdict(int))
    for at, split in enumerate(splits):
        if split["split_type"] == "FloatFeature" and split["float_feature_index"] in signs:
            bits[split["float_feature_index"]][split["border"]] |= 1 << at
    leaves = np.arange(2 ** len(splits))
    for feature, by_border in bits.items():
        before = leaves[leaves & sum(by_border.values()) == 0]
        for _, bit in sorted(by_border.items()):
            yield (before, before | bit) if signs[feature] > 0 else (before | bit, before)
            before = before | bit
