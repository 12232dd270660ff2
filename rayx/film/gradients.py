"""Which way to move the FiLM parameters, to change some logits most for the least loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from safetensors.torch import load, save

from rayx.core.device import is_device_fault
from rayx.core.errors import describe
from rayx.data import Split
from rayx.film.modulation import Direct, Modulated
from rayx.models.inference import for_gradients, true_fp32
from rayx.models.predictor import Predictor

_PROBES, _SAMPLES_IN_A_PROBE = 512, 4
_BATCH = 32
_MOST_NUMBERS = 2**25
"""In all probes together. A linear model of words may have a million weights."""

Gain = Callable[[torch.Tensor, np.ndarray], torch.Tensor]
"""From a batch's raw outputs, and its places among the rows asked for, to terms of a sum."""


class Gradients:
    """Gradients of sums over samples of train, with respect to a `Direct` latent."""

    def __init__(
        self, predictor: Predictor, projection: Direct, train: Split, device: torch.device
    ) -> None:
        self._model = Modulated(predictor.model, projection.sites).requires_grad_(False).to(device)
        for_gradients(self._model)
        self.predictor = replace(predictor, model=self._model)
        self._projection, self._train, self._batch = projection, train, _BATCH
        self.outcomes = predictor.task.weighted(train)
        """The outcomes of train, with the weights that its samples have in the loss."""
        self.failure: str | None = None
        """What the model raised, once it has been seen to give no gradients."""

    @property
    def available(self) -> bool:
        return self.failure is None

    @true_fp32()
    @torch.enable_grad()
    def __call__(self, rows: np.ndarray, gain: Gain, at: torch.Tensor) -> torch.Tensor:
        """When memory runs out, the batch is halved."""
        z, total = at.detach().to(self.predictor.device).requires_grad_(), torch.zeros_like(at)
        left = np.array_split(np.arange(len(rows)), math.ceil(len(rows) / self._batch))
        while left and self.available:
            places = left.pop(0)
            # Never one sample alone: many models end in squeeze().
            taken = rows[places] if len(places) > 1 else rows[places].repeat(2)
            try:
                total += self._of_batch(z, taken, gain, places)
            except torch.OutOfMemoryError:
                if len(places) <= 2:
                    raise
                self._batch = min(self._batch, math.ceil(len(places) / 2))
                left[:0] = np.array_split(places, 2)
            except RuntimeError as error:
                if is_device_fault(error):
                    raise
                self.failure = describe(error)
        return total.nan_to_num(0, 0, 0)

    def _of_batch(
        self, z: torch.Tensor, taken: np.ndarray, gain: Gain, places: np.ndarray
    ) -> torch.Tensor:
        self._model.follow(self._projection.film_of(z))
        raw = self.predictor.raw(self.predictor.prepared(self._train.take(taken).inputs))
        return torch.autograd.grad(gain(raw[: len(places)], places).sum(), z)[0].cpu()


@dataclass(frozen=True, eq=False)
class Curvature:
    """H, the Gauss–Newton matrix of the loss, as its leading eigenvalues and directions."""

    values: torch.Tensor
    directions: torch.Tensor
    mean: float
    """The mean of all of H's eigenvalues."""

    @classmethod
    def estimate(
        cls,
        gradients: Gradients,
        dim: int,
        seed: int,
        count: int = _PROBES,
        advance: Callable[[], object] = tuple,
    ) -> Self:
        """A probe is the gradient of a random sum of the outputs, drawn so that its outer product
        has the mean H. That needs no gradients of single samples, and so works for any layout of a
        batch. The samples are drawn by their weights in the loss.
        """
        random, count = np.random.default_rng([seed, 3]), min(count, max(32, _MOST_NUMBERS // dim))

        def noise(raw: torch.Tensor, _: np.ndarray) -> torch.Tensor:
            normal = raw.new_tensor(random.standard_normal(tuple(raw.shape)))
            return raw * gradients.predictor.task.probe(raw.detach(), normal)

        groups = gradients.outcomes.drawn(count * _SAMPLES_IN_A_PROBE, random).reshape(count, -1)
        probes = torch.zeros(count, dim)
        for probe, rows in zip(probes, groups, strict=True):
            probe += gradients(rows, noise, torch.zeros(dim)) / math.sqrt(groups.size)
            advance()
        if count > max(dim, _PROBES):
            probes = torch.linalg.qr(probes, mode="r").R  # Fewer rows, with the same product.
        values, vectors = torch.linalg.eigh((probes @ probes.T).double())
        kept = values > 1e-6 * values[-1]
        directions = (vectors[:, kept] / values[kept].sqrt()).T.float() @ probes
        return cls(values[kept].float(), directions, float(values.sum()) / dim or 1.0)

    def to_bytes(self) -> bytes:
        mean = torch.tensor(self.mean, dtype=torch.float64)
        return save({"values": self.values, "directions": self.directions, "mean": mean})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        saved = load(content)
        return cls(saved["values"], saved["directions"], float(saved["mean"]))

    def to(self, device: torch.device) -> Self:
        return replace(self, values=self.values.to(device), directions=self.directions.to(device))

    def solve(self, gradient: torch.Tensor, damping: float) -> torch.Tensor:
        """(H + λI)⁻¹ g for each g, (..., dim), with λ in units of H's mean eigenvalue."""
        ridge = damping * self.mean
        shrunk = self.values / (self.values + ridge) * (gradient @ self.directions.T)
        return (gradient - shrunk @ self.directions) / ridge

    def scaled(self, direction: torch.Tensor, cost: float, damping: float) -> torch.Tensor:
        """`direction`, at the length where ½ zᵀ(H + λI)z = `cost`."""
        along = (self.values * (self.directions @ direction).square()).sum()
        square = float(along + damping * self.mean * direction.square().sum())
        return direction * math.sqrt(2 * cost / square) if square > 0 else direction
