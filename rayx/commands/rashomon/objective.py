"""What an evaluator does with a candidate: membership on val, and for members outputs on test."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from rayx.commands.rashomon.goals import goal_named
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.task import CandidateMetrics
from rayx.film.evaluator import Evaluator
from rayx.jobs.objective import Arrays, Objective, Problem


class CandidateObjective(Objective[RashomonSettings]):
    """What all methods share. Only members are run on test data, and only they return outputs."""

    @property
    def cached_bytes(self) -> int:
        return sum(each.cached_bytes for each in {self._evaluator, self._arrays.evaluator})

    def difference(self, z: Any, off: str | None) -> tuple[float, float]:
        """The TVD and the disagreement on val of the latent `z`, with the site `off` left alone."""
        outputs = self._on(self._arrays(z, ["val"], off), "val")[0]
        return self._task.difference(outputs, *self._on(self._reference, "val"))

    def _verdict(
        self, arrays_of: Callable[[list[str]], Arrays], train: CandidateMetrics | None = None
    ) -> dict[str, Any]:
        """A candidate's scores, from a function that gives its arrays on the named splits."""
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


class RashomonObjective(CandidateObjective):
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
        """The shares that `z` uses of the fitness's window on train, and of the bounds on val."""
        on_train = self._excess(
            self._train(self._evaluator.logits(z, "train")), self._settings.epsilon
        )
        return on_train, self._share_of(z)

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        raw = self._evaluator.logits(config["z"], "train")
        return self._scored(config, raw, partial(self._arrays, config["z"]))

    def many(self, configs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Train and val are run for all at once. Only members go on to the other splits."""
        latents = [config["z"] for config in configs]
        raws = self._evaluator.logits_of_many(latents, "train")
        vals = self._arrays.of_many(latents, "val")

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
