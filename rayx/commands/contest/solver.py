"""The cheapest latent that takes a score of one case to a target, for a batch of cases at once.

    minimise cost(z)   subject to   score(z) = target

With g the score's gradient and H the cost's curvature, a Newton step along H⁻¹g lands on the
constraint. A step along H⁻¹∇cost, less its part along H⁻¹g, then lowers the cost and stays there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rayx.commands.contest.perturbed import PerturbedModel

Score = Callable[[Tensor], Tensor]
"""From each case's raw outputs under its own latent, (cases, width), to (cases,)."""

_MOST_NEWTON_STEPS = 40
_FIRST_STRIDE = 0.7
_MOST_ITERATIONS, _CONVERGED = 200, 1e-5
_SETTLED = 1e-3
"""A cost counts as the minimum if a Newton step promises to save less than this share of it."""


class Point(NamedTuple):
    z: Tensor
    score: Tensor
    gradient: Tensor
    """g, the gradient of the score."""
    direction: Tensor
    """H⁻¹g."""

    @property
    def ease(self) -> Tensor:
        """gᵀH⁻¹g. Moving the score by m costs about m² / (2·ease)."""
        return _dot(self.gradient, self.direction).clamp(min=1e-30)

    def tangent(self, preconditioned: Tensor) -> Tensor:
        along = _dot(self.gradient, preconditioned) / self.ease
        return preconditioned - along[:, None] * self.direction

    def where(self, mask: Tensor, other: "Point") -> "Point":
        return Point(*(choose(mask, a, b) for a, b in zip(self, other, strict=True)))


def choose(mask: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """The rows of `yes` where `mask` is set, and else those of `no`."""
    return torch.where(mask.reshape(-1, *[1] * (yes.ndim - 1)), yes, no)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1)


class Solver:
    """Moves a latent for each of `cases`. No case's steps depend on the others of its batch."""

    def __init__(self, model: PerturbedModel, cases: Any, score: Score) -> None:
        self._model, self._cases, self._score = model, cases, score

    def at(self, z: Tensor) -> Point:
        z, each = z.detach().requires_grad_(), torch.arange(len(z))
        score = self._score(self._model.raw(z, self._cases)[each, each])
        gradient = torch.autograd.grad(score.sum(), z)[0].nan_to_num(0, 0, 0)
        return Point(z.detach(), score.detach(), gradient, self._model.solve(gradient))

    def meets(self, point: Point, target: Any) -> Tensor:
        return point.score >= target - self._model.margin / 2

    def _newton(self, point: Point, target: Any) -> Tensor:
        step = ((target - point.score) / point.ease)[:, None] * point.direction
        return self._within_reach(step)

    def _within_reach(self, step: Tensor) -> Tensor:
        longest = step.abs().amax(1, keepdim=True)
        return (step * (self._model.reach / longest).clamp(max=1)).nan_to_num(0, 0, 0)

    def project(self, point: Point, target: Any) -> Point:
        """The point on the constraint. Failing that, the last step beyond it, or else the last."""
        best = point
        for _ in range(_MOST_NEWTON_STEPS):
            off = (point.score - target).abs() > self._model.margin / 2
            if not off.any():
                break
            point = self.at(point.z + self._newton(point, target)).where(off, point)
            best = point.where(self.meets(point, target) | ~self.meets(best, target), best)
        return best

    def descend(self, start: Point, target: Any, steps: int) -> Point:
        """A cheaper point on the constraint. Each step sees other samples, so the steps shrink
        towards the end. They are measured against the length of z itself, both by H.
        """
        point = start
        for step in range(steps):
            slope = self._model.cost(point.z, step)[1]
            downhill = point.tangent(self._model.solve(slope))
            length = _dot(point.gradient, point.z).abs() / point.ease.sqrt()
            unit = (length / _dot(slope, downhill).clamp(min=1e-30).sqrt())[:, None] * downhill
            stride = _FIRST_STRIDE * (1 - step / steps) * unit
            point = self.at(point.z + self._within_reach(self._newton(point, target) - stride))
        point = self.project(point, target)
        return point.where(self.meets(point, target), start)

    def converge(
        self, point: Point, target: Any, ceiling: Any = torch.inf
    ) -> tuple[Point, Tensor, Tensor]:
        """Minimise the cost, by Barzilai–Borwein steps that must each lower it. A case is given
        up once it is plain that it will stay above its `ceiling`.

        Returns the point, its cost, and an estimate of the least cost that further steps could
        reach. The two are equal where the steps have converged.
        """
        value, slope = self._model.cost(point.z, 0)
        rate = torch.ones_like(value)
        for _ in range(_MOST_ITERATIONS):
            downhill = point.tangent(self._model.solve(slope))
            gain = _dot(slope, downhill) / 2
            live = (gain > _CONVERGED * value) & (rate > 1e-6) & self.meets(point, target)
            if not (live := live & (value - 20 * gain * rate.clamp(min=1) < ceiling)).any():
                break
            tried = self.project(self.at(point.z - (rate * live)[:, None] * downhill), target)
            new_value, new_slope = self._model.cost(tried.z, 0)
            better = live & (new_value < value) & self.meets(tried, target)
            bend = _dot(new_slope - slope, tried.z - point.z)
            fitted = torch.where(bend > 0, 2 * gain * rate**2 / bend, 2 * rate)
            rate = torch.where(better, fitted, torch.where(live, rate / 4, rate))
            point = tried.where(better, point)
            value, slope = choose(better, new_value, value), choose(better, new_slope, slope)
        gain = _dot(slope, point.tangent(self._model.solve(slope))) / 2
        met = self.meets(point, target)
        floor = value.where(gain <= _SETTLED * value + 1e-12, value - 20 * gain * rate.clamp(min=1))
        return point, value.where(met, torch.inf), floor.where(met, -torch.inf)
