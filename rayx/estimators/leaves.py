"""Boosted trees as a network. The splits stay, so the output is linear in the leaves' values."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from rayx.core.errors import InputError
from rayx.core.memory import check_fits
from rayx.estimators.core import Core

_MOST_LEAVES = 2**24
"""Their numbers travel as float32."""


class Values(nn.Module):
    """Every leaf's value, and then each output's base value. FiLM acts on what this returns."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(values, dtype=torch.float32))

    def forward(self) -> torch.Tensor:
        return self.weight.clone()


class Leaves(nn.Module):
    """Takes the number of the leaf that a sample reaches in each tree, (samples, trees)."""

    outputs: torch.Tensor

    def __init__(self, leaves: np.ndarray, base: np.ndarray, outputs: Sequence[int]) -> None:
        super().__init__()
        self.values = Values(np.concatenate([leaves, base]))
        self.register_buffer("outputs", torch.eye(len(base))[list(outputs)])

    def forward(self, reached: torch.Tensor) -> torch.Tensor:
        values, width = self.values(), self.outputs.shape[1]
        at = reached.long().clamp(0, len(values) - width - 1)
        return values.index_select(0, at.flatten()).view(at.shape) @ self.outputs + values[-width:]


class Trees(Core):
    """The library itself sends samples down its trees, so gaps and categories go its way."""

    continuous = False

    @abstractmethod
    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each tree, the library's numbers of its leaves in rising order, and their values."""

    @abstractmethod
    def base(self) -> np.ndarray:
        """What each output starts from."""

    @abstractmethod
    def reached(self, x: Any) -> np.ndarray:
        """The library's number of a leaf, for each sample and tree."""

    @abstractmethod
    def with_values(self, values: list[np.ndarray]) -> Any:
        """A copy of the model with these in its `leaves`."""

    def outputs(self) -> list[int]:
        """To which output each tree adds."""
        return list(np.arange(len(self.trees)) % len(self.base()))

    @cached_property
    def trees(self) -> list[tuple[np.ndarray, np.ndarray]]:
        trees = self.leaves()
        if not 0 < (count := sum(len(nodes) for nodes, _ in trees)) <= _MOST_LEAVES:
            raise InputError(f"The model has {count:,} leaves. rayx takes 1 to {_MOST_LEAVES:,}.")
        return trees

    def _typed(self, x: Any) -> Any:
        """With pandas' type for the columns that it takes as categories."""
        if not isinstance(x, pd.DataFrame):
            return x
        kinds = {x.columns[at]: known for at, known in self.categories().items()}
        return x.assign(
            **{n: pd.Categorical(x[n].where(x[n].isin(own)), own) for n, own in kinds.items()}
        )

    def inputs(self, x: Any) -> np.ndarray:
        check_fits(12 * x.shape[0] * len(self.trees), "A leaf for each row and tree")
        reached, first = self.reached(x).reshape(x.shape[0], -1).astype(np.int32), 0
        numbers = np.empty(reached.shape, np.float32)
        for at, (nodes, _) in enumerate(self.trees):
            numbers[:, at] = first + np.searchsorted(nodes, reached[:, at])
            first += len(nodes)
        return numbers

    def network(self) -> Leaves:
        return Leaves(np.concatenate([own for _, own in self.trees]), self.base(), self.outputs())

    def rewritten(self, network: Leaves) -> Any:
        """A change of a base value goes into the first tree of that output."""
        change = (network.values.weight - self.network().values.weight).detach().double().numpy()
        *shifts, base = np.split(change, np.cumsum([len(nodes) for nodes, _ in self.trees]))
        outputs = self.outputs()
        for output, shift in enumerate(base):
            shifts[outputs.index(output)] += shift
        return self.with_values([own + s for (_, own), s in zip(self.trees, shifts, strict=True)])


def with_booster(estimator: Any, booster: Any) -> Any:
    """A copy of XGBoost's or LightGBM's scikit-learn estimator, around another booster."""
    estimator = copy.deepcopy(estimator)
    estimator._Booster = booster
    return estimator
