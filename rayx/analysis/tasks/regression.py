"""One number or several for each sample, in the targets' own units.

A model returns k predictions, or k predictions and then k log-variances. Outputs are Gaussians,
(samples, k, 2): a mean and a σ. For a model that gives no σ, that is its validation RMSE.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from scipy.special import erf

from rayx.analysis import gaussians
from rayx.analysis.chance import rank_correlation
from rayx.analysis.means import combine_tensors
from rayx.analysis.quality import ErrorTally
from rayx.analysis.uncertainty import MARGIN, correlations, coverage
from rayx.core.errors import InputError, plural
from rayx.core.outcomes import Outcomes, Truth
from rayx.core.summary import amount
from rayx.core.task import Part, Rescaling, Task, Wording, batch_mean, half_line

if TYPE_CHECKING:
    from torch import Tensor

    from rayx.settings import TrainSettings

_FEW, _MANY = 12, 1000


@dataclass(frozen=True)
class Regression(Task):
    """A decision changes when a prediction moves by more than its `tolerance`; with a `threshold`,
    when it crosses that instead.
    """

    name, array, axes, followed_array, sphere = "regression", "gaussians", 2, "predicted", "arc"
    headline, plain_score, ranked_by, has_sigma = "r2", "sigma", "spearman", True

    gaussian: bool = False
    """Whether the model gives a σ. The loss is then the Gaussian NLL, not the squared error."""
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    """The mean and standard deviation of each target on train."""
    noise: tuple[float, ...] = ()
    """The reference's validation RMSE for each target."""
    tolerance: tuple[float, ...] = ()

    @classmethod
    def of_logged(cls, count: int) -> Self:
        return cls(cls.numbered(count), gaussian=True)

    def as_trained(self) -> Self:
        return replace(self, threshold=None, noise=(), tolerance=())

    @classmethod
    def evidence(cls, values: np.ndarray, *, trains: bool) -> str | None:
        distinct, counts = np.unique(values, return_counts=True)
        if values.shape[1] > 1:
            shares = values.min() >= 0 and np.allclose(values.sum(1), 1, atol=1e-3)
            why = f"each sample has {values.shape[1]} numbers for a label"
            return None if shares or len(distinct) < 3 else why
        # Classes are numbered from 0 or 1 with few gaps, or else each has several samples. A model
        # from elsewhere may have many more classes than its data shows.
        numbered = distinct[0] in (0, 1) and distinct[-1] < 1.5 * len(distinct)
        scattered = len(distinct) > _MANY or (
            (trains or distinct[-1] >= 10**5) and np.mean(counts == 1) > 0.2
        )
        if len(distinct) > _FEW and ((distinct % 1).any() or (scattered and not numbered)):
            span = f"from {amount(distinct[0])} to {amount(distinct[-1])}"
            return f"the labels are {len(distinct):,} different numbers {span}"
        return None

    def targets(self, values: np.ndarray, source: str) -> np.ndarray:
        targets = values.reshape(len(values), -1).astype(np.float64)
        if self.names and targets.shape[1] != len(self.names):
            raise InputError(
                f"The {source} data has {plural(targets.shape[1], 'target')} for each sample, not "
                f"{len(self.names)}."
            )
        return targets

    def for_training(self, truths: Mapping[str, Truth], head: str) -> Self:
        train = Outcomes.of(truths["train"])
        if not (spread := np.ptp(train.labels, axis=0)).all():
            raise InputError(
                f"The target {self.names[spread.argmin()]} is the same for every training sample."
            )
        return replace(self, gaussian=head != "squared")._scaled(train)

    def _scaled(self, train: Outcomes) -> Self:
        if self.scale:
            return self
        scale = tuple(spread or 1.0 for spread in np.sqrt(_variance(train)).tolist())
        return replace(self, centre=tuple(train.mean(train.labels).tolist()), scale=scale)

    @property
    def width(self) -> int:
        return len(self.names) * (2 if self.gaussian else 1)

    def for_model(self, raw: Tensor, truths: Mapping[str, Truth], settings: TrainSettings) -> Self:
        count, width, asked = len(self.names), raw.shape[1], settings.head == "gaussian"
        gaussian = width == 2 * count and (self.gaussian or asked or settings.head == "hcm")
        if not gaussian and (width != count or asked):
            raise InputError(
                f"The model has {plural(width, 'output')} for {plural(count, 'target')}. It must "
                "return a prediction for each target; or with --head gaussian those, and then a "
                "log-variance for each."
            )
        if settings.class_weight == "balanced" or settings.classes or settings.positive:
            raise InputError(
                "--class-weight, --classes and --positive are for classes, and this is regression."
            )
        tolerance = settings.tolerance or ()
        if settings.threshold is not None and (count > 1 or tolerance):
            raise InputError(
                "--threshold needs a single target, and takes the place of --tolerance."
            )
        if len(tolerance) not in (0, count):
            raise InputError(
                f"--tolerance needs a number for each target, and the data has {count}."
            )
        keeps = settings.threshold is None and not tolerance
        threshold = self.threshold if keeps else settings.threshold
        task = replace(self, gaussian=gaussian, threshold=threshold, tolerance=tolerance)
        return task._scaled(Outcomes.of(truths["train"]))

    def calibrated(self, on_val: Callable[[], np.ndarray], truth: Truth) -> Self:
        if self.noise:
            return self
        outcomes = Outcomes.of(truth)
        targets = outcomes.labels
        rmse = np.sqrt(outcomes.mean((on_val()[..., 0] - targets) ** 2))
        noise = tuple(np.maximum(rmse, 1e-7 * (np.abs(targets).max(0) + 1e-30)).tolist())
        return replace(self, noise=noise, tolerance=self.tolerance or noise)

    def at_chance(self, outputs: Callable[[int], np.ndarray], truth: Truth) -> bool:
        """True if it is clearly worse than guessing the mean, as with targets in another unit. Or
        if it is no better, and there are enough samples to show that it does not rank them either.
        """
        few, own = Outcomes.of(truth).take(slice(2000)), outputs(2000)
        if not -0.25 <= (r2 := self.metrics(own, few)["r2"]) <= 0:
            return r2 < 0
        margin = 2 / math.sqrt(few.effective_size)
        return rank_correlation(own[..., 0], few) < min(margin, 0.2 - margin)

    def _split(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """The means and the σ."""
        mean = raw[..., : len(self.names)]
        if self.gaussian:
            return mean, (raw[..., len(self.names) :] / 2).clamp(-60, 60).exp()
        return mean, raw.new_tensor(self.noise or self.scale).expand_as(mean)

    def arrays(self, raw: Tensor) -> dict[str, Tensor]:
        import torch

        return {"gaussians": torch.stack(self._split(raw), -1)}

    def output_scale(self) -> Rescaling:
        variances = [2 * math.log(scale) for scale in self.scale] * self.gaussian
        return Rescaling([*self.centre, *variances], [*self.scale, *[1.0] * len(variances)])

    def recalibration(self, outputs: np.ndarray, truth: Truth) -> tuple[float, Rescaling | None]:
        """A network's σ soon fits the errors on train, which are too small and too uneven. So each
        log-variance v becomes a·v + b, with a from 0 to 1. The best of many tries flatters the
        model, so b is set one standard error high.
        """
        if not self.gaussian:
            return super().recalibration(outputs, truth)
        outcomes = Outcomes.of(truth)
        factors = np.linspace(0, 1, 5)[:, None, None]
        with np.errstate(all="ignore"):
            flattened = (factors * 2 * np.log(outputs[..., 1], dtype=float)).swapaxes(0, 1)
            ratios = (outputs[..., 0] - outcomes.labels)[:, None] ** 2 / np.exp(flattened)
            errors = np.apply_along_axis(outcomes.error, 0, ratios)
            shifts = np.log(outcomes.mean(ratios) + errors)
        losses = (outcomes.mean(flattened) + shifts + 1 + math.log(2 * math.pi)) / 2
        best, count = losses.argmin(0), len(self.names)
        shift = [*[0.0] * count, *shifts[best, range(count)].tolist()]
        factor = [*[1.0] * count, *factors.ravel()[best].tolist()]
        return float(losses.min(0).mean()), Rescaling(shift, factor)

    def training_loss(self, raw: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """With a σ it is β-NLL (Seitzer et al. 2022) at β = ½: each term of the NLL is weighted by
        its σ. Under the plain NLL a network gives up on the samples that it first fits badly.
        """
        scale, (mean, sigma) = raw.new_tensor(self.scale), self._split(raw)
        error, sigma = (mean - targets.to(raw.dtype)) / scale, sigma / scale
        if not self.gaussian:
            return batch_mean(error.square(), weights)
        return batch_mean(sigma.detach() * ((error / sigma).square() / 2 + sigma.log()), weights)

    def options(self, raw: Tensor, reference: Tensor) -> Tensor:
        """Staying, each prediction too high, and each too low. Noisy samples are the cheapest to
        move, and away from the centre is cheaper than towards it, so those score highest.
        """
        import torch

        mean, (own, sigma) = self._split(raw)[0], self._split(reference)
        if self.threshold is not None:
            return torch.cat([torch.zeros_like(mean), (mean - self.threshold) / sigma], 1)
        tolerance = raw.new_tensor(self.tolerance)
        outward = ((own - raw.new_tensor(self.centre)) / raw.new_tensor(self.scale)).tanh() / 10
        moved = [
            (side * (mean - own) - tolerance) / sigma * (1 - side * outward) for side in (1, -1)
        ]
        return torch.cat([torch.zeros_like(mean[:, :1]), *moved], 1)

    @property
    def rivals(self) -> int:
        return 2 * len(self.names) if self.threshold is None else 1

    def excess(self, raw: Tensor, reference: Tensor) -> Tensor:
        (mean, sigma), (own, own_sigma) = self._split(raw), self._split(reference)
        if not self.gaussian:
            return ((mean - own) / raw.new_tensor(self._units)).square().mean(-1)
        ratio = own_sigma / sigma
        return ((((mean - own) / sigma).square() + ratio.square() - 1) / 2 - ratio.log()).mean(-1)

    @property
    def convex(self) -> bool:
        return not self.gaussian

    def probe(self, raw: Tensor, normal: Tensor) -> Tensor:
        count = len(self.names)
        if not self.gaussian:
            return normal * math.sqrt(2 / count) / raw.new_tensor(self._units)
        fisher = raw.new_full(raw.shape, 0.5)
        fisher[:, :count] = self._split(raw)[1] ** -2
        return normal * (fisher / count).sqrt()

    @property
    def _units(self) -> tuple[float, ...]:
        """Several targets are weighed against each other by their spread."""
        return self.scale if len(self.scale) > 1 else (1.0,)

    def combine_raw(self, raws: Tensor, r: float, temperature: float = 1) -> Tensor:
        """Means and log-variances, also if the members give no σ."""
        import torch

        mean, sigma = self._split(raws)
        centre, unit = gaussians.closed_form(mean, sigma, int(r == 1), 1 / len(raws))
        if r not in (0, 1):
            mean, sigma = (mean - centre) / unit, sigma / unit
            nodes, widths = gaussians.quadrature(mean, sigma, torch.stack, torch.msort)
            standard = (nodes - mean[:, None]) / sigma[:, None]
            heights = combine_tensors(-(standard**2) / 2 - sigma[:, None].log(), r)
            shift, spread = gaussians.moments_of(nodes, (heights - heights.amax(0)).exp() * widths)
            centre, unit = centre + unit * shift, unit * spread
        return torch.cat([centre, 2 * unit.log() + math.log(temperature)], 1)

    def tensor_outputs(self, raw: Tensor) -> Tensor:
        return replace(self, gaussian=raw.shape[-1] > len(self.names)).arrays(raw)[self.array]

    def tensor_uncertainties(self, outputs: Tensor, mean: Tensor) -> dict[str, Tensor]:
        spreads = {"sigma": mean[..., 1], "disagreement": outputs[..., 0].std(0, correction=0)}
        scores = {k: (own / own.new_tensor(self._units)).norm(dim=-1) for k, own in spreads.items()}
        return self._margin(mean) | scores

    def _margin(self, mean: Any) -> dict[str, Any]:
        """Under a threshold, in standard deviations of the target. Of an array or a tensor."""
        if self.threshold is None:
            return {}
        return {MARGIN: math.e ** (-abs(mean[:, 0, 0] - self.threshold) / self.scale[0])}

    def tempered(self, outputs: Any, temperature: float) -> Any:
        tempered = outputs * 1
        tempered[..., 1] *= math.sqrt(temperature)
        return tempered

    def nonconformity(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(targets - outputs[..., 0]) / outputs[..., 1]

    def covered(self, outputs: Any, limits: Any) -> dict[str, Any]:
        reach = limits * outputs[..., 1]
        return {"lower": outputs[..., 0] - reach, "upper": outputs[..., 0] + reach}

    def check_outputs(self, outputs: np.ndarray) -> None:
        gaussians.check_gaussians(outputs)

    def log_likelihood(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return gaussians.log_density(outputs.astype(float), targets)

    def losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if self.gaussian:
            return -self.log_likelihood(outputs, targets).mean(-1)
        return np.mean(((outputs[..., 0] - targets) / self._units) ** 2, -1)

    def allowance(self, loss: float, epsilon: float) -> float:
        """An NLL depends on the unit and may be negative, so a share of it would mean nothing. It
        may rise by as much as it would if the variance of the errors rose by ε.
        """
        return math.log1p(epsilon) / 2 if self.gaussian else loss * epsilon

    def epsilon_for(self, loss: float, rise: float) -> float:
        return math.expm1(min(2 * rise, 700)) if self.gaussian else super().epsilon_for(loss, rise)

    def metrics(self, outputs: np.ndarray, truth: Truth) -> dict[str, float]:
        outcomes = Outcomes.of(truth)
        errors, mean = outputs[..., 0] - outcomes.labels, outcomes.mean
        squares, variance = mean(errors**2), _variance(outcomes)
        pairs = zip(self.names, squares, strict=False)
        each = {f"rmse_{name}": math.sqrt(own) for name, own in pairs}
        return {
            "rmse": math.sqrt(squares.mean()),
            **(each if len(each) > 1 else {}),
            "mae": float(mean(np.abs(errors)).mean()),
            "r2": float(1 - np.mean(squares / np.where(variance > 0, variance, np.nan))),
            "nll": -float(mean(self.log_likelihood(outputs, outcomes.labels)).mean()),
        }

    def decide(self, outputs: Any) -> Any:
        return outputs[..., 0]

    def changed(self, decisions: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return np.asarray(self._moved(decisions, reference).any(-1))

    def _moved(self, decisions: np.ndarray, reference: np.ndarray) -> np.ndarray:
        if self.threshold is not None:
            return (decisions > self.threshold) != (reference > self.threshold)
        return np.abs(decisions - reference) > self.tolerance

    def margins(self, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Each target's prediction in its own unit, less the threshold if there is one."""
        return outputs[..., 0].astype(float) - (self.threshold or 0)

    def margin_limits(self, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self.margins(reference, reference)
        if self.threshold is None:
            return own - self.tolerance, own + self.tolerance
        return half_line(own > 0)

    @property
    def has_cut_off(self) -> bool:
        return self.threshold is not None

    def selected(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., 0] > cast(float, self.threshold)

    def shifted(self, outputs: np.ndarray, by: np.ndarray) -> np.ndarray:
        return np.stack([outputs[..., 0] + by * self.noise, outputs[..., 1]], -1)

    def behaviour(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return decisions > targets

    def divergence(self, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """As if both had the reference's σ, so that a change of σ alone counts for nothing."""
        return erf(np.abs(outputs[..., 0] - reference[..., 0]) / reference[..., 1] / math.sqrt(8))

    def followed(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return outputs[..., 0]

    def combine(self, outputs: np.ndarray, r: float, weights: np.ndarray) -> np.ndarray:
        """The mean and σ of the members' generalized mean density."""
        return self.combined(outputs, [r], weights, outputs[0, ..., 0])[0][0]

    def combined(
        self, outputs: np.ndarray, orders: Sequence[float], weights: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return gaussians.gaussian_means(outputs, orders, weights, targets)

    def tally(self, outputs: np.ndarray, log_likelihood: np.ndarray, truth: Truth) -> ErrorTally:
        return ErrorTally.of(outputs, log_likelihood, Outcomes.of(truth))

    def _size(self, values: np.ndarray) -> np.ndarray:
        return np.linalg.norm(values / self._units, axis=-1)

    def uncertainties(
        self, outputs: np.ndarray, mean: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        means = outputs[..., 0].astype(float)
        _, spread = gaussians.closed_form(means, 0, 1, weights[:, None, None])
        scores = {"sigma": self._size(mean[..., 1]), "disagreement": self._size(spread)}
        return self._margin(mean) | scores

    def tracking(
        self, scores: np.ndarray, outputs: Callable[[], np.ndarray], targets: np.ndarray
    ) -> dict[str, float]:
        mean, sigma = np.moveaxis(outputs(), -1, 0)
        errors = mean - targets
        rmse = math.sqrt(np.mean(errors**2))
        return {**correlations(scores, self._size(errors)), "rmse": rmse, **coverage(sigma, errors)}

    def text(self, decisions: np.ndarray) -> np.ndarray:
        """Several targets make a JSON list."""
        if decisions.shape[1] == 1:
            return decisions[:, 0]
        rounded = ([float(f"{value:.7g}") for value in row] for row in decisions)
        return np.array(list(map(json.dumps, rounded)), object)

    def columns(self, mean: np.ndarray) -> dict[str, np.ndarray]:
        each = {
            f"{word}_{name}": mean[:, at, side]
            for at, name in enumerate(self.names if len(self.names) > 1 else ())
            for side, word in enumerate(("prediction", "sigma"))
        }
        return {"sigma": self.text(mean[..., 1]), **each}

    def parts(self, decisions: np.ndarray, truth: Truth) -> Iterator[Part]:
        """Each target; or of a single one, the quarters of its true values."""
        outcomes = Outcomes.of(truth)
        moved, squares = self._moved(decisions, decisions[0]), (decisions - outcomes.labels) ** 2
        if len(self.names) > 1:
            for at, name in enumerate(self.names):
                rmse = np.sqrt(outcomes.mean(squares[..., at].T))
                yield Part(name, moved[..., at], rmse, outcomes)
            return
        y = outcomes.labels[:, 0]
        quarter = np.searchsorted(np.quantile(y, [0.25, 0.5, 0.75]), y)
        for own in (quarter == at for at in np.unique(quarter[outcomes.amounts > 0])):
            name = f"{amount(y[own].min())} to {amount(y[own].max())}"
            part = outcomes.take(own)
            yield Part(name, moved[:, own, 0], np.sqrt(part.mean(squares[:, own, 0].T)), part)

    def rival(self, decisions: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """The prediction that lies furthest from the reference's."""
        return decisions[self._size(decisions - reference).argmax()]

    @property
    def wording(self) -> Wording:
        several = len(self.names) > 1
        if self.threshold is None:
            pairs = zip(self.names, self.tolerance, strict=False)
            limit = " or ".join(f"{amount(own)}{f' for {name}' * several}" for name, own in pairs)
            limit += ", the validation RMSE" * (self.tolerance == self.noise)
            change, error = f"moves by more than {limit}", f"that is off by more than {limit}"
        else:
            limit = amount(self.threshold)
            change, error = f"crosses {limit}", f"on the wrong side of {limit}"
        return Wording(
            "decision",
            "the prediction in the target's unit",
            "target" if several else "quarter of the true values",
            "rmse",
            f"A decision changes when the prediction {change}.",
            f"An error is a prediction {error}.",
            "error variance" if self.gaussian else "mean squared error",
        )

    @classmethod
    def verdict(cls, metrics: Mapping[str, Any], prefix: str = "") -> str:
        start = f"{prefix}rmse_"
        by_target = {k.removeprefix(start): v for k, v in metrics.items() if k.startswith(start)}
        each = [f"{amount(rmse)} for {name}" for name, rmse in by_target.items()]
        return f"RMSE {', '.join(each) or amount(metrics[f'{prefix}rmse'])}"


def _variance(outcomes: Outcomes) -> np.ndarray:
    """The weighted variance of each target."""
    return outcomes.mean((outcomes.labels - outcomes.mean(outcomes.labels)) ** 2)
