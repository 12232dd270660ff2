"""A model that is known only by a column of its scores."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from rayx.core.errors import InputError
from rayx.data.columns import numbers_of, place_of
from rayx.models.model import TableModel

_LEAST = np.finfo(float).eps
"""Stands for a probability of 0, as in scikit-learn's log loss."""


class Scores(TableModel):
    """The column holds the probability of class 1."""

    family, task, classes, width, continuous, own = "scores", "classification", None, 1, True, None
    is_only_outputs = True

    def __init__(self, column: str) -> None:
        self.name, self.names, self.columns = column, [column], [column]

    def __str__(self) -> str:
        return "column of scores"

    def outputs(self, rows: pd.DataFrame) -> np.ndarray:
        cells = rows.iloc[:, 0]
        scores = (
            cells.to_numpy(float, na_value=np.nan)
            if cells.dtype.kind in "fiub"
            else numbers_of(cells, "the data", encoded=True)
        )
        if not (sound := (scores >= 0) & (scores <= 1)).all():
            at = int(sound.argmin())
            found = "empty" if np.isnan(scores[at]) else f"{scores[at]:g}"
            raise InputError(
                f"--scores must be probabilities, from 0 to 1, but {place_of(cells, at)} of "
                f"{self.name} is {found}. Turn percentages, points or logits into probabilities."
            )
        return np.log(np.stack([1 - scores, scores], 1).clip(_LEAST))

    def __call__(self, cells: pd.DataFrame) -> np.ndarray:
        return self.outputs(cells).astype(np.float32)

    def checked_outputs(self, cells: pd.DataFrame, inputs: Any) -> np.ndarray:
        return self.outputs(cells)

    def movable(self) -> nn.Module:
        return nn.Identity()

    def with_weights(self, network: nn.Module) -> "Scores":
        return self

    def export(self, network: Any, out: Path, /, rule: Any, rows: Any) -> None:
        raise InputError("A column of scores is no model that could be exported.")
