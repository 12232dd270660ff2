"""A linear model whose inputs are sparse, or whose weights have a sign to keep."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rayx.commands.contest.perturbed import PerturbedModel
from rayx.core.task import Task
from rayx.data import Inputs, Split
from rayx.film.sites import Site
from rayx.models.movables.additive import Weighted

_PROBES = 8
_PRIOR_ROWS = 4
"""Each weight is held as if its feature were in this many more rows. Otherwise that of a word or a
code which train lacks could move for nothing, and spoil the model on other data.
"""


class _Product(torch.autograd.Function):
    """A scipy matrix times a tensor. scipy's sparse products are far faster than torch's."""

    @staticmethod
    def forward(context: Any, matrix: Any, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix @ dense.detach().numpy())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(context.matrix.T @ gradient.numpy())


class LinearWeights(PerturbedModel):
    """A linear model's weights, in float64, on the CPU and on all of train. H is taken to be its
    diagonal, so time and memory grow with the entries, and not with the square of the features.
    """

    margin, reach = 1e-4, np.inf

    def __init__(self, model: Weighted, task: Task, site: Site, train: Split) -> None:
        self._model, self._task, self._values = model, task, model.values.weight.detach().double()
        self._scale = torch.tensor(site.scale or (1.0,), dtype=torch.float64)
        self.origin = torch.zeros_like(self._values)
        self._train = self.prepared(train.inputs)
        self._shares = torch.tensor(task.weighted(train).shares)
        self._reference = self.raw(self.origin[None], self._train)[0]
        normal = np.random.default_rng(0).standard_normal((_PROBES, *self._reference.shape))
        probes = torch.stack([task.probe(self._reference, torch.tensor(own)) for own in normal])
        # A single logit is the last of two raw outputs.
        bends = probes.square().mean(0)[:, -model.width :] * self._shares[:, None]
        self._prior = _PRIOR_ROWS * float(bends.sum(0).mean()) / len(train)
        diagonal = torch.tensor(self._train.power(2).T @ bends.numpy()).flatten()
        self._diagonal = diagonal / self._scale.square() + self._prior

    def prepared(self, inputs: Inputs) -> Any:
        """The inputs as a sparse matrix, with a column of ones for the intercept."""
        features = sparse.csr_array(inputs.matrix if self._model.sparse else np.asarray(inputs))
        return sparse.hstack([features, np.ones((len(inputs), 1))], "csr", float)

    def raw(self, z: Tensor, batch: Any) -> Tensor:
        values = self._model.constrained(self._values + z / self._scale)
        columns = values.unflatten(1, (-1, self._model.width)).transpose(0, 1).flatten(1)
        outputs = _Product.apply(batch, columns).view(-1, self._model.width)
        return self._task.raw(outputs).unflatten(0, (-1, len(z))).transpose(0, 1)

    def cost(self, z: Tensor, step: int) -> tuple[Tensor, Tensor]:
        z = z.detach().requires_grad_()
        value = self._task.excess(self.raw(z, self._train), self._reference) @ self._shares
        value = value + self._prior * z.square().sum(1) / 2
        return value.detach(), torch.autograd.grad(value.sum(), z)[0]

    def solve(self, gradient: Tensor) -> Tensor:
        return gradient / self._diagonal
