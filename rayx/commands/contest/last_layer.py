"""A model of which only the last layer moves: a linear model on fixed features."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayx.commands.contest.perturbed import PerturbedModel
from rayx.data import Inputs, Split
from rayx.film.sites import Site
from rayx.models.predictor import Predictor

_PROBES, _RIDGE = 8, 1e-6


class Features(NamedTuple):
    outputs: Tensor
    """The layer's own, (samples, outputs)."""
    design: Tensor
    """The standardised features, and a column of ones if the layer has a bias."""


def ends_in(predictor: Predictor, site: Site, inputs: Inputs) -> bool:
    """Whether the model's outputs are that layer's, with nothing done to them afterwards."""
    layer, task = predictor.model.get_submodule(site.module), predictor.task
    own = task.raw(layer(predictor.features(inputs, site.module))).detach()
    whole = task.raw(predictor.run(predictor.scorer, inputs, 64)[:, : task.width])
    return task.gap(own, whole) < 1e-5


class LastLayer(PerturbedModel):
    """A model's last linear layer, in float64 and on all of train. The rest needs no gradients.

    H is taken as a matrix over the outputs times one over the features. For two classes and for
    least squares, that is its true form.
    """

    margin, reach = 1e-4, np.inf

    def __init__(self, predictor: Predictor, site: Site, train: Split) -> None:
        self._predictor, self._site, self._task = predictor, site, predictor.task
        self._layer: Any = predictor.model.get_submodule(site.module)
        features = predictor.features(train.inputs, site.module, 512)
        features, kind = features.unique(dim=0, return_inverse=True)
        counts = np.bincount(kind.cpu().numpy(), self._task.weighted(train).weights)
        self._train = self._of(features)
        self._shares = self._train.design.new_tensor(counts / counts.sum())
        self._reference = self._task.raw(self._train.outputs)
        self.origin = self._shares.new_zeros(site.channels)
        self._over_outputs, self._over_features = self._inverse_curvature()

    def _of(self, features: Tensor) -> Features:
        x, layer = features.double(), self._layer
        design = (x - x.new_tensor(self._site.centre)) / x.new_tensor(self._site.scale)
        outputs = x @ layer.weight.detach().double().T
        if layer.bias is None:
            return Features(outputs, design)
        ones = x.new_ones(len(x), 1)
        return Features(outputs + layer.bias.detach(), torch.cat([design, ones], 1))

    def _inverse_curvature(self) -> tuple[Tensor, Tensor]:
        (outputs, design), random = self._train, np.random.default_rng(0)
        over_outputs, squares = 0 * outputs.T @ outputs, torch.zeros_like(outputs)
        for _ in range(_PROBES):
            normal = design.new_tensor(random.standard_normal(tuple(self._reference.shape)))
            # A single logit is the last of two raw outputs.
            probe = self._task.probe(self._reference, normal)[:, -outputs.shape[1] :]
            over_outputs += probe.T * self._shares @ probe / _PROBES
            squares += probe.square()
        diagonal = over_outputs.diag().clamp(min=1e-200)
        weights = (squares / diagonal).sum(1).clamp(min=1e-12) * self._shares
        over_features = design.T * (weights / weights.sum()) @ design
        ridge = over_features.diag().mean().clamp(min=1e-12).expand(len(over_features))
        inverse = (over_outputs + _RIDGE * diagonal.diag()).inverse()
        return inverse, (over_features + _RIDGE * ridge.diag()).inverse()

    def _matrices(self, z: Tensor) -> Tensor:
        """z as (latents, outputs, columns of the design). In z the weights come before the bias."""
        count, shape = self._layer.weight.numel(), (len(z), self._layer.out_features)
        parts = z[:, :count], z[:, count:]
        return torch.cat([part.reshape(*shape, part.shape[1] // shape[1]) for part in parts], 2)

    def prepared(self, inputs: Inputs) -> Features:
        return self._of(self._predictor.features(inputs, self._site.module))

    def raw(self, z: Tensor, batch: Features) -> Tensor:
        outputs = batch.outputs + (self._matrices(z) @ batch.design.T).mT
        return self._task.raw(outputs.flatten(0, 1)).unflatten(0, outputs.shape[:2])

    def cost(self, z: Tensor, step: int) -> tuple[Tensor, Tensor]:
        z = z.detach().requires_grad_()
        value = self._task.excess(self.raw(z, self._train), self._reference) @ self._shares
        return value.detach(), torch.autograd.grad(value.sum(), z)[0]

    def solve(self, gradient: Tensor) -> Tensor:
        solved = self._over_outputs @ self._matrices(gradient) @ self._over_features
        count = self._layer.in_features
        return torch.cat([solved[..., :count].flatten(1), solved[..., count:].flatten(1)], 1)
