"""Scores of how unlike the training samples an input is, from what enters the last dense layer."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayx.core.task import Task

_KEPT_SAMPLES, _KEPT_AXES = 2000, 256
_RIDGE, _CLASS_RIDGE = 1e-4, 1e-3


class Familiarity(nn.Module):
    """Each score is (samples,), and rises as a sample is less familiar.

    `knn` is the distance to the k-th nearest training sample on the unit sphere (Sun et al. 2022).
    `mahalanobis` is the whitened distance to the nearest class's centre. `fdbd` is minus the mean
    distance to the decision boundaries, over the distance from the centre (Liu and Qin 2024).
    `flip-cost` is minus the log of the loss that changing the decision through the last layer would
    cost, with that loss taken as quadratic.
    """

    bank: Tensor
    centre: Tensor
    axes: Tensor
    spreads: Tensor
    """Along each of the `axes`, and last in all other directions."""
    sharpening: Tensor
    """From features that are whitened as a whole, to those that are whitened within a class."""
    class_centres: Tensor
    weight: Tensor
    curvature: Tensor
    """Of the mean loss, in each logit."""

    def __init__(self, buffers: dict[str, Tensor], task: Task) -> None:
        super().__init__()
        for name, values in buffers.items():
            self.register_buffer(name, values.contiguous())
        self.task, classes = task, len(buffers.get("weight", ()))
        # With two classes there is one boundary, and fDBD would only repeat the confidence.
        self.names = [
            "knn",
            "mahalanobis",
            *["flip-cost"] * (classes > 1),
            *["fdbd"] * (classes > 2),
        ]

    @classmethod
    @torch.no_grad()
    def fitted(cls, features: Tensor, labels: Tensor, layer: Any, task: Task) -> Self:
        """From (samples, features) of train."""
        offsets = features - features.mean(0)
        count = min(_KEPT_AXES, *offsets.shape)
        _, lengths, axes = torch.svd_lowrank(offsets, count)
        variances, total = lengths**2 / len(offsets), offsets.square().mean(0).sum()
        rest = (total - variances.sum()).clamp(min=0) / max(1, offsets.shape[1] - count)
        spreads = (torch.cat([variances, rest[None]]) + _RIDGE * total / count + 1e-20).sqrt()
        kept = torch.randperm(len(features))[:_KEPT_SAMPLES]
        buffers = {"bank": F.normalize(features[kept]), "centre": features.mean(0)}
        whitened = offsets @ axes / spreads[:-1]
        classes = (
            labels.unique(return_inverse=True)[1] if task.has_classes else offsets[:, 0].long() * 0
        )
        centres = torch.stack([whitened[classes == own].mean(0) for own in classes.unique()])
        within = (whitened - centres[classes]).T.cov(correction=0).reshape(count, count)
        variances, turned = torch.linalg.eigh(within)
        sharpening = turned / (variances.clamp(min=0) + _CLASS_RIDGE).sqrt()
        buffers |= {"axes": axes, "spreads": spreads, "sharpening": sharpening}
        buffers["class_centres"] = centres @ sharpening
        if task.has_classes:
            probs = task.raw(layer(features)).softmax(1)
            buffers["weight"] = task.raw(layer.weight.T).T.clone()
            buffers["curvature"] = (probs * (1 - probs)).mean(0).clamp(min=1e-8)
        return cls(buffers, task)

    def forward(self, features: Tensor, raw: Tensor) -> Tensor:
        """(samples, len(names))."""
        k = 1 + len(self.bank) // 1000
        nearest = (F.normalize(features) @ self.bank.T).topk(k)[0][:, -1]
        offsets = features - self.centre
        along = offsets @ self.axes
        whitened = along / self.spreads[:-1]
        across = (offsets - along @ self.axes.T).square().sum(1) / self.spreads[-1] ** 2
        leverage = whitened.square().sum(1) + across
        sharp = whitened @ self.sharpening
        nearer = 2 * sharp @ self.class_centres.T - self.class_centres.square().sum(1)
        squares = [2 - 2 * nearest, sharp.square().sum(1) - nearer.amax(1) + across]
        scores = [square.clamp(min=0).sqrt() for square in squares]
        if "flip-cost" in self.names:
            options = self.task.options(raw, raw)
            best, own = options.max(1, keepdim=True)
            margins, ease = best - options, 1 / self.curvature
            costs = margins.square() / (2 * (1 + leverage[:, None]) * (ease + ease[own]))
            scores.append(-(costs.scatter(1, own, torch.inf).amin(1) + 1e-20).log())
        if "fdbd" in self.names:
            sizes = self.weight.square().sum(1)
            apart = sizes + sizes[own] - 2 * self.weight[own[:, 0]] @ self.weight.T
            distances = (margins / apart.clamp(min=1e-12).sqrt()).sum(1) / (len(sizes) - 1)
            scores.append(-distances / offsets.norm(dim=1).clamp(min=1e-12))
        return torch.stack(scores, 1)
