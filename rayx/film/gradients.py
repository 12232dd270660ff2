"""Which way to move the FiLM parameters, to change some logits most for the least loss."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from rayx.data import Preprocess, Split
from rayx.data.preprocess import to_tensors
from rayx.film.modulation import Direct, Modulated
from rayx.models.inference import call_model, class_logits, true_fp32

TEMPERATURE = 2
"""Large steps reach samples that are too confident to count in the plain curvature."""
_PROBES, _SAMPLES_IN_A_PROBE = 512, 4
_BATCH = 32

Weights = Callable[[torch.Tensor, np.ndarray], torch.Tensor]
"""From a batch's logits, and its places among the rows asked for, to a weight for each logit."""


class Gradients:
    """Of weighted sums of logits on train, with respect to a `Direct` latent."""

    def __init__(
        self,
        model: nn.Module,
        projection: Direct,
        train: Split,
        preprocess: Preprocess,
        device: torch.device,
    ) -> None:
        self._model = Modulated(model, projection.sites).requires_grad_(False).to(device)
        self._projection = projection
        self._train = train
        self._preprocess = preprocess
        self._device = device
        self.available = True
        """False once the model has been seen to give no gradients."""

    @true_fp32()
    def __call__(self, rows: np.ndarray, weights: Weights, at: torch.Tensor) -> torch.Tensor:
        z, total = at.detach().to(self._device).requires_grad_(), torch.zeros_like(at)
        for places in (
            np.array_split(np.arange(len(rows)), math.ceil(len(rows) / _BATCH))
            if self.available
            else ()
        ):
            # Never one sample alone: many models end in squeeze().
            taken = rows[places] if len(places) > 1 else rows[places].repeat(2)
            inputs = self._preprocess(to_tensors(self._train.take(taken).inputs, self._device))
            try:
                with torch.enable_grad():
                    logits = class_logits(
                        call_model(self._model.follow(self._projection.film_of(z)), inputs)
                    )[: len(places)]
                    total += torch.autograd.grad(
                        (logits * weights(logits.detach(), places)).sum(), z
                    )[0].cpu()
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:
                self.available = False
                break
        return total.nan_to_num(0, 0, 0)


class Curvature:
    """H, the Gauss–Newton matrix of the loss, as its leading directions.

    A probe is the gradient of random logits with the covariance diag(p) − ppᵀ, so its outer product
    has the mean H. That needs no gradients of single samples, and so works for any layout of a
    batch.
    """

    def __init__(self, gradients: Gradients, samples: int, dim: int, seed: int) -> None:
        random = np.random.default_rng([seed, 3])

        def noise(logits: torch.Tensor, _: np.ndarray) -> torch.Tensor:
            probs = (logits / TEMPERATURE).softmax(1)
            drawn = logits.new_tensor(random.standard_normal(tuple(logits.shape))) * probs.sqrt()
            return drawn - probs * drawn.sum(1, keepdim=True)

        groups = np.resize(random.permutation(samples), (_PROBES, _SAMPLES_IN_A_PROBE))
        probes = torch.stack(
            [gradients(rows, noise, torch.zeros(dim)) for rows in groups]
        ) / math.sqrt(groups.size)
        values, vectors = torch.linalg.eigh((probes @ probes.T).double())
        kept = values > 1e-6 * values[-1]
        self._values = values[kept].float()
        self._directions = (vectors[:, kept] / values[kept].sqrt()).T.float() @ probes
        self._mean = float(values.sum()) / dim or 1.0

    def solve(self, gradient: torch.Tensor, damping: float) -> torch.Tensor:
        """(H + λI)⁻¹ g, with λ in units of H's mean eigenvalue."""
        ridge = damping * self._mean
        shrunk = self._values / (self._values + ridge) * (self._directions @ gradient)
        return (gradient - shrunk @ self._directions) / ridge

    def scaled(self, direction: torch.Tensor, cost: float, damping: float) -> torch.Tensor:
        """`direction`, at the length where ½ zᵀ(H + λI)z = `cost`."""
        along = (self._values * (self._directions @ direction).square()).sum()
        square = float(along + damping * self._mean * direction.square().sum())
        return direction * math.sqrt(2 * cost / square) if square > 0 else direction
