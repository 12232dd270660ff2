"""XGBoost's boosted trees."""

import copy
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xgboost

from rayx.core.errors import InputError, plural
from rayx.core.feedback import notice
from rayx.models.movables.monotone import Pairs, pairs_across
from rayx.models.movables.movable import unsupported
from rayx.models.movables.trees import Trees, signs_in, with_booster

_CLASSES = ("binary:logistic", "binary:logitraw", "multi:softprob", "multi:softmax")
_AMOUNTS = ("reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror")


def from_bytes(content: bytes) -> xgboost.Booster:
    booster = xgboost.Booster(model_file=bytearray(content))
    best = _until_best(booster)
    if (rounds := best.num_boosted_rounds()) < booster.num_boosted_rounds():
        notice(
            f"The model was stopped early, so only {plural(rounds, 'round is', 'rounds are')} used."
        )
    return best


def rounds_in(content: bytes) -> int:
    return xgboost.Booster(model_file=bytearray(content)).num_boosted_rounds()


def first_rounds(content: bytes, rounds: int, suffix: str) -> bytes:
    """A model's file, cut after so many rounds, in the format of `suffix`."""
    booster = xgboost.Booster(model_file=bytearray(content))
    if rounds < booster.num_boosted_rounds() and b"weight_drop" in content:
        raise InputError("A DART model cannot be cut short: later rounds reweigh earlier ones.")
    booster.set_attr(best_iteration=str(rounds - 1))
    return bytes(_until_best(booster).save_raw(suffix[1:]))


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


def _monotone_in(model: Any, booster: xgboost.Booster) -> str:
    """As '(1,0,-1)'. After load_model(), only the estimator around a booster still has them."""
    if not (given := getattr(model, "monotone_constraints", None)):
        settings = json.loads(booster.save_config())["learner"]["gradient_booster"]
        return settings.get("tree_train_param", {}).get("monotone_constraints", "()")
    if isinstance(given, dict):
        given = [given.get(name, 0) for name in booster.feature_names or ()]
    return given if isinstance(given, str) else f"({','.join(str(int(n)) for n in given)})"


