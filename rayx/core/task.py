"""What is predicted, and so what a loss, a decision and a change of decision are.

Four kinds of array pass through a task. `targets` are the true values, with samples first. `raw` is
what a network returns, a tensor (samples, width). `outputs` are the predicted distributions as
NumPy arrays, which a run stores. `decisions` are what is made of those, shaped like the targets.
Methods on outputs and decisions also take a leading axis of models. A method that averages over
samples takes the `truth`: the targets together with the samples' weights.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from rayx.core.outcomes import Outcomes, Truth
from rayx.core.rule import DecisionRule

if TYPE_CHECKING:
    from torch import Tensor

    from rayx.settings import TrainSettings

TEMPERATURE = 2
"""For the curvature. Large steps reach samples that are too confident to count in the plain one."""


@dataclass(frozen=True)
class CandidateMetrics:
    """A candidate beside the reference."""

    loss: float
    tvd: float
    """The mean total variation distance between their predicted distributions."""
    disagreement: float
    """The share of changed decisions."""


class Tally(Protocol):
    """Sums over samples for each of several predictors, which add up over blocks of samples."""

    def __add__(self, other: Any) -> Self: ...

    def measures(self) -> dict[str, np.ndarray]:
        """`nll` and others, (predictors,) each."""

    def reliability(self, predictor: int) -> dict[str, list[float]]:
        """How often it is right (`accuracy`) at each `confidence`, and on how many `samples`."""


class Rescaling(NamedTuple):
    """shift + factor·raw, for each of a model's outputs."""

    shift: list[float]
    factor: list[float]


class Part(NamedTuple):
    """A class, a label or a target, as some models treat it. The reference comes first."""

    name: str
    changed: np.ndarray
    """(models, its samples): whether the decision is not the reference's."""
    score: np.ndarray
    """(models,): each one's score on it, such as its recall."""
    outcomes: Outcomes
    """The outcomes of its samples."""


class Wording(NamedTuple):
    """The words that a report fills into its sentences for one task."""

    decision: str
    followed: str
    """What the values of `Task.followed` are."""
    part: str
    part_score: str
    """What one of `Task.parts` is called, and the score that each gets."""
    change: str | None = None
    error: str | None = None
    """A sentence each on when a decision counts as changed and as wrong, unless that is plain."""
    loss: str = "loss"
    """What a relative ε is a share of."""


def batch_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """The mean of (samples, ...) losses under (samples,) weights; 0 if there is no weight."""
    if weights is None:
        return losses.mean()
    each = losses.reshape(len(losses), -1).mean(1)
    return (each * weights).sum() / weights.sum().clamp(min=1e-30)


