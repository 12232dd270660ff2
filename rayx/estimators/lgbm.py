"""LightGBM's boosted trees."""

import re
from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np

from rayx.core.errors import InputError
from rayx.estimators.core import unsupported
from rayx.estimators.leaves import Trees, with_booster

_CLASSES = ("binary", "multiclass", "cross_entropy")
_AMOUNTS = ("regression", "regression_l1", "huber", "fair", "mape")


def from_text(text: str) -> lightgbm.Booster:
    """LightGBM ends the whole process if a file is cut short, or its `tree_sizes` are off."""
    text = "\n".join(line.rstrip() for line in text.strip().splitlines()) + "\n"
    if "\nend of trees\n" not in text or text.count("\nparameters:") > text.count("\nend of para"):
        raise InputError("The LightGBM file is cut short. Save the model again.")
    return lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text))


class LightGBM(Trees):
    suffixes = (".txt",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._wrapped = not isinstance(model, lightgbm.Booster)
        self._text = (model.booster_ if self._wrapped else model).model_to_string()
        self._booster = from_text(self._text)
        objective = [*self._lines("objective"), "custom objective"][0].split()[0]
        if objective not in (*_CLASSES, *_AMOUNTS):
            raise unsupported(f"LightGBM's {objective}")
        if "\naverage_output" in self._text or "1" in self._lines("is_linear"):
            raise unsupported("LightGBM's random forests or linear trees")
        names, self.width = self._booster.feature_name(), self._booster.num_feature()
        self.names = None if names[0] == "Column_0" else names
        if objective in _CLASSES and self.classes is None:
            self.classes, self.task = range(max(2, len(self.base()))), "classification"

    def _lines(self, key: str) -> list[str]:
        return re.findall(rf"(?m)^{key}=(.*)$", self._text)

    def categories(self) -> dict[int, Sequence[Any]]:
        if not (known := self._booster.pandas_categorical):
            return {}
        places = re.findall(r"\d+", "".join(re.findall(r"\[categorical_feature: .*", self._text)))
        if len(places) != len(known):
            raise InputError(
                "This LightGBM model does not say which column each of its lists of categories "
                "belongs to. Fit it with every categorical column unordered, or behind an encoder."
            )
        return dict(zip(sorted(map(int, places)), known, strict=True))

    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        values = [np.array(line.split(), float) for line in self._lines("leaf_value")]
        return [(np.arange(len(own)), own) for own in values]

    def base(self) -> np.ndarray:
        return np.zeros(self._booster.num_model_per_iteration())

    def reached(self, x: Any) -> np.ndarray:
        reached: Any = self._booster.predict(self._typed(x), pred_leaf=True)
        return reached

    def predictions(self, x: Any) -> np.ndarray | None:
        if self._wrapped:
            return super().predictions(self._typed(x))
        own = self.model.predict(self._typed(x)).reshape(x.shape[0], -1)
        return np.hstack([1 - own, own]) if self.classes is not None and own.shape[1] == 1 else own

    def with_values(self, values: list[np.ndarray]) -> Any:
        lines = (f"leaf_value={' '.join(map(repr, own.tolist()))}" for own in values)
        booster = from_text(re.sub(r"(?m)^leaf_value=.*$", lambda _: next(lines), self._text))
        return with_booster(self.model, booster) if self._wrapped else booster

    def to_bytes(self, model: Any, suffix: str) -> bytes:
        return (model.booster_ if self._wrapped else model).model_to_string().encode()
