"""One class for each sample. Outputs are log-probabilities, (samples, classes)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import entr

from rayx.analysis.capacity import rashomon_capacity
from rayx.analysis.chance import looks_fitted, ranking
from rayx.analysis.means import check_log_probs, combine, combine_tensors, log_normalise
from rayx.analysis.predictions import balanced_weights, of_true_class
from rayx.analysis.quality import Tally
from rayx.analysis.tasks.comparison import Comparison
from rayx.analysis.uncertainty import MARGIN, entropy, least_confidence
from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.outcomes import Outcomes, Truth
from rayx.core.task import TEMPERATURE, CandidateMetrics, Part, Task, Wording, batch_mean, half_line

if TYPE_CHECKING:
    from torch import Tensor

    from rayx.settings import TrainSettings

_CAPACITY_TOLERANCE = 1e-4
"""In bits, for each sample."""


@dataclass(frozen=True)
class Classification(Task):
    """With a `threshold`, class 1 of two is predicted when its probability exceeds that."""

    name, array, axes, followed_array = "classification", "log_probs", 1, "true_prob"
    sphere, takes_logits = "one-hot", True
    headline, plain_score, has_classes = "accuracy", "max-softmax", True

    def targets(self, values: np.ndarray, source: str) -> np.ndarray:
        labels = values.reshape(len(values), -1)
        if labels.shape[1] > 1:
            if not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
                raise InputError(
                    f"The {source} data has {labels.shape[1]} labels for each sample, and "
                    "classification needs one. Choose one column, or give --task multilabel or "
                    "--task regression."
                )
            return labels.argmax(1)
        labels = labels[:, 0]
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise InputError(
                f"The {source} labels are not whole numbers ({labels[labels % 1 != 0][0]:g} is "
                "one). Number the classes 0, 1, 2, …, or give --task regression."
            )
        if labels.min() < 0:
            raise InputError(
                f"The {source} labels are out of range: {labels.min():g} is negative. Number the "
                "classes from 0 and remove unlabelled samples, or give --task regression."
            )
        if self.names and labels.max() >= len(self.names):
            raise InputError(
                f"The {source} labels are out of range: they reach {labels.max():g}, but there "
                f"are {len(self.names)} classes. Number the classes from 0."
            )
        return labels.astype(np.int64)

    def for_training(self, truths: Mapping[str, Truth], head: str) -> Self:
        """A new head is never sized by a stray label such as 255."""
        targets = {name: Outcomes.of(truth).labels for name, truth in truths.items()}
        present = np.unique(targets["train"])
        classes = max(len(self.names), *(int(each.max()) + 1 for each in targets.values()))
        if len(present) < 2:
            raise InputError(
                "Every training sample has the same label. rayx needs two classes or more."
            )
        if classes > 1.5 * len(present) and not self.names:
            raise InputError(
                f"The labels are out of range: they reach {classes - 1}, but train has only "
                f"{len(present)} classes. Number the classes 0 to {len(present) - 1}, or give "
                "--task regression."
            )
        task = self._of(classes)
        if absent := [task.names[at] for at in np.setdiff1d(np.arange(classes), present)]:
            notice(
                f"No training sample has the class {listing(absent)}, so the model cannot learn it."
            )
        return task

    def _of(self, classes: int) -> Self:
        numbers = map(str, range(len(self.names), classes))
        return replace(self, names=(*self.names, *numbers)[:classes])

    @property
    def width(self) -> int:
        return len(self.names)

    def for_model(self, raw: Tensor, truths: Mapping[str, Truth], settings: TrainSettings) -> Self:
        targets = {name: Outcomes.of(truth).labels for name, truth in truths.items()}
        classes = self.raw(raw).shape[1]
        if raw.min() >= 0 and (raw.sum(1) - 1).abs().max() < 1e-4 and raw.shape[1] > 1:
            raise InputError(
                "The model returns probabilities. Return the logits: drop its softmax."
            )
        for name, labels in targets.items():
            if labels.max() >= classes:
                raise InputError(
                    f"The {name} labels are out of range: they reach {labels.max()}, but the model "
                    f"has {classes} classes (0 to {classes - 1}). Number the classes from 0, check "
                    "--model and --weights, or give --task regression."
                )
        if settings.threshold is not None and classes > 2:
            raise InputError(
                f"--threshold needs two classes, but the model has {classes}. Leave it out."
            )
        named = max(len(self.names), *(int(labels.max()) + 1 for labels in targets.values()))
        if classes > max(2, named):
            notice(f"The model has {classes} classes, but the labels only {named}.")
        task, train = self._of(classes), Outcomes.of(truths["train"])
        task = replace(task, positive=self.rule.selecting(settings.positive, task.names).positive)
        return task._set(settings, balanced_weights(train.labels, classes, train.weights))

    def _set(self, settings: TrainSettings, balanced: np.ndarray) -> Self:
        threshold = self.threshold if settings.threshold is None else settings.threshold
        if threshold is not None and not 0 < threshold < 1:
            source = "The model's own threshold is" if settings.threshold is None else "--threshold"
            raise InputError(f"{source} {threshold:g}: a probability is between 0 and 1.")
        if settings.head in ("gaussian", "squared") or settings.tolerance:
            raise InputError(
                f"That --head or --tolerance is for regression, and the task is {self.name}. Leave "
                "it out, or give --task regression."
            )
        weights = {"auto": self.class_weights, "balanced": tuple(balanced.tolist()), "none": None}
        return replace(self, threshold=threshold, class_weights=weights[settings.class_weight])

    def at_chance(self, outputs: Callable[[int], np.ndarray], truth: Truth) -> bool:
        """A model whose loss or accuracy clearly beats guessing from the class frequencies is let
        off after a few samples. Any other is judged by how it ranks them all.
        """
        outcomes = Outcomes.of(truth)
        for count, share_of_guessing in ((32, 0.6), (128, 0.7), (2000, 0.98)):
            log_probs, few = outputs(count), outcomes.take(slice(count))
            guessing = entr(np.bincount(few.labels, self.weighted(few).shares)).sum()
            if self.loss(log_probs, few) < share_of_guessing * guessing:
                return False
            usual = np.bincount(few.labels, few.shares).max()
            right = self.decide(log_probs) == few.labels  # An overconfident model has a high loss.
            if few.mean(right) > usual + 1.8 / math.sqrt(few.effective_size):
                return False
        classes = np.unique(few.labels)
        balanced = few.times(balanced_weights(few.labels, 0, few.weights)[few.labels]).mean(right)
        if len(classes) < 2 or balanced >= 1 / len(classes) + min(0.15, 3 / len(classes)):
            return False
        return not self._ranks(outputs(len(outcomes))[:, None], outcomes)

    def _ranks(self, log_probs: np.ndarray, outcomes: Outcomes) -> bool:
        """Whether (samples, problems, classes) outputs are those of a weak but sound model."""
        found = ranking(log_probs, outcomes)
        if sound := found.beats_chance and looks_fitted(log_probs, outcomes, self.class_weights):
            notice(
                "On validation data the model decides little better than guessing, but it ranks "
                f"the samples better than chance (AUC {found.auc:.2f}). If you expected more, "
                "check its weights and its inputs."
            )
        return sound

    def raw(self, output: Tensor) -> Tensor:
        """A single logit x stands for the two logits (0, x)."""
        import torch

        output = super().raw(output)
        return torch.cat([torch.zeros_like(output), output], 1) if output.shape[1] == 1 else output

    def arrays(self, raw: Tensor) -> dict[str, Tensor]:
        log_probs = raw.T.log_softmax(0).T
        energy = log_probs.amax(1) - raw.amax(1)
        # A model that returns log-probabilities has no energy.
        return {"log_probs": log_probs} | ({} if energy.abs().max() < 1e-4 else {"energy": energy})

    def gap(self, raw: Tensor, other: Tensor) -> float:
        return float((raw.softmax(1) - other.softmax(1)).abs().max())

    def training_loss(self, raw: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        from torch.nn.functional import cross_entropy

        by_class = self.class_weights and raw.new_tensor(self.class_weights)
        if weights is None:
            return cross_entropy(raw, targets, by_class)
        weights = weights if by_class is None else weights * by_class[targets]
        return batch_mean(cross_entropy(raw, targets, reduction="none"), weights)

    def options(self, raw: Tensor, reference: Tensor) -> Tensor:
        return raw if self.threshold is None else raw - raw.new_tensor([0, self.rule.cut])

    @property
    def rivals(self) -> int:
        return self.width - 1

    def standing(self, raw: Tensor, reference: Tensor, rival: Tensor) -> Tensor:
        """The log-odds of the reference's class."""
        own = self.options(reference, reference).argmax(1, keepdim=True)
        return raw.gather(1, own)[:, 0] - raw.scatter(1, own, -np.inf).logsumexp(1)

    def excess(self, raw: Tensor, reference: Tensor) -> Tensor:
        # Along an axis that is not the last, a softmax over a few classes is several times faster.
        own, other = (each.mT.contiguous().log_softmax(-2) for each in (reference, raw))
        return (own.exp() * (own - other)).sum(-2)

    def probe(self, raw: Tensor, normal: Tensor) -> Tensor:
        """Noise whose covariance is diag(p) − ppᵀ."""
        probs = (raw / TEMPERATURE).softmax(1)
        drawn = normal * probs.sqrt()
        return drawn - probs * drawn.sum(1, keepdim=True)

    def overconfidence(self, raw: Tensor) -> Tensor:
        probs = (raw / TEMPERATURE).softmax(1)
        return probs * (raw - (probs * raw).sum(1, keepdim=True))

    def comparison(self, reference: Tensor, truth: Truth) -> Callable[[Tensor], CandidateMetrics]:
        return Comparison(reference, Outcomes.of(truth), self.weighted(truth).shares, self.rule)

    def combine_raw(self, raws: Tensor, r: float, temperature: float = 1) -> Tensor:
        return self.tempered(combine_tensors(raws.log_softmax(-1), r).log_softmax(-1), temperature)

    def tensor_outputs(self, raw: Tensor) -> Tensor:
        return raw.log_softmax(-1)

    def tensor_uncertainties(self, outputs: Tensor, mean: Tensor) -> dict[str, Tensor]:
        def entropy(log_probs: Tensor) -> Tensor:
            return -(log_probs.exp() * log_probs.clamp(min=-1e4)).sum(-1)

        probs = mean.double().exp()
        margin = self.rule.margin(mean.topk(2).values if self.threshold is None else mean)
        return {
            MARGIN: (-margin.double().abs()).exp(),
            "max-softmax": probs.scatter(-1, self.decide(mean)[..., None], 0).sum(-1),
            "entropy": entropy(mean),
            "disagreement": entropy(combine_tensors(outputs, 1)) - entropy(outputs).mean(0),
        }

    def tempered(self, outputs: Any, temperature: float) -> Any:
        if temperature == 1:
            return outputs
        scaled = outputs / temperature
        return log_normalise(scaled) if isinstance(scaled, np.ndarray) else scaled.log_softmax(-1)

    def nonconformity(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """−log p, which orders the samples as 1 − p does and keeps more digits."""
        return np.where(targets[:, None] == np.arange(outputs.shape[1]), -outputs, np.nan)

    def covered(self, outputs: Any, limits: Any) -> dict[str, Any]:
        return {"set": -outputs <= limits}

    def check_outputs(self, outputs: np.ndarray) -> None:
        check_log_probs(outputs)
        if np.abs(np.exp(outputs[:, :1]).sum(-1) - 1).max() > 0.02:
            raise InputError("The probabilities do not sum to 1. Take their log_softmax.")

    def log_likelihood(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return of_true_class(outputs, targets)

    def losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -of_true_class(outputs, targets).astype(np.float64)

    def weighted(self, truth: Truth) -> Outcomes:
        own = Outcomes.of(truth)
        return own.times(np.array(self.class_weights)[own.labels]) if self.class_weights else own

    def metrics(self, outputs: np.ndarray, truth: Truth) -> dict[str, float]:
        outcomes = Outcomes.of(truth)
        return {"accuracy": float(outcomes.mean(self.decide(outputs) == outcomes.labels).mean())}

    def decide(self, outputs: Any) -> Any:
        if not isinstance(outputs, np.ndarray):
            return self.rule.decide(outputs)
        return self.rule.decide(outputs).astype(np.min_scalar_type(outputs.shape[-1] - 1))

    def changed(self, decisions: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return decisions != reference

    def margins(self, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Of more than two classes, the log-odds of the reference's against its likeliest rival."""
        if outputs.shape[-1] == 2:
            return self.rule.margin(outputs)[..., None]
        own = self.decide(reference)[:, None] == np.arange(outputs.shape[-1])
        decided, rival = (np.where(among, outputs, -np.inf).max(-1) for among in (own, ~own))
        return (decided - rival)[..., None]

    def margin_limits(self, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return half_line((self.decide(reference)[:, None] == 1) | (reference.shape[-1] > 2))

    @property
    def has_cut_off(self) -> bool:
        return len(self.names) == 2

    def selected(self, outputs: np.ndarray) -> np.ndarray:
        return self.rule.selected(outputs).reshape(len(outputs), -1)

    def shifted(self, outputs: np.ndarray, by: np.ndarray) -> np.ndarray:
        odds = outputs[..., 1] - outputs[..., 0] + by
        return -np.logaddexp(0, np.stack([odds, -odds], -1))

    def divergence(self, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return np.abs(np.exp(outputs) - np.exp(reference)).sum(-1) / 2

    def followed(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.exp(of_true_class(outputs, targets))

    def combine(self, outputs: np.ndarray, r: float, weights: np.ndarray) -> np.ndarray:
        return combine(outputs, r, weights)

    def tally(self, outputs: np.ndarray, log_likelihood: np.ndarray, truth: Truth) -> Tally:
        flat, outcomes = outputs.reshape(len(outputs), -1, outputs.shape[-1]), Outcomes.of(truth)
        weights = outcomes.amounts.repeat(math.prod(outcomes.labels.shape[1:]))
        return Tally.of(flat, Outcomes(outcomes.labels.ravel(), weights), self.rule)

    def capacity(self, outputs: np.ndarray) -> np.ndarray:
        return rashomon_capacity(np.exp(outputs), _CAPACITY_TOLERANCE)

    def uncertainties(
        self, outputs: np.ndarray, mean: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Disagreement is the mutual information of member and class."""
        of_members = np.tensordot(weights, entropy(outputs), 1)
        rivals = np.partition(mean, -2)[..., -2:] if self.threshold is None else mean
        return {
            MARGIN: np.exp(-np.abs(self.rule.margin(rivals)), dtype=float),
            "max-softmax": least_confidence(mean, self.decide(mean)),
            "entropy": entropy(mean),
            "disagreement": entropy(combine(outputs, 1, weights)) - of_members,
        }

    def text(self, decisions: np.ndarray) -> np.ndarray:
        return np.array(self.names, object)[decisions] if self.names else decisions.astype(np.int64)

    def columns(self, mean: np.ndarray) -> dict[str, np.ndarray]:
        names = self.names if len(set(self.names)) == mean.shape[1] else range(mean.shape[1])
        probs = {f"p_{name}": p for name, p in zip(names, np.exp(mean).T, strict=True)}
        return {"confidence": self.followed(mean, self.decide(mean)), **probs}

    @property
    def wording(self) -> Wording:
        return Wording("label", "the true class's probability", "class", "recall")

    def parts(self, decisions: np.ndarray, truth: Truth) -> Iterator[Part]:
        outcomes = Outcomes.of(truth)
        for label in np.unique(outcomes.labels[outcomes.amounts > 0]):
            rows = outcomes.labels == label
            own, part = decisions[:, rows], outcomes.take(rows)
            yield Part(self.names[label], own != own[0], part.mean(label == own.T), part)

    @classmethod
    def verdict(cls, metrics: Mapping[str, Any], prefix: str = "") -> str:
        return f"{metrics[f'{prefix}accuracy']:.2%} correct"
