"""A user's fitted model: its preprocessing as an `Encoder`, and the rest as a network."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from rayx.core.errors import InputError, blaming
from rayx.data.schema import text_of
from rayx.estimators import scikit
from rayx.estimators.core import Core, Torch
from rayx.estimators.steps import categories_of, flattened, names_of, used_columns, with_steps

_CHECKED_ROWS, _TOLERANCE = 2048, 1e-3


def _core_of(model: Any) -> Core:
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).mro()}
    if isinstance(model, nn.Module):
        return Torch(model)
    if "sklearn" in libraries and hasattr(model, "fit"):
        with blaming(f"The {type(model).__name__} is not fitted", "Fit it before you return it."):
            check_is_fitted(model)
    if "xgboost" in libraries:
        from rayx.estimators.xgb import XGBoost

        return XGBoost(model)
    if "lightgbm" in libraries:
        from rayx.estimators.lgbm import LightGBM

        return LightGBM(model)
    return scikit.core_of(model)


class Estimator:
    tokens = False

    def __init__(self, model: Any) -> None:
        self._model, (*self._steps, last) = model, flattened(model)
        self.core, self.name = _core_of(last), type(last).__name__
        core, first = self.core, self._steps[0] if self._steps else None
        self.names = (
            names_of(first) if first else (core.names is not None and list(core.names)) or None
        )
        self.width = getattr(first, "n_features_in_", None) if first else core.width
        used = used_columns(first)
        self.columns = self.names and (
            [self.names[at] for at in used] if used is not None else self.names
        )
        self.classes = None if core.classes is None else list(map(text_of, core.classes))
        self.task, self.continuous = core.task, core.continuous
        own = () if self._steps else core.suffixes
        self.suffix = (*own, ".joblib")[0] if core.task else ".pt2"
        self._checked = False

    @property
    def has_steps(self) -> bool:
        return bool(self._steps)

    def categories(self, columns: Sequence[str]) -> Mapping[str, Sequence[Any]]:
        known = categories_of(self._steps) if self._steps else self.core.categories()
        names = self.names or columns
        return {names[at]: own for at, own in known.items() if at < len(names)}

    def __call__(self, cells: pd.DataFrame) -> np.ndarray:
        with self._on_rows():
            inputs = self.core.inputs(self._prepared(cells))
        if not self._checked:
            rows = np.unique(np.linspace(0, len(cells) - 1, _CHECKED_ROWS).astype(int))
            self._check(cells.iloc[rows], inputs[rows])
            self._checked = True
        return inputs

    @contextmanager
    def _on_rows(self) -> Iterator[None]:
        with (
            blaming(f"The {self.name} cannot take these rows"),
            warnings.catch_warnings(action="ignore"),
        ):
            yield

    def _prepared(self, cells: pd.DataFrame) -> Any:
        nameless = self.names is None and self.width is not None and self._steps
        x = cells.to_numpy() if nameless else cells.reindex(columns=self.names or cells.columns)
        for step in self._steps:
            x = step.transform(x)
        return x

    def _check(self, cells: pd.DataFrame, inputs: np.ndarray) -> None:
        with self._on_rows():
            theirs = self.core.predictions(self._prepared(cells))
        if theirs is None:
            return
        with torch.no_grad():
            ours = self.core.network()(torch.from_numpy(inputs)).double().numpy()
        ours = ours if self.classes is None else scikit.probabilities(ours)
        scale = max(theirs.std(), _TOLERANCE * abs(theirs).max()) if self.classes is None else 1
        gap = abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
        if not gap <= _TOLERANCE * scale:
            raise InputError(
                f"rayx does not reproduce the predictions of this {self.name}: they differ by up "
                f"to {gap:.2g}. It takes models whose output is a plain sum, or a sigmoid or "
                "softmax of one. This one may use another link, or fit each class by itself."
            )

    def rewritten(self, network: nn.Module) -> Any:
        """The user's kind of model, preprocessing included, with that network's weights."""
        return with_steps(self._model, self.core.rewritten(network))
