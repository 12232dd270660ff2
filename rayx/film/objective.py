"""What an evaluator does with one latent: fitness on train, membership on val, outputs on test."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.analysis import cross_entropy, decide, loss_limit
from rayx.data import Preprocess, Split
from rayx.data.preprocess import to_tensors
from rayx.film.evaluator import Evaluator
from rayx.film.fitness import Comparison, log_fitness, relative_excess
from rayx.film.modulation import Projection
from rayx.film.outputs import MemberOutputs
from rayx.models.heads import PostHocHead, Scorer
from rayx.settings import RashomonSettings


@dataclass(frozen=True, eq=False)
class Problem:
    """All that an evaluator needs. `splits` has train (as used for fitness), val, test and
    perhaps ood.
    """

    model: nn.Module
    projection: Projection
    splits: Mapping[str, Split]
    preprocess: Preprocess
    class_weights: np.ndarray | None
    settings: RashomonSettings
    head: PostHocHead | None = None
    """Fitted on the reference, and shared by all members."""


class RashomonObjective:
    """Scores {'z': …}. Only members are run on test data, and only they return arrays."""

    def __init__(self, problem: Problem, device: str = "cpu") -> None:
        self._problem, self._settings = problem, problem.settings
        self._notices: list[str] = []
        if device != "cpu" and not torch.cuda.is_available():
            device = "cpu"
            self._notices.append(
                "Ray gave the evaluators a GPU that torch cannot use, so they run on the CPU."
            )
        bf16 = self._settings.precision == "bf16"
        if bf16 and not _has_bf16(torch.device(device)):
            bf16 = False
            self._notices.append("This device has no bf16 arithmetic, so fitness uses fp32.")
        self._evaluator = Evaluator(
            problem.model,
            problem.projection,
            {"train": problem.splits["train"].inputs},
            problem.preprocess,
            device=device,
            fast=self._settings.fast,
            bf16=("train",) if bf16 else (),
        )
        held_out = {name: split.inputs for name, split in problem.splits.items() if name != "train"}
        self._held_out = list(held_out)
        self._outputs = MemberOutputs(
            Scorer(problem.model, problem.head),
            problem.projection,
            held_out,
            problem.preprocess,
            device=device,
            fast=self._settings.fast,
        )
        if fallback := self._evaluator.fallback or self._outputs.evaluator.fallback:
            self._notices.append(f"The model runs through hooks, which is slower: {fallback}.")
        self._precision = "bf16" if bf16 else "fp32"
        origin = np.zeros(problem.projection.dim)
        weights = (
            None if problem.class_weights is None else to_tensors(problem.class_weights, device)
        )
        self._train = Comparison(
            self._evaluator.logits(origin, "train"),
            to_tensors(problem.splits["train"].labels, device),
            weights,
            self._settings.threshold,
        )
        self._reference = self._arrays(origin, self._held_out)
        self._predicted = {
            name: decide(self._reference[f"{name}_log_probs"], self._settings.threshold)
            for name in ("val", "test")
        }
        self._val_loss = self._loss(self._reference["val_log_probs"], "val")
        self._limit = loss_limit(self._val_loss, self._settings.epsilon, self._settings.bound)

    @property
    def cached_bytes(self) -> int:
        return self._evaluator.cached_bytes + self._outputs.evaluator.cached_bytes

    def reference(self) -> dict[str, Any]:
        """The reference's outputs, and how this evaluator runs."""
        device = self._evaluator.device
        return {
            "outputs": self._reference,
            "notices": self._notices,
            "evaluator": {
                "path": "fast" if self._evaluator.fast else "plain",
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
                "threads": torch.get_num_threads(),
                "batch_size": self._evaluator.batch_size,
                "precision": self._precision,
            },
        }

    def reach(self, z: list[float]) -> tuple[float, float]:
        """How far z goes towards the edge of the fitness's window on train, and towards the bound
        on val. 1 is at the edge.
        """
        train = self._train(self._evaluator.logits(z, "train")).loss
        val = self._loss(self._outputs(z, "val")["log_probs"], "val")
        return (
            relative_excess(train, self._train.reference_loss) / self._settings.epsilon,
            (val - self._val_loss) / max(self._limit - self._val_loss, 1e-12),
        )

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        z, settings = config["z"], self._settings
        train = self._train(self._evaluator.logits(z, "train"))
        fitness = log_fitness(train, self._train.reference_loss, settings.epsilon, settings.lambda_)
        arrays = self._arrays(z, ["val"])
        result: dict[str, Any] = {
            "log_fitness": fitness,
            "train_loss": train.loss,
            "train_tvd": train.tvd,
            "train_disagreement": train.disagreement,
            **self._judge(arrays["val_log_probs"], "val"),
        }
        result["member"] = math.isfinite(train.loss) and result["val_loss"] <= self._limit
        if result["member"]:
            arrays |= self._arrays(z, self._held_out[1:])
            result |= {**self._judge(arrays["test_log_probs"], "test"), **arrays}
        return result

    def _arrays(self, z: Any, splits: list[str]) -> dict[str, np.ndarray]:
        return {
            f"{split}_{name}": values
            for split in splits
            for name, values in self._outputs(z, split).items()
        }

    def _loss(self, log_probs: np.ndarray, split: str) -> float:
        return cross_entropy(
            log_probs, self._problem.splits[split].labels, self._problem.class_weights
        )

    def _judge(self, log_probs: np.ndarray, split: str) -> dict[str, float]:
        predicted = decide(log_probs, self._settings.threshold)
        return {
            f"{split}_loss": self._loss(log_probs, split),
            f"{split}_accuracy": float(np.mean(predicted == self._problem.splits[split].labels)),
            f"{split}_disagreement": float(np.mean(predicted != self._predicted[split])),
        }


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
