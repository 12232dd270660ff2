"""XGBoost's boosted trees."""

import copy
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.estimators.core import unsupported
from rayx.estimators.leaves import Trees, with_booster
from rayx.estimators.scikit import probabilities

_CLASSES = ("binary:logistic", "binary:logitraw", "multi:softprob", "multi:softmax")
_AMOUNTS = ("reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror")


def from_bytes(content: bytes) -> xgboost.Booster:
    booster = xgboost.Booster(model_file=bytearray(content))
    best = _until_best(booster)
    if (rounds := best.num_boosted_rounds()) < booster.num_boosted_rounds():
        notice(f"The model was stopped early, so its first {rounds} rounds are used.")
    return best


def _until_best(booster: xgboost.Booster) -> xgboost.Booster:
    """A slice of a booster forgets its categories, so they are put back."""
    if (best := booster.attr("best_iteration")) is None:
        return booster.copy()
    whole, cut = (json.loads(each.save_raw("json")) for each in (booster, booster[: int(best) + 1]))
    if known := whole["learner"]["gradient_booster"].get("model", {}).get("cats"):
        cut["learner"]["gradient_booster"]["model"]["cats"] = known
    return _from_json(cut)


def _from_json(saved: Any) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(json.dumps(saved, ensure_ascii=False).encode()))


class XGBoost(Trees):
    suffixes = (".json", ".ubj")

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._wrapped = not isinstance(model, xgboost.Booster)
        booster = model.get_booster() if self._wrapped else model
        self._booster = _until_best(booster) if self._wrapped else booster.copy()
        self._booster.set_param({"device": "cpu"})
        self._saved = json.loads(self._booster.save_raw("json"))
        learner = self._saved["learner"]
        self._objective, kind = learner["objective"]["name"], learner["gradient_booster"]["name"]
        if kind != "gbtree" or self._objective not in (*_CLASSES, *_AMOUNTS):
            raise unsupported(f"XGBoost's {self._objective if kind == 'gbtree' else kind}")
        self._trees = learner["gradient_booster"]["model"]
        if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in self._trees["trees"]):
            raise unsupported("XGBoost's multi_output_tree")
        self.names, self.width = booster.feature_names, booster.num_features()
        if self._objective in _CLASSES:
            self.classes, self.task = range(max(2, len(self.base()))), "classification"

    def categories(self) -> dict[int, Sequence[Any]]:
        places = [at for at, kind in enumerate(self._booster.feature_types or ()) if kind == "c"]
        if places and not self._trees.get("cats", {}).get("enc"):
            raise InputError(
                "This XGBoost model has categorical columns, but does not hold their categories. "
                "Fit it on a DataFrame with XGBoost 3.1 or later."
            )
        known: Any = places and self._booster.get_categories(export_to_arrow=True).to_arrow()
        return {at: known[at][1].to_pylist() for at in places}

    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        trees = self._trees["trees"]
        nodes = [np.flatnonzero(np.array(tree["left_children"]) < 0) for tree in trees]
        return [(n, np.array(t["split_conditions"])[n]) for t, n in zip(trees, nodes, strict=True)]

    def outputs(self) -> list[int]:
        return self._trees["tree_info"]

    def base(self) -> np.ndarray:
        """What is left of a row's output without its leaves. The file has it in other units."""
        row = xgboost.DMatrix(np.full((1, self._booster.num_features()), np.nan))
        base = self._booster.predict(row, output_margin=True, validate_features=False).ravel()
        reached = self._booster.predict(row, pred_leaf=True, validate_features=False).ravel()
        values = [
            t["split_conditions"][int(n)]
            for t, n in zip(self._trees["trees"], reached, strict=True)
        ]
        return base - np.bincount(self.outputs(), values)

    def _matrix(self, x: Any) -> xgboost.DMatrix:
        missing = self.model.missing if self._wrapped else np.nan
        return xgboost.DMatrix(self._typed(x), missing=missing, enable_categorical=True)

    def reached(self, x: Any) -> np.ndarray:
        return self._booster.predict(self._matrix(x), pred_leaf=True, validate_features=False)

    def predictions(self, x: Any) -> np.ndarray | None:
        if self._wrapped and self._objective != "binary:logitraw":
            return super().predictions(self._typed(x))
        raw = self._booster.predict(self._matrix(x), output_margin=True, validate_features=False)
        return raw.reshape(len(raw), -1) if self.classes is None else probabilities(raw)

    def with_values(self, values: list[np.ndarray]) -> Any:
        saved = copy.deepcopy(self._saved)
        trees = saved["learner"]["gradient_booster"]["model"]["trees"]
        for tree, (nodes, _), own in zip(trees, self.trees, values, strict=True):
            for node, value in zip(nodes, own.tolist(), strict=True):
                tree["split_conditions"][node] = tree["base_weights"][node] = value
        booster = _from_json(saved)
        return with_booster(self.model, booster) if self._wrapped else booster

    def to_bytes(self, model: Any, suffix: str) -> bytes:
        return bytes((model.get_booster() if self._wrapped else model).save_raw(suffix[1:]))
