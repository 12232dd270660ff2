"""The coverage search's candidates: each goes its own way, as far as the bound allows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from rayx.analysis.predictions import log_odds
from rayx.film.gradients import TEMPERATURE, Curvature, Gradients
from rayx.film.modulation import Direct
from rayx.film.objective import Problem, RashomonObjective

# In units of the mean curvature. Long, narrow steps leave the quadratic model, and need more.
_AIMED_DAMPING, _BROAD_DAMPING = 0.7, 0.05
_NEAR_THE_BOUNDARY, _MOST_NEAR = 0.08, 1000
_COOLING_SAMPLES = 1024
_MOST_PASSES, _NEAR_ENOUGH, _AIM = 4, 0.85, 0.94
# Broad candidates are there to change many labels at once, and so go nearer to the bound.
_BROAD_CAUTION = 0.2


class CoverageObjective(RashomonObjective):
    """Scores {'aim': rank, 'rival': n, 'step': s} or {'mix': […], 'step': s}, and returns the z.

    An aimed candidate moves along H⁻¹∇(rival's logit − predicted logit) of one train sample,
    counted from the least confident. That flips the sample and its like, and leaves the rest alone.
    A broad one mixes such directions for the commonest pairs of classes. `step` is a first guess of
    the length, as a multiple of what the curvature predicts.
    """

    def __init__(self, problem: Problem, device: str = "cpu") -> None:
        super().__init__(problem, device)
        assert isinstance(problem.projection, Direct)
        train, self._origin = problem.splits["train"], torch.zeros(problem.projection.dim)
        self._gradients = Gradients(
            problem.model, problem.projection, train, problem.preprocess, self.device
        )
        self._curvature = Curvature(
            self._gradients, len(train), problem.projection.dim, self._settings.seed
        )
        if not self._gradients.available:
            self._notices.append(
                "The model gives no gradients, so directions are random. That finds fewer "
                "contested samples."
            )
        logits = self._decisive(self._evaluator.logits(self._origin, "train"))
        self._classes = logits.argsort(dim=0, descending=True, stable=True).T.cpu()
        best_two = logits.topk(2, dim=0).values.cpu()
        self._by_margin = (best_two[0] - best_two[1]).argsort(stable=True).numpy()
        self._centre, self._centre_loss = self._cooled()
        self._basis: torch.Tensor | None = None

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        aimed = "aim" in config
        direction = (
            self._aimed(config["aim"], config["rival"]) if aimed else self._broad(config["mix"])
        )
        if not direction.any():
            key = [self._settings.seed, config["island"], config["generation"], config["place"]]
            direction = torch.tensor(
                np.random.default_rng(key).standard_normal(len(direction))
            ).float()
            direction *= 0.02
        else:
            damping = _AIMED_DAMPING if aimed else _BROAD_DAMPING
            direction = self._curvature.scaled(direction, self._limit - self._centre_loss, damping)
        caution = self._settings.caution * (1 if aimed else _BROAD_CAUTION)
        step, val = self._longest_step(direction, config["step"], caution)
        z = (self._centre + step * direction).numpy()
        logits = self._evaluator.logits(z, "train")
        flips = (self._decisive(logits).argmax(0).cpu() != self._classes[:, 0]).numpy()[
            self._by_margin
        ]
        result = self._verdict(val, lambda splits: self._arrays(z, splits), self._train(logits))
        return {
            **result,
            "step": step,
            "z": z,
            "train_flips": np.packbits(flips & result["member"]),
        }

    def _decisive(self, logits: torch.Tensor) -> torch.Tensor:
        """(classes, samples), shifted so that the largest is the prediction under any threshold."""
        threshold = self._settings.threshold
        return (
            logits
            if threshold is None
            else logits - logits.new_tensor([[0], [log_odds(threshold)]])
        )

    def _cooled(self) -> tuple[torch.Tensor, float]:
        """The point from which all steps start, and its validation loss.

        Most networks are overconfident, so shrinking their logits lowers the loss and leaves more
        to spend. This is temperature scaling within FiLM: one number is fitted on validation data.
        """

        def spread(logits: torch.Tensor, _: np.ndarray) -> torch.Tensor:
            probs = (logits / TEMPERATURE).softmax(1)
            return probs * (logits - (probs * logits).sum(1, keepdim=True))

        rows = np.unique(np.linspace(0, len(self._by_margin) - 1, _COOLING_SAMPLES).astype(int))
        direction = -self._curvature.solve(
            self._gradients(rows, spread, self._origin) / len(rows), _AIMED_DAMPING
        )
        best = (self._origin, self._val_loss)
        for share in np.arange(1, 9) * 0.07:
            loss = self._loss(self._outputs(share * direction, "val")["log_probs"], "val")
            if not loss < best[1]:
                break
            best = (share * direction, loss)
        return best

    def _between(
        self, rows: np.ndarray, raised: torch.Tensor, lowered: torch.Tensor, damping: float
    ) -> torch.Tensor:
        def weights(logits: torch.Tensor, places: np.ndarray) -> torch.Tensor:
            signs = F.one_hot(raised[places], logits.shape[1]) - F.one_hot(
                lowered[places], logits.shape[1]
            )
            return signs.to(logits)

        return self._curvature.solve(self._gradients(rows, weights, self._centre), damping)

    def _aimed(self, rank: int, rival: int) -> torch.Tensor:
        rows = self._by_margin[[rank]]
        classes = self._classes[rows]
        return self._between(
            rows, classes[:, 1 + rival % (classes.shape[1] - 1)], classes[:, 0], _AIMED_DAMPING
        )

    def _broad(self, mix: list[float]) -> torch.Tensor:
        if self._basis is None:
            near = int(np.clip(_NEAR_THE_BOUNDARY * len(self._by_margin), len(mix), _MOST_NEAR))
            rows = self._by_margin[:near]
            pairs = self._classes[rows, :2].sort(1).values
            _, kind, counts = np.unique(
                pairs.numpy(), axis=0, return_inverse=True, return_counts=True
            )
            groups = [
                np.flatnonzero(kind.ravel() == at)
                for at in np.argsort(-counts, kind="stable")[: len(mix)]
            ]
            while len(groups) < len(mix):  # With few classes, the largest groups are split.
                groups.sort(key=len)
                largest = groups.pop()
                groups += [largest[::2], largest[1::2] if len(largest) > 1 else largest]
            each = (
                self._between(rows[g], pairs[g, 0], pairs[g, 1], _BROAD_DAMPING) for g in groups
            )
            self._basis = torch.stack([self._curvature.scaled(d, 1, _BROAD_DAMPING) for d in each])
        return torch.tensor(mix) @ self._basis

    def _longest_step(
        self, direction: torch.Tensor, step: float, caution: float
    ) -> tuple[float, dict[str, np.ndarray]]:
        """The longest of a few steps that keeps `caution` standard errors inside the bound, and its
        validation outputs; or the last one tried.

        A step held exactly at the bound would break it on fresh data half of the time. On a small
        validation set the margin is capped at half the room, or nothing would be left to search.
        """
        room, fitting = self._limit - self._centre_loss, None
        for _ in range(_MOST_PASSES):
            tried = step, self._arrays(self._centre + step * direction, ["val"])
            log_probs = tried[1]["val_log_probs"]
            margin = min(caution * np.sqrt(2) * self._excess_error(log_probs), room / 2)
            used = (self._loss(log_probs, "val") + margin - self._centre_loss) / max(room, 1e-12)
            if used <= 1 and (fitting is None or step > fitting[0]):
                fitting = tried
            if _NEAR_ENOUGH < used <= 1:
                break
            step *= (
                float(np.clip((_AIM / max(used, 1e-3)) ** 0.45, 0.25, 2))
                if np.isfinite(used)
                else 0.25
            )
        return fitting or tried