class XGBoost(Trees):
    suffixes, from_bytes = (".json", ".ubj"), staticmethod(from_bytes)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._wrapped = not isinstance(model, xgboost.Booster)
        booster = model.get_booster() if self._wrapped else model
        self._booster = _until_best(booster) if self._wrapped else booster.copy()
        self._booster.set_param({"device": "cpu"})
        # Every round that is left counts, and a member must not be cut short when it is loaded.
        self._booster.set_attr(best_iteration=None, best_score=None)
        self._monotone = _monotone_in(model, booster)
        self._saved = json.loads(self._booster.save_raw("json"))
        learner = self._saved["learner"]
        self._objective, kind = learner["objective"]["name"], learner["gradient_booster"]["name"]
        if kind != "gbtree" or self._objective not in (*_CLASSES, *_AMOUNTS):
            raise unsupported(f"XGBoost's {self._objective if kind == 'gbtree' else kind}")
        self._trees = learner["gradient_booster"]["model"]
        if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in self._trees["trees"]):
            raise unsupported("XGBoost's multi_output_tree")
        self.names, self.width = booster.feature_names, booster.num_features()
        if self._objective.startswith("binary") and len(self.base()) > 1:
            self.classes, self.task = None, "multilabel"
        elif self._objective in _CLASSES:
            self.classes, self.task = range(max(2, len(self.base()))), "classification"

    def refit_settings(self) -> dict[str, Any]:
        """The data on which it was stopped early is not known, but its number of rounds is."""
        return {"n_estimators": self._booster.num_boosted_rounds(), "early_stopping_rounds": None}

    def categories(self) -> dict[int, Sequence[Any]]:
        return self._categories

    @cached_property
    def _categories(self) -> dict[int, Sequence[Any]]:
        """XGBoost cuts names short that are not ASCII, so columns with those are left out."""
        places = [at for at, kind in enumerate(self._booster.feature_types or ()) if kind == "c"]
        if not (places and (stored := self._trees.get("cats", {}).get("enc"))):
            return {}
        known: Any = self._booster.get_categories(export_to_arrow=True).to_arrow()
        return {at: known[at][1].to_pylist() for at in places if _is_whole(stored[at])}

    def typed(self, x: Any) -> Any:
        return self.with_known_categories(x)

    def class_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        loss = self._saved["learner"]["objective"].get("reg_loss_param", {})
        return np.array([1, float(loss["scale_pos_weight"])]) if loss else None

    def signs(self) -> dict[int, int]:
        return signs_in(re.findall(r"-?\d", self._monotone))

    def ordered_leaves(self) -> Iterator[Iterable[Pairs]]:
        signs, keys = self.signs(), ("left_children", "right_children", "split_indices")
        for tree, (leaves, _) in zip(self._trees["trees"], self.trees, strict=True):
            nodes = enumerate(zip(*(tree[key] for key in keys), strict=True))
            splits = {at: (a, b, signs.get(by, 0)) for at, (a, b, by) in nodes if a >= 0}
            yield pairs_across(leaves, splits)

    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        trees = self._trees["trees"]
        nodes = [np.flatnonzero(np.array(tree["left_children"]) < 0) for tree in trees]
        return [(n, np.array(t["split_conditions"])[n]) for t, n in zip(trees, nodes, strict=True)]

    def tree_outputs(self) -> list[int]:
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
        return base - np.bincount(self.tree_outputs(), values)

    @property
    def _missing(self) -> float:
        return self.model.missing if self._wrapped and self.model.missing is not None else np.nan

    def _matrix(self, x: Any) -> xgboost.DMatrix:
        kinds = getattr(x, "dtypes", ())
        if any(kind == "category" for kind in kinds) and not self._trees.get("cats", {}).get("enc"):
            raise InputError(
                "This XGBoost model has categorical columns, but does not hold their categories. "
                "Fit it on a DataFrame with XGBoost 3.1 or later."
            )
        return xgboost.DMatrix(x, missing=self._missing, enable_categorical=True)

    def reached(self, x: Any) -> np.ndarray:
        return self._booster.predict(self._matrix(x), pred_leaf=True, validate_features=False)

    def outputs(self, whole: Any, x: Any) -> np.ndarray:
        if self._wrapped and (self._objective != "binary:logitraw" or whole is not self.model):
            return super().outputs(whole, x)
        raw = self._booster.predict(self._matrix(x), output_margin=True, validate_features=False)
        return raw.reshape(len(raw), -1).astype(float)

    def with_values(self, values: list[np.ndarray]) -> Any:
        saved = copy.deepcopy(self._saved)
        trees = saved["learner"]["gradient_booster"]["model"]["trees"]
        for tree, (nodes, _), own in zip(trees, self.trees, values, strict=True):
            for node, value in zip(nodes, own.tolist(), strict=True):
                tree["split_conditions"][node] = tree["base_weights"][node] = value
        booster = _from_json(saved)
        booster.set_param({"monotone_constraints": self._monotone} if self.has_constraints else {})
        return with_booster(self.model, booster) if self._wrapped else booster

    def to_bytes(self, suffix: str, threshold: float | None) -> bytes:
        if not np.isnan(self._missing):
            raise InputError(
                f"The model takes {self._missing:g} as missing, and a {suffix} file cannot hold "
                "that, so it would give other outputs than the member. Export a .joblib file."
            )
        return bytes(self._booster.save_raw(suffix[1:]))


def _is_whole(stored: dict[str, Any]) -> bool:
    """Whether a column's stored categories are numbers, or text whose bytes are all ASCII."""
    return "offsets" not in stored or all(0 <= byte < 128 for byte in stored["values"])
