"""Boosted trees as a network. The splits stay, so the output is linear in the leaves' values."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from rayx.core.errors import InputError
from rayx.core.memory import check_fits
from rayx.models.movables.additive import Leaves
from rayx.models.movables.monotone import Pairs, in_order, order_of
from rayx.models.movables.movable import Form, Movable

_MOST_LEAVES = 2**24
"""The numbers of leaves travel as float32."""
_MOST_PAIRS = 2**24


class Trees(Movable, ABC):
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

    def signs(self) -> dict[int, int]:
        """The monotone constraints, 1 or −1, by the number that the trees give a feature."""
        return {}

    def ordered_leaves(self) -> Iterator[Iterable[Pairs]]:
        """For each tree, the pairs of leaves whose order those constraints fix."""
        raise NotImplementedError

    def tree_outputs(self) -> list[int]:
        """To which output each tree adds."""
        return list(np.arange(len(self.trees)) % len(self.base()))

    @property
    def has_constraints(self) -> bool:
        return bool(self.signs())

    @cached_property
    def trees(self) -> list[tuple[np.ndarray, np.ndarray]]:
        trees = self.leaves()
        if not 0 < (count := sum(len(nodes) for nodes, _ in trees)) <= _MOST_LEAVES:
            raise InputError(f"The model has {count:,} leaves. rayx takes 1 to {_MOST_LEAVES:,}.")
        return trees

    @cached_property
    def _values(self) -> np.ndarray:
        return np.concatenate([*(own for _, own in self.trees), self.base()], dtype=float)

    @cached_property
    def _order(self) -> np.ndarray | None:
        """(2, pairs): the positions among `_values` of a lower and a higher leaf."""
        if not self.has_constraints:
            return None
        found, first, count = [], 0, 0
        for (_, values), pairs in zip(self.trees, self.ordered_leaves(), strict=True):
            check_fits(16 * len(values) ** 2, "The order of a tree's leaves")
            found.append(first + order_of(values, pairs))
            first, count = first + len(values), count + found[-1].shape[1]
            if count > _MOST_PAIRS:
                raise InputError(
                    f"The model's monotone constraints order more than {_MOST_PAIRS:,} pairs of "
                    "leaves, which is the most that rayx can keep. Fit smaller trees."
                )
        return np.hstack(found)

    def with_known_categories(self, x: Any) -> Any:
        """A column that is of another type, or has a category that is new, gets the fitted ones."""
        if not isinstance(x, pd.DataFrame):
            return x
        x = x.copy(deep=False)
        for at, known in self.categories().items():
            cells = x.iloc[:, at]
            if cells.dtype != "category" or not cells.cat.categories.isin(known).all():
                x.isetitem(at, pd.Categorical(cells.astype(object).where(cells.isin(known)), known))
        return x

    def inputs(self, x: Any, form: Form) -> np.ndarray:
        check_fits(12 * x.shape[0] * len(self.trees), "A leaf for each row and tree")
        reached, first = self.reached(self.typed(x)).reshape(x.shape[0], -1).astype(np.int32), 0
        numbers = np.empty(reached.shape, np.float32)
        for at, (nodes, _) in enumerate(self.trees):
            numbers[:, at] = first + np.searchsorted(nodes, reached[:, at])
            first += len(nodes)
        return numbers

    def input_width(self) -> int:
        return len(self.trees)

    def network(self, form: Form) -> Leaves:
        order = self._order if form.constrained else None
        return Leaves(self._values, self.tree_outputs(), order, self.task == "regression")

    def rewritten(self, network: Leaves) -> Any:
        """A change of a base value goes into the first tree of that output."""
        values = self._values + network.in_effect() - self._values.astype(np.float32)
        if self._order is not None:  # Again, for the digits that float32 lacks.
            values = in_order(torch.tensor(values), torch.tensor(self._order)).numpy()
        *leaves, base = np.split(values, np.cumsum([len(nodes) for nodes, _ in self.trees]))
        outputs = self.tree_outputs()
        for output, shift in enumerate(base - self.base()):
            leaves[outputs.index(output)] += shift
        return self.with_values(leaves)


def signs_in(constraints: Iterable[Any]) -> dict[int, int]:
    """The monotone constraints by feature, from a 1, −1 or 0 for each feature."""
    return {at: int(sign) for at, sign in enumerate(constraints) if int(sign)}


def with_booster(estimator: Any, booster: Any) -> Any:
    """A copy of XGBoost's or LightGBM's scikit-learn estimator, around another booster."""
    estimator = copy.deepcopy(estimator)
    estimator._Booster = booster
    return estimator
