"""What an evaluator does with a candidate: membership on val, and for members outputs on test."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.analysis import cross_entropy, decide, loss_limit
from rayx.analysis.predictions import of_true_class
from rayx.data import Preprocess, Split
from rayx.data.preprocess import to_tensors
from rayx.film.evaluator import Evaluator
from rayx.film.fitness import Comparison, Measures, log_fitness, relative_excess
from rayx.film.modulation import Projection
from rayx.film.outputs import MemberOutputs
from rayx.film.sensitivity import difference
from rayx.models.heads import PostHocHead, Scorer
from rayx.settings import RashomonSettings


@dataclass(frozen=True, eq=False)
class Problem:
    """All that an evaluator needs. `splits` has train (for fitness), val, test and any ood."""

    model: nn.Module
    projection: Projection
    splits: Mapping[str, Split]
    preprocess: Preprocess
    class_weights: np.ndarray | None
    settings: RashomonSettings
    head: PostHocHead | None = None
    """Fitted on the reference, and shared by all members."""


class Objective:
    """What all methods share. Only members are run on test data, and only they return outputs."""

    def __init__(self, problem: Problem, device: str = "cpu") -> None:
        self._problem, self._settings = problem, problem.settings
        self._notices: list[str] = []
        if device != "cpu" and not torch.cuda.is_available():
            device = "cpu"
            self._notices.append(
                "Ray gave the evaluators a GPU that torch cannot use, so they run on the CPU."
            )
        self.device, self._precision = torch.device(device), "fp32"
        held_out = {name: split.inputs for name, split in problem.splits.items() if name != "train"}
        self._after_val = [name for name in held_out if name != "val"]
        self._outputs = MemberOutputs(
            Scorer(problem.model, problem.head),
            problem.projection,
            held_out,
            problem.preprocess,
            device=device,
            fast=self._settings.fast,
        )
        self._evaluator = self._outputs.evaluator
        self._reference = self._arrays(np.zeros(problem.projection.dim), list(held_out))
        self._predicted = {
            name: decide(self._reference[f"{name}_log_probs"], self._settings.threshold)
            for name in ("val", "test")
        }
        self._val_loss = self._loss(self._reference["val_log_probs"], "val")
        self._limit = loss_limit(self._val_loss, self._settings.epsilon, self._settings.bound)

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def cached_bytes(self) -> int:
        return sum(each.cached_bytes for each in {self._evaluator, self._outputs.evaluator})

    def reference(self) -> dict[str, Any]:
        """The reference's outputs, and how this evaluator runs."""
        device, fallback = self.device, self._evaluator.fallback or self._outputs.evaluator.fallback
        hooks = [f"The model runs through hooks, which is slower: {fallback}."] if fallback else []
        return {
            "outputs": self._reference,
            "notices": [*self._notices, *hooks],
            "evaluator": {
                "path": "fast" if self._evaluator.fast else "plain",
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
                "threads": torch.get_num_threads(),
                "batch_size": self._evaluator.batch_size,
                "precision": self._precision,
            },
        }

    def difference(self, z: Any, off: str | None) -> tuple[float, float]:
        """TVD and disagreement on val, with one site switched off."""
        log_probs = self._outputs(z, "val", off)["log_probs"]
        return difference(log_probs, self._reference["val_log_probs"], self._settings.threshold)

    def _verdict(
        self,
        val: dict[str, np.ndarray],
        others: Callable[[list[str]], dict[str, np.ndarray]],
        train: Measures | None = None,
    ) -> dict[str, Any]:
        """From a candidate's validation arrays, and a way to get those of other splits."""
        result: dict[str, Any] = {f"train_{k}": v for k, v in vars(train).items()} if train else {}
        result |= {
            **self._judge(val["val_log_probs"], "val"),
            "val_excess_error": self._excess_error(val["val_log_probs"]),
        }
        result["member"] = (not train or math.isfinite(train.loss)) and result[
            "val_loss"
        ] <= self._limit
        if result["member"]:
            arrays = val | others(self._after_val)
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

    def _share_of_bound(self, val: dict[str, np.ndarray]) -> float:
        excess = self._loss(val["val_log_probs"], "val") - self._val_loss
        return excess / max(self._limit - self._val_loss, 1e-12)

    def _excess_error(self, log_probs: np.ndarray) -> float:
        """The standard error of the validation loss's excess over the reference's."""
        labels, weights = self._problem.splits["val"].labels, self._problem.class_weights
        shares = (
            np.full(len(labels), 1 / len(labels))
            if weights is None
            else weights[labels] / weights[labels].sum()
        )
        with np.errstate(all="ignore"):
            excess = of_true_class(self._reference["val_log_probs"], labels) - of_true_class(
                log_probs, labels
            )
            return float(np.sqrt(np.sum((shares * (excess - np.sum(shares * excess))) ** 2)))

    def _judge(self, log_probs: np.ndarray, split: str) -> dict[str, float]:
        predicted = decide(log_probs, self._settings.threshold)
        return {
            f"{split}_loss": self._loss(log_probs, split),
            f"{split}_accuracy": float(np.mean(predicted == self._problem.splits[split].labels)),
            f"{split}_disagreement": float(np.mean(predicted != self._predicted[split])),
        }


class RashomonObjective(Objective):
    """Scores {'z': …} by the DIVERSE fitness on train. A config may bring its own ε and λ."""

    def __init__(self, problem: Problem, device: str = "cpu") -> None:
        super().__init__(problem, device)
        if self._settings.precision == "bf16" and not _has_bf16(self.device):
            self._notices.append("This device has no bf16 arithmetic, so fitness uses fp32.")
        else:
            self._precision = self._settings.precision
        self._evaluator = Evaluator(
            problem.model,
            problem.projection,
            {"train": problem.splits["train"].inputs},
            problem.preprocess,
            device=self.device,
            fast=self._settings.fast,
            bf16=("train",) if self._precision == "bf16" else (),
        )
        self._train = Comparison(
            self._evaluator.logits(np.zeros(problem.projection.dim), "train"),
            to_tensors(problem.splits["train"].labels, self.device),
            None
            if problem.class_weights is None
            else to_tensors(problem.class_weights, self.device),
            self._settings.threshold,
        )

    def reach(self, z: list[float]) -> tuple[float, float]:
        """How far z goes towards the edge of the fitness's window on train, and towards the bound
        on val. 1 is at the edge.
        """
        train = self._train(self._evaluator.logits(z, "train")).loss
        on_train = relative_excess(train, self._train.reference_loss) / self._settings.epsilon
        return on_train, self._share_of_bound(self._arrays(z, ["val"]))

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        z, settings = config["z"], self._settings
        train = self._train(self._evaluator.logits(z, "train"))
        epsilon = config.get("epsilon", settings.epsilon)
        lambda_ = config.get("lambda_", settings.lambda_)
        return {
            "log_fitness": log_fitness(train, self._train.reference_loss, epsilon, lambda_),
            **self._verdict(
                self._arrays(z, ["val"]), lambda splits: self._arrays(z, splits), train
            ),
        }


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
