"""Running and judging models that lie near the reference, on an evaluator."""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from rayx.analysis.bounds import bounds_of, loss_bound, share_used, shown_with
from rayx.cluster.evaluations import Startup
from rayx.core.bound import Bound, Estimate
from rayx.core.device import FELL_BACK
from rayx.core.outcomes import Outcomes
from rayx.data import Splits
from rayx.data.split import count_of
from rayx.film.gradients import Curvature
from rayx.film.modulation import Projection
from rayx.film.outputs import MemberOutputs
from rayx.models.architecture import private_copy
from rayx.models.own_outputs import own_arrays
from rayx.models.predictor import Predictor
from rayx.settings.equally_good import EquallyGoodSettings

Arrays = dict[str, np.ndarray]
Own = TypeVar("Own", bound=EquallyGoodSettings)


@dataclass(frozen=True, eq=False)
class Problem(Generic[Own]):
    """All that an evaluator needs. Of a large model, `predictor` is only the tail, and `splits`
    hold the features that enter it. Of train they have only what the search uses.
    """

    predictor: Predictor
    projection: Projection
    splits: Splits
    settings: Own
    curvature: Curvature | None = field(default=None, kw_only=True)
    """The curvature of the loss, if it was estimated once for all evaluators."""

    @property
    def output_bytes(self) -> int:
        """About the size of one model's stored outputs."""
        samples = sum(map(count_of, self.splits.held_out.values()))
        return 4 * (self.predictor.task.width + 3) * samples


class Objective(Generic[Own]):
    """The base of a search's objective. A subclass is called with a config, and returns scores."""

    def __init__(self, problem: Problem[Own], device: str = "cpu") -> None:
        self._problem, self._settings = problem, problem.settings
        self._task, self._outcomes = problem.predictor.task, problem.splits.targets
        self._notices: list[str] = []
        if device != "cpu" and not torch.cuda.is_available():
            device = "cpu"
            self._notices.append(FELL_BACK)
        self.device, self._precision = torch.device(device), "fp32"
        held_out, settings = problem.splits.held_out, problem.settings
        self._arrays = MemberOutputs(
            problem.predictor, problem.projection, held_out, device=device, fast=settings.fast
        )
        self._evaluator = self._arrays.evaluator
        self._reference = self._arrays(np.zeros(problem.projection.dim), held_out)
        self._reference |= own_arrays(problem.splits, self._task)
        self._loss = loss_bound(self._task, settings.epsilon, settings.bound)
        self._bounds = bounds_of(self._task, settings.within, self._loss)
        self._room = self._loss.room(self._loss.measure(*self._on(self._reference, "val")))
        """The extra validation loss that ε allows."""

    def reference(self) -> Startup:
        """The reference's outputs, and how this evaluator runs."""
        device, fallback = self.device, self._evaluator.fallback or self._arrays.evaluator.fallback
        hooks = [f"The model runs through hooks, which is slower: {fallback}."] if fallback else []
        evaluator = {
            "path": "fast" if self._evaluator.fast else "plain",
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "threads": torch.get_num_threads(),
            "batch_size": self._evaluator.batch_size,
            "precision": self._precision,
        }
        outputs = self._reference | self._copy().unfamiliarity(self._problem.splits.held_out)
        return Startup(outputs, [*self._notices, *hooks], evaluator)

    def _copy(self) -> Predictor:
        predictor = self._problem.predictor
        return replace(predictor, model=private_copy(predictor.model).to(self.device))

    def _on(self, arrays: Arrays, split: str) -> tuple[np.ndarray, Outcomes]:
        return arrays[f"{split}_{self._task.array}"], self._outcomes[split]

    def _used(self, bound: Bound, val: Arrays) -> Estimate:
        return bound.used(self._on(val, "val")[0], *self._on(self._reference, "val"))

    def _share_of_bound(self, val: Arrays) -> float:
        return share_used(self._bounds, self._on(val, "val")[0], *self._on(self._reference, "val"))

    def _share_of(self, z: Any) -> float:
        """The largest share of a bound that the latent `z` uses on val. A member uses at most 1."""
        return self._share_of_bound(self._arrays(z, ["val"]))

    def _judge(self, arrays: Arrays, split: str) -> dict[str, float]:
        """A model's metrics on one split, from its arrays."""
        task, (outputs, outcomes) = self._task, self._on(arrays, split)
        changed = task.changed(
            task.decide(outputs), task.decide(self._on(self._reference, split)[0])
        )
        recorded = shown_with(self._bounds) if split == "test" else self._bounds
        return {
            **{f"{split}_{bound.name}": bound.measure(outputs, outcomes) for bound in recorded},
            **task.judge(outputs, outcomes, split),
            f"{split}_disagreement": float(outcomes.mean(changed)),
        }
