"""A model under many latents at once, and what each latent costs on train."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayx.commands.contest.plan import Plan
from rayx.core.device import is_device_fault
from rayx.data import Inputs, Split
from rayx.data.split import map_inputs
from rayx.film.gradients import Curvature
from rayx.film.modulation import Direct, Modulated
from rayx.models.inference import for_gradients
from rayx.models.predictor import Predictor

_DAMPING = 0.1
"""In units of the mean curvature."""


class PerturbedModel(ABC):
    """What the solver asks of a model. Latents are rows: z is (latents, dim)."""

    margin: float
    """By how much a witness's decision leads the reference's, so that no rounding undoes it."""
    reach: float
    """The most that an entry of z may move in one step."""
    origin: Tensor
    """The reference's latent, (dim,)."""

    @abstractmethod
    def prepared(self, inputs: Inputs) -> Any:
        """Stored inputs, of two samples or more, in the form that `raw` takes."""

    @abstractmethod
    def raw(self, z: Tensor, batch: Any) -> Tensor:
        """The raw outputs under each latent, (latents, samples, width), with gradients."""

    @abstractmethod
    def cost(self, z: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The mean divergence from the reference on that step's train samples, and its gradient."""

    @abstractmethod
    def solve(self, gradient: Tensor) -> Tensor:
        """H⁻¹ g for each row, with H an estimate of the curvature of the cost."""


class PerturbedNetwork(PerturbedModel):
    """Any model that gives gradients. Each step has its own sample of train, for all cases."""

    margin, reach = 2e-3, 0.5

    def __init__(
        self,
        predictor: Predictor,
        projection: Direct,
        train: Split,
        plan: Plan,
        curvature: Curvature,
        device: torch.device,
    ) -> None:
        self._model = Modulated(predictor.model, projection.sites).requires_grad_(False).to(device)
        for_gradients(self._model)
        self._predictor = replace(predictor, model=self._model)
        self._projection, self._train, self._plan = projection, train, plan
        self._curvature, self.origin = curvature.to(device), torch.zeros(projection.dim).to(device)
        self._vectorised, self._chunks = True, plan.chunks
        self._references: dict[tuple[int, int], Tensor] = {}

    def prepared(self, inputs: Inputs) -> Inputs:
        return self._predictor.prepared(inputs)

    def raw(self, z: Tensor, batch: Inputs) -> Tensor:
        """vmap computes what comes before the first site once for all latents. A model that
        branches on its data, or writes into such a tensor, is run once for each.
        """

        def under(latent: Tensor) -> Tensor:
            self._model.follow(self._projection.film_of(latent))
            return self._predictor.raw(map_inputs(torch.clone, batch))

        if self._vectorised and len(z) > 1:
            try:
                with warnings.catch_warnings(action="ignore"):
                    return torch.vmap(under)(z)
            except RuntimeError as error:
                if isinstance(error, torch.OutOfMemoryError) or is_device_fault(error):
                    raise
                self._vectorised = False
        return torch.stack([under(latent) for latent in z])

    def cost(self, z: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """When memory runs out, the step's samples are taken in parts of half the size."""
        while True:
            try:
                return self._cost(z, step)
            except torch.OutOfMemoryError:
                if self._plan.step_samples < 4 * self._chunks:
                    raise
            self._chunks, self._references = 2 * self._chunks, {}

    def _cost(self, z: Tensor, step: int) -> tuple[Tensor, Tensor]:
        task, size = self._predictor.task, self._plan.step_samples
        drawn = self._train.take((step * size + np.arange(size)) % len(self._train))
        shares = z.new_tensor(task.weighted(drawn).shares)
        z, value, gradient = z.detach().requires_grad_(), z.new_zeros(len(z)), torch.zeros_like(z)
        for number, rows in enumerate(np.array_split(np.arange(size), self._chunks)):
            batch = self.prepared(drawn.take(rows).inputs)
            if (step, number) not in self._references:
                self._references[step, number] = self.raw(self.origin[None], batch)[0]
            part = task.excess(self.raw(z, batch), self._references[step, number]) @ shares[rows]
            gradient += torch.autograd.grad(part.sum(), z)[0]
            value += part.detach()
        return value, gradient.nan_to_num(0, 0, 0)

    def solve(self, gradient: Tensor) -> Tensor:
        return self._curvature.solve(gradient, _DAMPING)
