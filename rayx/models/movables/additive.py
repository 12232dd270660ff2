"""Networks whose output is a sum of stored values: the leaves of trees, or a linear model."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rayx.data.sparse import entries_of
from rayx.models.movables.monotone import in_order

_ORDINARY = 16
"""Sparse columns whose entries stay below this, as counts and one-hot ones do, are not scaled."""


class Values(nn.Module):
    """FiLM acts on what this returns."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(values, dtype=torch.float32))

    def forward(self) -> Tensor:
        return self.weight.clone()


class Additive(nn.Module):
    """However a search moves its `values`, what takes effect keeps the model's constraints."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__()
        self.values = Values(values)

    def constrained(self, values: Tensor) -> Tensor:
        raise NotImplementedError

    def in_effect(self) -> np.ndarray:
        return self.constrained(self.values.weight).detach().double().numpy()

    def scale(self, inputs: Tensor) -> tuple[float, ...]:
        """What a search divides its step by: a number for each value, one for all, or none."""
        raise NotImplementedError


class Leaves(Additive):
    """Takes the number of the leaf that a sample reaches in each tree, (samples, trees).

    Its values are those of every leaf, and then each output's base value.
    """

    outputs: Tensor
    order: Tensor | None

    def __init__(
        self, values: np.ndarray, outputs: Sequence[int], order: np.ndarray | None, amounts: bool
    ) -> None:
        """`order` has the pairs of leaves that monotone constraints keep in order. The outputs are
        `amounts` in the target's unit, or else logits.
        """
        super().__init__(values)
        self._amounts = amounts
        self.register_buffer("outputs", torch.eye(max(outputs) + 1)[list(outputs)])
        self.register_buffer("order", None if order is None else torch.tensor(order), False)

    def constrained(self, values: Tensor) -> Tensor:
        return values if self.order is None else in_order(values, self.order)

    def scale(self, inputs: Tensor) -> tuple[float, ...]:
        """So that a search is the same in dollars as in millions."""
        spread = float(self(inputs).std(0).mean()) if self._amounts else 0
        return (1 / spread,) if spread > 0 else ()

    def forward(self, reached: Tensor) -> Tensor:
        values, width = self.constrained(self.values()), self.outputs.shape[1]
        at = reached.long().clamp(0, len(values) - width - 1)
        return values.index_select(0, at.flatten()).view(at.shape) @ self.outputs + values[-width:]


class Weighted(Additive):
    """A linear model. Its values are (features + 1, outputs), with the intercepts last."""

    low: Tensor
    free: Tensor

    def __init__(
        self, values: np.ndarray, *, sparse: bool, positive: bool, intercept: bool
    ) -> None:
        super().__init__(values.ravel())
        self.features, self.width, self.sparse = len(values) - 1, values.shape[1], sparse
        last = torch.arange(values.size) >= values.size - self.width
        self.register_buffer("low", torch.where(last | (not positive), -torch.inf, 0), False)
        self.register_buffer("free", ~last | intercept, False)

    def constrained(self, values: Tensor) -> Tensor:
        return torch.clamp(values, min=self.low.to(values.dtype)) * self.free

    def forward(self, x: Tensor) -> Tensor:
        values = self.constrained(self.values()).view(-1, self.width)
        if not self.sparse:
            return x @ values[:-1] + values[-1]
        columns, amounts = entries_of(x, self.features)
        return (nn.functional.embedding(columns, values) * amounts[..., None]).sum(1) + values[-1]

    def scale(self, inputs: Tensor) -> tuple[float, ...]:
        if self.sparse:
            columns, amounts = entries_of(inputs, self.features)
            sizes = torch.zeros(self.features)
            sizes.scatter_reduce_(0, columns.flatten(), amounts.abs().flatten(), "amax")
            sizes = sizes.where(sizes > _ORDINARY, 1)
        else:
            sizes = inputs.square().mean(0).sqrt()
        sizes = torch.cat([sizes.where(sizes > 0, 1).log2().round().exp2(), torch.ones(1)])
        return tuple(sizes.repeat_interleave(self.width).tolist()) if (sizes != 1).any() else ()
