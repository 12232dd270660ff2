"""What an evaluator does with a candidate: membership on val, and for members outputs on test."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from rayx.analysis.bounds import bounds_of, loss_bound, share_used, shown_with
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.commands.contest.settings import ContestSettings
from rayx.commands.rashomon.goals import goal_named
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.bound import Bound, Estimate
from rayx.core.device import FELL_BACK
from rayx.core.outcomes import Outcomes
from rayx.core.task import CandidateMetrics
from rayx.data import Splits
from rayx.film.evaluator import Evaluator
from rayx.film.gradients import Curvature
from rayx.film.modulation import Projection
from rayx.film.outputs import MemberOutputs
from rayx.models.architecture import private_copy
from rayx.models.own_outputs import own_arrays
from rayx.models.predictor import Predictor

Arrays = dict[str, np.ndarray]
Own = TypeVar("Own", bound=RashomonSettings | ContestSettings | AlternativesSettings)


@dataclass(frozen=True, eq=False)
class Problem(Generic[Own]):
    """All that an evaluator needs. Of train, `splits` has only what the search uses."""

    predictor: Predictor
    projection: Projection
    splits: Splits
    settings: Own
    shared: Curvature | None = field(default=None, kw_only=True)
    """The curvature, if it was estimated once for all evaluators."""


class Objective(Generic[Own]):
    """What all methods share. Only members are run on test data, and only they return outputs."""

    def __init__(self, problem: Problem[Own], device: str = "cpu") -> None:
        self._problem, self._settings, self._task = (
            problem,
            problem.settings,
            problem.predictor.task,
        )
        self._outcomes = problem.splits.targets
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

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def cached_bytes(self) -> int:
        return sum(each.cached_bytes for each in {self._evaluator, self._arrays.evaluator})

    def reference(self) -> dict[str, Any]:
        """The reference's outputs, and how this evaluator runs."""
        device, fallback = self.device, self._evaluator.fallback or self._arrays.evaluator.fallback
        hooks = [f"The model runs through hooks, which is slower: {fallback}."] if fallback else []
        return {
            "outputs": self._reference | self._copy().unfamiliarity(self._problem.splits.held_out),
            "notices": [*self._notices, *hooks],
            "evaluator": {
                "path": "fast" if self._evaluator.fast else "plain",
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
                "threads": torch.get_num_threads(),
                "batch_size": self._evaluator.batch_size,
                "precision": self._precision,
            },
        }

    def _copy(self) -> Predictor:
        predictor = self._problem.predictor
        return replace(predictor, model=private_copy(predictor.model).to(self.device))

    def difference(self, z: Any, off: str | None) -> tuple[float, float]:
        """TVD and disagreement on val, with one site switched off."""
        outputs = self._on(self._arrays(z, ["val"], off), "val")[0]
        return self._task.difference(outputs, *self._on(self._reference, "val"))

    def _on(self, arrays: Arrays, split: str) -> tuple[np.ndarray, Outcomes]:
        return arrays[f"{split}_{self._task.array}"], self._outcomes[split]

    def _used(self, bound: Bound, val: Arrays) -> Estimate:
        return bound.used(self._on(val, "val")[0], *self._on(self._reference, "val"))

    def _share_of_bound(self, val: Arrays) -> float:
        return share_used(self._bounds, self._on(val, "val")[0], *self._on(self._reference, "val"))

    def _verdict(
        self, arrays_of: Callable[[list[str]], Arrays], train: CandidateMetrics | None = None
    ) -> dict[str, Any]:
        """From a way to get a candidate's arrays on some splits."""
        val = arrays_of(["val"])
        result: dict[str, Any] = {f"train_{k}": v for k, v in vars(train).items()} if train else {}
        result |= self._judge(val, "val")
        result["val_excess_error"] = self._used(self._loss, val).error * self._room
        sound = math.isfinite(result["val_loss"] + (train.loss if train else 0))
        result["member"] = sound and self._share_of_bound(val) <= 1
        if result["member"]:
            arrays = val | arrays_of(
                [name for name in self._problem.splits.held_out if name != "val"]
            )
            result |= self._judge(arrays, "test") | arrays
        return result

    def _judge(self, arrays: Arrays, split: str) -> dict[str, float]:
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


class RashomonObjective(Objective[RashomonSettings]):
    """Scores {'z': …} by the DIVERSE fitness on train. A config may bring its own ε and λ."""

    goal = "disagreement"

    def __init__(self, problem: Problem, device: str = "cpu") -> None:
        super().__init__(problem, device)
        settings, train = self._settings, problem.splits.train
        if settings.precision == "bf16" and not _has_bf16(self.device):
            self._notices.append("This device has no bf16 arithmetic, so fitness uses fp32.")
        else:
            self._precision = settings.precision
        self._evaluator = Evaluator(
            problem.predictor.model,
            problem.projection,
            {"train": train.inputs},
            problem.predictor.preprocess,
            device=self.device,
            fast=settings.fast,
            bf16=("train",) if self._precision == "bf16" else (),
            task=self._task,
        )
        reference = self._evaluator.logits(np.zeros(problem.projection.dim), "train")
        self._train = self._task.comparison(reference, train)
        self._train_loss = self._train(reference).loss
        if settings.together > 1:
            self._evaluator.logits_of_many(np.zeros((2, problem.projection.dim)).tolist(), "train")
            if why := self._evaluator.unmapped:
                self._notices.append(
                    f"--together has no effect: torch cannot batch this model ({why})."
                )
        self._goal = goal_named(settings.goal or self.goal)(
            self._task, reference.T, train, settings
        )

    def _excess(self, train: CandidateMetrics, epsilon: float | str) -> float:
        """Δ / ε, for Δ = (L − L_ref) / (L_ref + 1e-8). 1 is at the edge of the fitness's window."""
        return (train.loss - self._train_loss) / self._task.allowance(
            self._train_loss + 1e-8, float(epsilon)
        )

    def reach(self, z: list[float]) -> tuple[float, float]:
        """How far z goes towards that edge on train, and towards the bound on val."""
        on_train = self._excess(
            self._train(self._evaluator.logits(z, "train")), self._settings.epsilon
        )
        return on_train, self._share_of_bound(self._arrays(z, ["val"]))

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        raw = self._evaluator.logits(config["z"], "train")
        return self._scored(config, raw, partial(self._arrays, config["z"]))

    def many(self, configs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Train and val are run for all at once. Only members go on to the other splits."""
        latents = [config["z"] for config in configs]
        raws, vals = (
            self._evaluator.logits_of_many(latents, "train"),
            self._arrays.of_many(latents, "val"),
        )

        def arrays_of(at: int, splits: list[str]) -> Arrays:
            return vals[at] if splits == ["val"] else self._arrays(latents[at], splits)

        return [
            self._scored(own, raws[at], partial(arrays_of, at)) for at, own in enumerate(configs)
        ]

    def _scored(
        self, config: Mapping[str, Any], raw: torch.Tensor, arrays_of: Callable[[list[str]], Arrays]
    ) -> dict[str, Any]:
        train = self._train(raw)
        excess = self._excess(train, config.get("epsilon", self._settings.epsilon))
        return {
            "log_fitness": log_fitness(self._goal.score(raw.T, train, config), excess),
            **self._verdict(arrays_of, train),
        }


def log_fitness(score: float, excess: float) -> float:
    """log F, for F = score·exp(−Δ² / 2ε²). F itself underflows."""
    return (math.log(score) if score > 0 else -math.inf) - excess * excess / 2


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