def half_line(positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends 0 and ∞ where `positive` is set, and elsewhere −∞ and 0."""
    return np.where(positive, 0, -np.inf), np.where(positive, np.inf, 0)


@dataclass(frozen=True)
class Task(ABC):
    """The tasks are named in `rayx.analysis.tasks`. A task's fields are saved with a run."""

    name: ClassVar[str]
    array: ClassVar[str]
    """What a run folder calls its outputs."""
    axes: ClassVar[int]
    """The number of axes of one sample's outputs."""
    followed_array: ClassVar[str]
    """What a run folder calls the values of `followed`."""
    sphere: ClassVar[str]
    """How HCM writes its targets as vectors: a key of `rayx.hcm.targets.SPHERES`."""
    headline: ClassVar[str]
    """The one of its `metrics` that ranks architectures. Higher is better, and 1 is perfect."""
    plain_score: ClassVar[str]
    """The one of its `uncertainties` that needs only one model."""
    has_classes: ClassVar[bool] = False
    """Whether a table's labels are names to be numbered, and not numbers already."""
    has_sigma: ClassVar[bool] = False
    """Whether outputs end in a σ, which scales an interval."""
    takes_logits: ClassVar[bool] = False
    """Whether raw outputs are logits, which a model's last softmax or sigmoid would hide."""
    ranked_by: ClassVar[str] = "auroc"
    """The measure by which an uncertainty score is recommended."""

    names: tuple[str, ...] = ()
    """The names of the classes, labels or targets."""
    threshold: float | None = None
    class_weights: Any = None
    positive: int = field(default=1, kw_only=True)
    """Which of two classes counts as selected."""

    @property
    def rule(self) -> DecisionRule:
        """What turns a classifier's outputs into decisions."""
        return DecisionRule(self.threshold, self.positive)

    @staticmethod
    def numbered(count: int) -> tuple[str, ...]:
        return tuple(map(str, range(count)))

    @classmethod
    def of_logged(cls, count: int) -> Self:
        """The task of trials that logged outputs for so many classes, labels or targets."""
        return cls(cls.numbered(count))

    def saved(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    def as_trained(self) -> Self:
        """What saved weights remember of it: all but what each command sets anew."""
        return self

    # From data and a model to the task.

    @classmethod
    def evidence(cls, values: np.ndarray, *, trains: bool) -> str | None:
        """Why labels, (samples, columns), can only be of this task; None if there is doubt."""
        return None

    @abstractmethod
    def targets(self, values: np.ndarray, source: str) -> np.ndarray:
        """The finite numbers that a reader found, checked."""

    @abstractmethod
    def for_training(self, truths: Mapping[str, Truth], head: str) -> Self:
        """The task for a model that rayx is about to train, given each split's truth."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many numbers a model returns for a sample."""

    @abstractmethod
    def for_model(self, raw: Tensor, truths: Mapping[str, Truth], settings: TrainSettings) -> Self:
        """The task with the user's settings, once some `raw` outputs are seen to suit the targets.
        The rule and the class weights that it has already stay, unless the settings give others.
        """

    def calibrated(self, on_val: Callable[[], np.ndarray], truth: Truth) -> Self:
        """The task, with what it learns from a trained model's outputs on validation data."""
        return self

    @abstractmethod
    def at_chance(self, outputs: Callable[[int], np.ndarray], truth: Truth) -> bool:
        """Whether a model is no better than guessing. `outputs(n)` are of the first n samples."""

    # Tensors.

    def raw(self, output: Tensor) -> Tensor:
        """A model's output as (samples, width)."""
        return output.reshape(output.shape[0], -1)

    @abstractmethod
    def arrays(self, raw: Tensor) -> dict[str, Tensor]:
        """The outputs, under the name `array`, and whatever else is logged."""

    def outputs(self, raw: Tensor) -> np.ndarray:
        return self.arrays(raw)[self.array].contiguous().cpu().numpy()

    def gap(self, raw: Tensor, other: Tensor) -> float:
        """How far two ways of running a model differ, on a scale of 1."""
        return float((raw - other).abs().max() / other.abs().max().clamp(min=1e-30))

    def output_scale(self) -> Rescaling | None:
        """What takes raw outputs of about 0 ± 1 to the right size, if they need that."""
        return None

    def recalibration(self, outputs: np.ndarray, truth: Truth) -> tuple[float, Rescaling | None]:
        """The loss on held-out samples, after any rescaling of the raw outputs that lowers it."""
        return self.loss(outputs, truth), None

    @abstractmethod
    def training_loss(self, raw: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean over a batch, in which the samples count by their `weights`, (samples,)."""

    @abstractmethod
    def options(self, raw: Tensor, reference: Tensor) -> Tensor:
        """(samples, options): a differentiable score for the reference's decision and for each of
        its `rivals`, or −inf for what is neither. The decision with the highest score is taken.
        """

    @property
    @abstractmethod
    def rivals(self) -> int:
        """In how many ways a decision can change."""

    def standing(self, raw: Tensor, reference: Tensor, rival: Tensor) -> Tensor:
        """(samples,): a score that rises with what the reference decided, and falls towards each
        sample's option `rival`. The ends of a viable range are found by moving it.
        """
        own = self.options(reference, reference).argmax(1, keepdim=True)
        scores = self.options(raw, reference)
        return (scores.gather(1, own) - scores.gather(1, rival[:, None]))[:, 0]

    @abstractmethod
    def excess(self, raw: Tensor, reference: Tensor) -> Tensor:
        """The extra loss to be expected if the reference is right: for a likelihood, the KL
        divergence from it. (..., samples, width), (samples, width) -> (..., samples)
        """

    @property
    def convex(self) -> bool:
        """Whether `excess` is convex in `raw`."""
        return True

    @abstractmethod
    def probe(self, raw: Tensor, normal: Tensor) -> Tensor:
        """From standard normal noise, noise whose covariance is the loss's Hessian in `raw`."""

    def overconfidence(self, raw: Tensor) -> Tensor | None:
        """The loss's Hessian times the change in `raw` that doubles the confidence, if any does."""
        return None

    def comparison(self, reference: Tensor, truth: Truth) -> Callable[[Tensor], CandidateMetrics]:
        """Measures a candidate's raw outputs, which are transposed like the reference's."""
        own = self.outputs(reference.T)

        def measure(raw: Tensor) -> CandidateMetrics:
            outputs = self.outputs(raw.T)
            tvd, disagreement = self.difference(outputs, own, truth)
            return CandidateMetrics(self.loss(outputs, truth), tvd, disagreement)

        return measure

    @abstractmethod
    def combine_raw(self, raws: Tensor, r: float, temperature: float = 1) -> Tensor:
        """The raw outputs of an ensemble: its members' generalized mean of order r, `tempered`.
        (members, samples, width) -> (samples, width)
        """

    @abstractmethod
    def tensor_uncertainties(self, outputs: Tensor, mean: Tensor) -> dict[str, Tensor]:
        """The `uncertainties` of an exported ensemble, from tensors and with equal weights."""

    @abstractmethod
    def tensor_outputs(self, raw: Tensor) -> Tensor:
        """The outputs as a tensor, from a model's or an ensemble's raw ones. It can be traced."""

    # For arrays and tensors alike, so that an exported program decides as rayx does.

    @abstractmethod
    def decide(self, outputs: Any) -> Any: ...

    @abstractmethod
    def tempered(self, outputs: Any, temperature: float) -> Any:
        """Each distribution to the power 1 / temperature, normalised."""

    @abstractmethod
    def covered(self, outputs: Any, limits: Any) -> dict[str, Any]:
        """The targets whose `nonconformity` would be at most `limits`, (samples, k): a `set` of
        that shape, or its `lower` and `upper` ends.
        """

    # One model's outputs.

    @abstractmethod
    def nonconformity(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(samples, k): how surprising each target is, or NaN for a class that does not apply."""

    @abstractmethod
    def check_outputs(self, outputs: np.ndarray) -> None:
        """Refuse stored or given outputs that are no distributions."""

    @abstractmethod
    def log_likelihood(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The log-likelihood of each target, in the shape of the targets."""

    @abstractmethod
    def losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each sample's loss, (samples,)."""

    def weighted(self, truth: Truth) -> Outcomes:
        """The outcomes, weighted as in the loss: by the samples' weights times their classes'."""
        return Outcomes.of(truth)

    def loss(self, outputs: np.ndarray, truth: Truth) -> float:
        outcomes = self.weighted(truth)
        return float(outcomes.mean(self.losses(outputs, outcomes.labels)))

    def allowance(self, loss: float, epsilon: float) -> float:
        """By how much a loss may rise, to be worse by the share ε."""
        return loss * epsilon

    def epsilon_for(self, loss: float, rise: float) -> float:
        """The ε whose `allowance` for `loss` is `rise`."""
        return rise / max(loss, 1e-30)

    @abstractmethod
    def metrics(self, outputs: np.ndarray, truth: Truth) -> dict[str, float]: ...

    def judge(self, outputs: np.ndarray, truth: Truth, split: str) -> dict[str, float]:
        """The loss and the metrics, named for `split`: val_loss, val_accuracy."""
        found = {"loss": self.loss(outputs, truth), **self.metrics(outputs, truth)}
        return {f"{split}_{name}": value for name, value in found.items()}

    @abstractmethod
    def changed(self, decisions: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """(..., samples): is the decision another one? Against the targets: is it wrong?"""

    @abstractmethod
    def margins(self, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """(..., samples, margins): the numbers on which each decision turns, such as the log-odds
        less those of the threshold. `reference` has the outputs of the model to be compared with.
        """

    @abstractmethod
    def margin_limits(self, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends, (samples, margins) each and maybe infinite, between which all
        of a sample's `margins` must lie for the decision to be that of the `reference` outputs.
        """

    @property
    def has_cut_off(self) -> bool:
        """Whether each decision is a yes or a no, by a score and a cut-off."""
        return False

    def selected(self, outputs: np.ndarray) -> np.ndarray:
        """For a task with a cut-off: where the decision is yes, (samples, scores)."""
        raise NotImplementedError

    def shifted(self, outputs: np.ndarray, by: np.ndarray) -> np.ndarray:
        """For a task with a cut-off: the outputs with `by` added to the scores. 1 is much."""
        raise NotImplementedError

    def behaviour(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Whole numbers, equal wherever two models behave alike."""
        return decisions

    @abstractmethod
    def divergence(self, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """The total variation distance at each target."""

    def difference(
        self, outputs: np.ndarray, reference: np.ndarray, truth: Truth
    ) -> tuple[float, float]:
        """The mean divergence, and the share of changed decisions. The targets play no part."""
        changed = self.changed(self.decide(outputs), self.decide(reference))
        mean = Outcomes.of(truth).mean
        return float(mean(self.divergence(outputs, reference)).mean()), float(mean(changed))

    @abstractmethod
    def followed(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """What the viable prediction range is the range of, in the shape of the targets."""

    # Several models' outputs, (members, samples, ...).

    @abstractmethod
    def combine(self, outputs: np.ndarray, r: float, weights: np.ndarray) -> np.ndarray:
        """The members' generalized mean of order r, as the outputs of one model."""

    def combined(
        self, outputs: np.ndarray, orders: Sequence[float], weights: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each order, the members' generalized mean and its log-likelihood of the targets."""
        means = np.stack([self.combine(outputs, r, weights) for r in orders])
        return means, self.log_likelihood(means, targets)

    @abstractmethod
    def tally(self, outputs: np.ndarray, log_likelihood: np.ndarray, truth: Truth) -> Tally: ...

    def capacity(self, outputs: np.ndarray) -> np.ndarray | None:
        """Each sample's Rashomon capacity, if the task has one."""
        return None

    @abstractmethod
    def uncertainties(
        self, outputs: np.ndarray, mean: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Scores that rise with the uncertainty of their `mean`, (samples,) each."""

    def tracking(
        self, scores: np.ndarray, outputs: Callable[[], np.ndarray], targets: np.ndarray
    ) -> dict[str, float]:
        """How well an uncertainty score follows the size of the errors, where they have one."""
        return {}

    # What people read.

    @abstractmethod
    def text(self, decisions: np.ndarray) -> np.ndarray:
        """(samples,): decisions or targets as the cells of a table."""

    @abstractmethod
    def columns(self, mean: np.ndarray) -> dict[str, np.ndarray]:
        """What `rayx predict` writes of a model's outputs, besides the prediction."""

    @property
    @abstractmethod
    def wording(self) -> Wording: ...

    @abstractmethod
    def parts(self, decisions: np.ndarray, truth: Truth) -> Iterator[Part]: ...

    def rival(self, decisions: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """The commonest of the decisions that members take for one sample against the reference."""
        distinct, counts = np.unique(decisions, axis=0, return_counts=True)
        return distinct[counts.argmax()]

    @classmethod
    @abstractmethod
    def verdict(cls, metrics: Mapping[str, Any], prefix: str = "") -> str:
        """Metrics whose names start with `prefix`, in a few words: '93.1% correct'."""
