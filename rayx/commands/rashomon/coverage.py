"""The coverage search's candidates: each goes its own way, as far as the bound allows."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch

from rayx.commands.rashomon.objective import RashomonObjective
from rayx.film.gradients import Curvature, Gain, Gradients
from rayx.film.modulation import Direct
from rayx.jobs.objective import Arrays, Problem

# In units of the mean curvature. Long, narrow steps leave the quadratic model, and need more.
_AIMED_DAMPING, _BROAD_DAMPING = 0.7, 0.05
_COOLING_SAMPLES = 1024
_MOST_PASSES, _NEAR_ENOUGH, _AIM = 4, 0.85, 0.94
# Broad candidates are there to change many labels at once, and so go nearer to the bound.
_BROAD_CAUTION = 0.2


class CoverageObjective(RashomonObjective):
    """Scores {'aim': rank, 'rival': n, 'step': s} or {'mix': […], 'step': s}, and returns the z.

    The goal names a gain, and the candidate moves along H⁻¹∇ of that. `step` is a first guess of
    the length, as a multiple of what the curvature predicts.
    """

    goal = "flips"

    def __init__(self, problem: Problem, device: str = "cpu") -> None:
        super().__init__(problem, device)
        assert isinstance(problem.projection, Direct)
        train, dim = problem.splits.train, problem.projection.dim
        self._gradients = Gradients(problem.predictor, problem.projection, train, self.device)
        self._curvature = problem.curvature or Curvature.estimate(
            self._gradients, dim, self._settings.seed
        )
        if not self._gradients.available:
            self._notices.append(
                "The model gives no gradients, so directions are random. That finds fewer "
                f"contested samples. It raised {self._gradients.failure}"
            )
        self._centre, self._at_centre = self._cooled(torch.zeros(dim))

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        self._damping = _AIMED_DAMPING if "aim" in config else _BROAD_DAMPING
        direction = self._goal.direction(config, self)
        if direction is None or not direction.any():
            key = [self._settings.seed, config["island"], config["generation"], config["place"]]
            normal = np.random.default_rng(key).standard_normal(len(self._centre))
            direction = 0.02 * torch.tensor(normal).float()
        else:
            left = self._room * (1 - self._used(self._loss, self._at_centre).value)
            direction = self._curvature.scaled(direction, left, self._damping)
        caution = self._settings.caution * (1 if "aim" in config else _BROAD_CAUTION)
        step, val = self._longest_step(direction, config["step"], caution)
        z = (self._centre + step * direction).numpy()
        train = self._train(raw := self._evaluator.logits(z, "train"))
        result = self._verdict(
            lambda splits: val if splits == ["val"] else self._arrays(z, splits), train
        )
        return {
            **result,
            self._goal.metric: self._goal.score(raw.T, train, config),
            "step": step,
            "z": z,
            "train_flips": np.packbits(self._goal.reached(raw.T) & result["member"]),
        }

    def towards(self, rows: np.ndarray, gain: Gain) -> torch.Tensor:
        """The direction that raises `gain` on those rows of train most, for one unit of loss."""
        direction = self._curvature.solve(self._gradients(rows, gain, self._centre), self._damping)
        return self._curvature.scaled(direction, 1, self._damping)

    def _cooled(self, origin: torch.Tensor) -> tuple[torch.Tensor, Arrays]:
        """The point from which all steps start, and its validation outputs.

        Most classifiers are overconfident, so shrinking their logits lowers the loss and leaves
        more to spend. This is temperature scaling within FiLM: one number is fitted on validation
        data.
        """
        best, least, task = (origin, self._reference), 0.0, self._task
        scales = self._settings.temperature_scaling
        if not scales or task.overconfidence(self._goal.reference[:1]) is None:
            return best
        rows = np.unique(np.linspace(0, len(self._goal.samples) - 1, _COOLING_SAMPLES).astype(int))
        shares = self._gradients.outcomes.take(rows).shares

        def confidence(raw: torch.Tensor, places: np.ndarray) -> torch.Tensor:
            pull = cast(torch.Tensor, task.overconfidence(raw.detach()))
            return raw * pull * raw.new_tensor(shares[places, None])

        gradient = self._gradients(rows, confidence, origin)
        direction = -self._curvature.solve(gradient, _AIMED_DAMPING)
        for share in np.arange(1, 9) * 0.07:
            val = self._arrays(share * direction, ["val"])
            used = self._used(self._loss, val).value
            if not used < least or self._share_of_bound(val) > 0.5:
                break
            best, least = (share * direction, val), used
        return best

    def _longest_step(
        self, direction: torch.Tensor, step: float, caution: float
    ) -> tuple[float, Arrays]:
        """The longest of a few steps that keeps `caution` standard errors inside the bounds, and
        its validation outputs; or the last one tried.

        A step held exactly at a bound would break it on fresh data half of the time. On a small
        validation set the margin is capped at half the room, or nothing would be left to search.
        """
        start = np.array([self._used(bound, self._at_centre).value for bound in self._bounds])
        fitting = None
        for _ in range(_MOST_PASSES):
            tried = step, self._arrays(self._centre + step * direction, ["val"])
            shares, errors = np.transpose([self._used(bound, tried[1]) for bound in self._bounds])
            margins = np.minimum(caution * np.sqrt(2) * errors, (1 - start) / 2)
            used = np.max((shares + margins - start) / (1 - start))
            if used <= 1 and (fitting is None or step > fitting[0]):
                fitting = tried
            if _NEAR_ENOUGH < used <= 1:
                break
            factor = (_AIM / max(used, 1e-3)) ** 0.45 if np.isfinite(used) else 0
            step *= float(np.clip(factor, 0.25, 2))
        return fitting or tried
