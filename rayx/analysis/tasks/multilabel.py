"""Any number of labels for each sample, as so many two-class problems.

A model returns a logit for each label. Outputs are log-probabilities of no and yes,
(samples, labels, 2). A sample's decision changes when any of its labels does.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import entr

from rayx.analysis.predictions import balanced_weights, of_true_class
from rayx.analysis.quality import auroc
from rayx.analysis.tasks.classification import Classification
from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice
from rayx.core.outcomes import Outcomes, Truth
from rayx.core.task import TEMPERATURE, Part, Task, Wording, batch_mean, half_line

if TYPE_CHECKING:
    from torch import Tensor

    from rayx.settings import TrainSettings


@dataclass(frozen=True)
class MultiLabel(Classification):
    name, axes, sphere = "multilabel", 2, "labels"
    headline, has_classes = "auc", False
    raw, gap, comparison, weighted = Task.raw, Task.gap, Task.comparison, Task.weighted
    standing = Task.standing

    @classmethod
    def evidence(cls, values: np.ndarray, *, trains: bool) -> str | None:
        if values.shape[1] > 1 and np.isin(values, (0, 1)).all() and (values.sum(1) != 1).any():
            return f"each sample has {values.shape[1]} labels of 0 or 1"
        return None

    def targets(self, values: np.ndarray, source: str) -> np.ndarray:
        labels = values.reshape(len(values), -1)
        if self.names and labels.shape[1] != len(self.names):
            raise InputError(
                f"The {source} data has {plural(labels.shape[1], 'label')} for each sample, not "
                f"{len(self.names)}."
            )
        if len(odd := np.argwhere(~np.isin(labels, (0, 1)))):
            name = self.names[odd[0, 1]] if self.names else odd[0, 1]
            raise InputError(
                f"The {source} data has {labels[tuple(odd[0])]:g} for the label {name}. Write each "
                "of several labels as 0 or 1, or as no or yes."
            )
        return labels.astype(np.int64)

    def for_training(self, truths: Mapping[str, Truth], head: str) -> Self:
        spread = np.ptp(Outcomes.of(truths["train"]).labels, axis=0)
        if constant := list(compress(self.names, spread == 0)):
            notice(
                f"The label {listing(constant)} is the same for every training sample, so the "
                "model cannot learn it."
            )
        return self

    def for_model(self, raw: Tensor, truths: Mapping[str, Truth], settings: TrainSettings) -> Self:
        if raw.shape[1] != self.width:
            raise InputError(
                f"The model has {plural(raw.shape[1], 'output')} for {self.width} labels. It must "
                "return a logit for each label, in their order."
            )
        if settings.positive is not None:
            raise InputError(
                "--positive names one of two classes. Of several labels, each one that applies "
                "counts as selected. Leave it out."
            )
        train = Outcomes.of(truths["train"])
        balanced = [balanced_weights(each, 2, train.weights) for each in train.labels.T]
        return self._set(settings, np.array(balanced))

    def at_chance(self, outputs: Callable[[int], np.ndarray], truth: Truth) -> bool:
        """True if neither its loss beats guessing by the labels' shares, nor its ranking a coin."""
        outcomes = Outcomes.of(truth)
        few, log_probs = outcomes.take(slice(2000)), outputs(2000)
        shares = few.mean(few.labels)
        guessing = np.mean(entr(shares) + entr(1 - shares))
        loss = -few.mean(of_true_class(log_probs, few.labels)).mean()
        if loss <= 0.98 * guessing or not self.metrics(log_probs, few)["auc"] < 0.7:
            return False
        return not self._ranks(outputs(len(outcomes)), outcomes)

    def arrays(self, raw: Tensor) -> dict[str, Tensor]:
        return {"log_probs": _no_and_yes(raw)}

    def training_loss(self, raw: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        log_probs = _no_and_yes(raw)
        if self.class_weights:
            log_probs = log_probs * raw.new_tensor(self.class_weights)
        return batch_mean(-log_probs.gather(2, targets[..., None]), weights)

    def options(self, raw: Tensor, reference: Tensor) -> Tensor:
        """Staying, each label turning on, and each turning off."""
        import torch

        cut = self.rule.cut
        turned = [
            (raw - cut).masked_fill(reference > cut, -math.inf),
            (cut - raw).masked_fill(reference <= cut, -math.inf),
        ]
        return torch.cat([torch.zeros_like(raw[:, :1]), *turned], 1)

    @property
    def rivals(self) -> int:
        return self.width

    def excess(self, raw: Tensor, reference: Tensor) -> Tensor:
        own = _no_and_yes(reference)
        return (own.exp() * (own - _no_and_yes(raw))).sum(-1).mean(-1)

    def _hessian(self, raw: Tensor) -> Tensor:
        probs = (raw / TEMPERATURE).sigmoid()
        return probs * (1 - probs) / self.width

    def probe(self, raw: Tensor, normal: Tensor) -> Tensor:
        return normal * self._hessian(raw).sqrt()

    def overconfidence(self, raw: Tensor) -> Tensor:
        return raw * self._hessian(raw)

    def combine_raw(self, raws: Tensor, r: float, temperature: float = 1) -> Tensor:
        return super().combine_raw(_no_and_yes(raws), r).diff()[..., 0] / temperature

    def tensor_outputs(self, raw: Tensor) -> Tensor:
        return _no_and_yes(raw)

    def tensor_uncertainties(self, outputs: Tensor, mean: Tensor) -> dict[str, Tensor]:
        by_label = super().tensor_uncertainties(outputs, mean)
        return {name: each.mean(1) for name, each in by_label.items()}

    def nonconformity(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A set is to hold every label that applies."""
        return np.where(targets == 1, -outputs[..., 1], np.nan)

    def covered(self, outputs: Any, limits: Any) -> dict[str, Any]:
        return super().covered(outputs[..., 1], limits)

    def losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        weighted = outputs * np.array(self.class_weights) if self.class_weights else outputs
        return -of_true_class(weighted, targets).mean(-1, dtype=float)

    def metrics(self, outputs: np.ndarray, truth: Truth) -> dict[str, float]:
        """Accuracy and F1 are over all labels of all samples, and AUC is the labels' mean."""
        decided, scores = self.decide(outputs), outputs[..., 1] - outputs[..., 0]
        outcomes = Outcomes.of(truth)
        targets, mean = outcomes.labels, outcomes.mean
        columns = zip(scores.T, targets.T, strict=True)
        every = (auroc(score, own == 1, outcomes.weights) for score, own in columns)
        areas = [area for area in every if not math.isnan(area)]
        return {
            **super().metrics(outputs, truth),
            "f1": float(2 * mean(decided * targets).sum() / (mean(decided + targets).sum() or 1)),
            "auc": float(np.mean(areas)) if areas else math.nan,
        }

    def changed(self, decisions: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return (decisions != reference).any(-1)

    def margins(self, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """One for each label."""
        return self.rule.margin(outputs)

    def margin_limits(self, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return half_line(self.decide(reference) == 1)

    @property
    def has_cut_off(self) -> bool:
        return True

    def capacity(self, outputs: np.ndarray) -> np.ndarray:
        """Each sample's Rashomon capacity, as a mean over its labels."""
        by_label = super().capacity(outputs.reshape(len(outputs), -1, 2))
        return by_label.reshape(outputs.shape[1:3]).mean(1)

    def uncertainties(
        self, outputs: np.ndarray, mean: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        by_label = super().uncertainties(outputs, mean, weights)
        return {name: each.mean(1) for name, each in by_label.items()}

    def text(self, decisions: np.ndarray) -> np.ndarray:
        """The labels that apply, as a JSON list."""
        applying = (list(compress(self.names, row)) for row in decisions)
        return np.array([json.dumps(own, ensure_ascii=False) for own in applying], object)

    def columns(self, mean: np.ndarray) -> dict[str, np.ndarray]:
        probs = {f"p_{name}": p for name, p in zip(self.names, np.exp(mean[..., 1]).T, strict=True)}
        return {"confidence": self.followed(mean, self.decide(mean)).mean(1), **probs}

    @property
    def wording(self) -> Wording:
        error = "An error is a sample with any label wrong."
        return Wording("set of labels", "a label's probability", "label", "recall", error=error)

    def parts(self, decisions: np.ndarray, truth: Truth) -> Iterator[Part]:
        outcomes = Outcomes.of(truth)
        for at in np.flatnonzero(outcomes.mean(outcomes.labels)):
            own, applies = decisions[..., at], outcomes.labels[:, at] == 1
            recall = outcomes.take(applies).mean(own.T[applies])
            yield Part(self.names[at], own != own[0], recall, outcomes)

    @classmethod
    def verdict(cls, metrics: Mapping[str, Any], prefix: str = "") -> str:
        area = metrics.get(f"{prefix}auc")
        words = f"{metrics[f'{prefix}accuracy']:.2%} of labels correct"
        return f"{words} (mean AUC {area:.3f})" if area else words


def _no_and_yes(logits: Tensor) -> Tensor:
    import torch

    return torch.nn.functional.logsigmoid(torch.stack([-logits, logits], -1))
