"""Heads fitted on a model's frozen features: a new last layer, and HCM after the fact."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.adam import adam

from rayx.data import Inputs, Split
from rayx.data.preprocess import to_tensors
from rayx.data.splitting import stratified_order
from rayx.hcm import HCMLoss, mixup
from rayx.models.architecture import private_copy, seeded
from rayx.models.familiarity import Familiarity
from rayx.models.heads import PostHocHead
from rayx.models.inference import torch_threads
from rayx.models.passes import passed
from rayx.models.predictor import Predictor
from rayx.models.training import share_of_peak, weights_of, with_weight

_MOST_SAMPLES, _MIXUP = 10_000, 0.4
_BATCH, _EPOCHS, _MOST_STEPS = 128, 20, 400


def _spread(features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return features.mean(0), features.var(0).mean().sqrt().clamp(min=1e-6)


@dataclass(frozen=True, eq=False)
class _UpTo:
    """The pass that gives what enters a layer."""

    predictor: Predictor
    layer: str

    def __call__(self, batch: Inputs) -> np.ndarray:
        return self.predictor.features(batch, self.layer, batch_size=16).cpu().numpy()

    def on(self, device: str) -> "_UpTo":
        own = self.predictor
        model = own.model if own.device.type == device else private_copy(own.model).to(device)
        return _UpTo(replace(own, model=model), self.layer)


def features_of(
    predictor: Predictor, layer: str, train: Split, seconds: float, advance: Callable[[int], object]
) -> Split:
    """With what enters `layer` for inputs: all of train, or a fair part if the time runs out."""
    if seconds < math.inf:
        train = train.take(stratified_order(train.labels, seed=0))
    features, end = [], time.monotonic() + seconds
    parts = (part.inputs for part in train.batches(32))
    for own in passed(_UpTo(predictor, layer), parts, len(train) // 32):
        features.append(own)
        advance(len(own))
        if time.monotonic() > end:
            break
    found = np.concatenate(features)
    return replace(train.take(slice(len(found))), inputs=found)


def fit_last_layer(predictor: Predictor, layer: str, train: Split) -> None:
    """By the task's loss, to convergence, from `features_of` train."""
    head: Any = predictor.model.get_submodule(layer)
    x, task = to_tensors(train.inputs, predictor.device), predictor.task
    centre, scale = _spread(x)
    x, labels = (x - centre) / scale, to_tensors(train.labels, x.device)
    weights = weights_of(train, x.device)
    shift, factor = map(x.new_tensor, task.output_scale() or ([0.0], [1.0]))
    weight = torch.zeros_like(head.weight, requires_grad=True)
    bias = x.new_zeros(len(weight), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        raw = task.raw(shift + factor * F.linear(x, weight, bias))
        loss = task.training_loss(raw, labels, weights)
        # A Gaussian prior under which a logit has a standard deviation of about 4.
        loss = loss + weight.square().sum() * x.shape[1] / (32 * len(x))
        loss.backward()
        return loss

    optimizer.step(objective)
    with torch.no_grad():
        head.weight.copy_(factor[:, None] * weight / scale)
        head.bias = nn.Parameter(shift + factor * bias - head.weight @ centre)


def _adam(weights: list[Any]) -> Callable[[torch.Tensor, float], None]:
    """One step, from a loss and a learning rate. `torch.optim.Adam` would first import torch's
    compiler, which takes longer than fitting the head.
    """
    means, squares = ([torch.zeros_like(own) for own in weights] for _ in range(2))
    counts = [torch.zeros(()) for _ in weights]
    fixed: Any = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "weight_decay": 0, "amsgrad": False}

    def descend(loss: torch.Tensor, lr: float) -> None:
        gradients = list(torch.autograd.grad(loss, weights))
        with torch.no_grad():
            adam(weights, gradients, means, squares, [], counts, lr=lr, maximize=False, **fixed)

    return descend


def _batch_of(samples: int, weights: torch.Tensor | None) -> torch.Tensor:
    if weights is None:
        return torch.randint(samples, (_BATCH,))
    return torch.multinomial(weights, _BATCH, replacement=True)


def with_post_hoc(predictor: Predictor, train: Split, seed: int = 0) -> Predictor:
    """With an HCM head and scores of familiarity, if it has no head and a place for one.

    The head learns from blends of features, since a model makes few mistakes on its training data.
    """
    layer = None if predictor.has_hcm else predictor.last_layer(train)
    if layer is None:
        return predictor
    train = with_weight(train)
    train = train.take(np.sort(stratified_order(train.labels, seed)[:_MOST_SAMPLES]))
    features, device = predictor.features(train.inputs, layer), predictor.device
    with seeded(seed), torch.enable_grad(), torch_threads(1):
        head = PostHocHead(layer, features.shape[1], predictor.task, train.labels).to(device)
        head.centre, head.scale = _spread(features)
        targets = head.head.targets.blendable(to_tensors(train.labels, device))
        steps = min(_MOST_STEPS, 40 + _EPOCHS * math.ceil(len(train) / _BATCH))
        weights = weights_of(train, torch.device("cpu"))
        descend, criterion = _adam(list(head.parameters())), HCMLoss()
        for step in range(steps):
            rows = _batch_of(len(train), weights).to(device)
            blend, wanted = mixup(features[rows], targets[rows], _MIXUP)
            descend(criterion(head(blend), wanted), 1e-2 * share_of_peak(step, steps))
        last, labels = predictor.model.get_submodule(layer), to_tensors(train.labels, device)
        head.familiarity = Familiarity.fitted(features, labels, last, predictor.task)
    return replace(predictor, head=head.requires_grad_(False).cpu())
