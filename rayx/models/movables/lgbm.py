"""LightGBM's boosted trees."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np

from rayx.core.errors import InputError
from rayx.models.movables.monotone import Pairs, pairs_across
from rayx.models.movables.movable import unsupported
from rayx.models.movables.trees import Trees, signs_in, with_booster

_CLASSES = ("binary", "multiclass", "cross_entropy")
_AMOUNTS = ("regression", "regression_l1", "huber", "fair", "mape")


def from_bytes(content: bytes) -> lightgbm.Booster:
    return _from_text(content.decode())


def rounds_in(content: bytes) -> int:
    return from_bytes(content).current_iteration()


def first_rounds(content: bytes, rounds: int, suffix: str) -> bytes:
    """A model's file, cut after so many rounds."""
    if rounds < rounds_in(content) and b"[boosting: dart]" in content:
        raise InputError("A DART model cannot be cut short: later rounds reweigh earlier ones.")
    return from_bytes(content).model_to_string(num_iteration=rounds).encode()


def _from_text(text: str) -> lightgbm.Booster:
    """LightGBM ends the whole process if a file is cut short, or its `tree_sizes` are off."""
    text = "\n".join(line.rstrip() for line in text.strip().splitlines()) + "\n"
    if "\nend of trees\n" not in text or text.count("\nparameters:") > text.count("\nend of para"):
        raise InputError("The LightGBM file is cut short. Save the model again.")
    return lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text))


def _earliest(fits: np.ndarray) -> list[int]:
    """For each row, the first column that fits and comes after that of the row before."""
    places = [-1]
    for row in fits:
        places += [at for at in np.flatnonzero(row).tolist() if at > places[-1]][:1]
    return places[1:] if len(places) > len(fits) else []


class LightGBM(Trees):
    suffixes, from_bytes = (".txt",), staticmethod(from_bytes)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._wrapped = not isinstance(model, lightgbm.Booster)
        self._text = (model.booster_ if self._wrapped else model).model_to_string()
        self._booster = _from_text(self._text)
        objective = [*self._lines("objective"), "custom objective"][0].split()[0]
        if objective not in (*_CLASSES, *_AMOUNTS):
            raise unsupported(f"LightGBM's {objective}")
        if "\naverage_output" in self._text or "1" in self._lines("is_linear"):
            raise unsupported("LightGBM's random forests or linear trees")
        names, self.width = self._booster.feature_name(), self._booster.num_feature()
        self.names = None if names[0] == "Column_0" else names
        if objective in _CLASSES and self.classes is None:
            self.classes, self.task = range(max(2, len(self.base()))), "classification"

    def refit_settings(self) -> dict[str, Any]:
        """The data on which it was stopped early is not known, but its number of rounds is."""
        stopping = (name for name in self.model.get_params() if name.startswith("early_stopping"))
        rounds = self.model.best_iteration_ or self.model.n_estimators
        return {"n_estimators": rounds, "verbose": -1, **dict.fromkeys(stopping, 0)}

    def _lines(self, key: str) -> list[str]:
        return re.findall(rf"(?m)^{key}=(.*)$", self._text)

    def _setting(self, key: str) -> str:
        return "".join(re.findall(rf"(?m)^\[{key}: (.*)\]$", self._text))

    def categories(self) -> dict[int, Sequence[Any]]:
        return self._categories

    @cached_property
    def _categories(self) -> dict[int, Sequence[Any]]:
        """It keeps a list for each column of pandas' category type, in order, but not their places.
        Those are the columns that it splits as categories, unless some are ordered or declared.
        Then they are known only if no other column could hold the lists' codes.
        """
        known, infos = self._booster.pandas_categorical or [], self._lines("feature_infos")[0]
        if not known:
            return {}
        seen = [
            np.array(re.findall(r"[^][:]+", own), float)
            for own in infos.replace("none", "0").split()
        ]
        fits = np.array(
            [[np.isin(own, range(-1, len(names))).all() for own in seen] for names in known]
        )
        places = sorted(map(int, re.findall(r"\d+", self._setting("categorical_feature"))))
        if len(places) != len(known) or not all(
            own[at] for own, at in zip(fits, places, strict=True)
        ):
            places = _earliest(fits)
            latest = [len(seen) - 1 - at for at in _earliest(fits[::-1, ::-1])][::-1]
            places = places if places == latest else []
        return dict(zip(places, known, strict=False))

    def typed(self, x: Any) -> Any:
        """LightGBM itself gives columns of the category type their fitted categories."""
        count = sum(kind == "category" for kind in getattr(x, "dtypes", ()))
        return x if count >= len(self.categories()) else self.with_known_categories(x)

    def class_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        given = super().class_weights(rows, weights)
        if len(rows) != 2:
            return given
        own = np.array([1, float(self._setting("scale_pos_weight") or 1)])
        if self._setting("is_unbalance") == "1":
            own = rows.max() / np.maximum(rows, 1)
        return own if given is None else own * given

    def signs(self) -> dict[int, int]:
        return signs_in(" ".join(self._lines("monotone_constraints")).split())

    def ordered_leaves(self) -> Iterator[Iterable[Pairs]]:
        """In the file, ~n is the leaf n. Here that is n, and ~n is the split n."""
        signs, keys = self.signs(), ("left_child", "right_child", "split_feature")
        for (leaves, _), *lines in zip(self.trees, *map(self._lines, keys), strict=True):
            nodes = enumerate(zip(*(map(int, line.split()) for line in lines), strict=True))
            yield pairs_across(
                leaves, {~at: (~a, ~b, signs.get(by, 0)) for at, (a, b, by) in nodes}
            )

    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        values = [np.array(line.split(), float) for line in self._lines("leaf_value")]
        return [(np.arange(len(own)), own) for own in values]

    def base(self) -> np.ndarray:
        return np.zeros(self._booster.num_model_per_iteration())

    def reached(self, x: Any) -> np.ndarray:
        reached: Any = self._booster.predict(x, pred_leaf=True)
        return reached

    def outputs(self, whole: Any, x: Any) -> np.ndarray:
        if self._wrapped:
            return super().outputs(whole, x)
        own = whole.predict(x).reshape(x.shape[0], -1)
        if self.classes is None:
            return own
        with np.errstate(divide="ignore"):
            return np.log(np.hstack([1 - own, own]) if own.shape[1] == 1 else own)

    def with_values(self, values: list[np.ndarray]) -> Any:
        lines = (f"leaf_value={' '.join(map(repr, own.tolist()))}" for own in values)
        booster = _from_text(re.sub(r"(?m)^leaf_value=.*$", lambda _: next(lines), self._text))
        return with_booster(self.model, booster) if self._wrapped else booster

    def to_bytes(self, suffix: str, threshold: float | None) -> bytes:
        return self._text.encode()
