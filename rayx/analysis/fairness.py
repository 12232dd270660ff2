"""Rates of selection and error by group, and the gaps between them, for two classes.

Everything is computed from counts of shape (…, groups, truth, selected), in which each sample
counts by its weight.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from rayx.analysis.proportions import share_and_size, widening, wilson_interval
from rayx.core.outcomes import Outcomes

FEWEST = 20
"""A rate is judged if it rests on this many samples."""
RATES = {"selection_rate": [0, 1], "true_positive_rate": [1], "false_positive_rate": [0]}
"""Each is the share selected among the samples with these truths."""
GAPS = {
    "parity": ("selection_rate",),
    "opportunity": ("true_positive_rate",),
    "odds": ("true_positive_rate", "false_positive_rate"),
}
Judged = dict[str, np.ndarray]
"""For each of the `RATES`, which groups count towards a gap."""
_RESAMPLES, _MOST_CELLS = 2000, 2**21


@dataclass(frozen=True, eq=False)
class Counts:
    """A table of samples. Rates come from its `weights` alone; the rows and their clusters say how
    sure the rates are, whatever the scale of the weights.
    """

    shape: tuple[int, ...]
    places: tuple[np.ndarray, ...]
    """For each axis, each sample's place on it."""
    outcomes: Outcomes

    @cached_property
    def _cells(self) -> np.ndarray:
        return np.ravel_multi_index(self.places, self.shape)

    def _summed(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._cells, values, np.prod(self.shape)).reshape(self.shape)

    @cached_property
    def rows(self) -> np.ndarray:
        """How many samples have any weight."""
        return self._summed(self.outcomes.amounts > 0).astype(int)

    @cached_property
    def weights(self) -> np.ndarray:
        return self._summed(self.outcomes.amounts)

    def sum(self, axis: int) -> "Counts":
        kept = np.delete(np.arange(len(self.shape)), axis)
        shape, places = tuple(self.shape[at] for at in kept), tuple(self.places[at] for at in kept)
        return Counts(shape, places, self.outcomes)

    def effective_sizes(self, rate: str) -> np.ndarray:
        """For each group, how many independent samples would give as sure a rate."""
        group, truth, selected = self.places
        each = (np.isin(truth, RATES[rate]) & (group == at) for at in range(self.shape[0]))
        return np.array([share_and_size(selected[own], self.outcomes.take(own))[1] for own in each])

    def resampled(self, times: int) -> np.ndarray:
        """(times, …): the weights if the rows are drawn again. The sum of those that fall into one
        cell is taken from the gamma distribution that has its mean and variance.
        """
        if self.outcomes.clusters is not None:
            return self._clusters_resampled(times)
        squares = self._summed(self.outcomes.amounts**2)
        random, total, rows = np.random.default_rng(0), self.rows.sum(), self.rows.clip(1)
        drawn = random.multinomial(total, self.rows.ravel() / total, times).reshape(-1, *rows.shape)
        mean = self.weights / rows
        relative = squares / rows / np.where(mean > 0, mean, 1) ** 2 - 1
        varies = relative > 1e-9
        relative = np.where(varies, relative, 1)
        return mean * np.where(varies, random.gamma(drawn / relative, relative), drawn)

    def _clusters_resampled(self, times: int) -> np.ndarray:
        names, cluster = np.unique(np.asarray(self.outcomes.clusters), return_inverse=True)
        random, count = np.random.default_rng(0), len(names)
        sums = sparse.csr_array(
            (self.outcomes.amounts, (self._cells, cluster)), (self.weights.size, count)
        )
        step, parts = max(1, _MOST_CELLS // count), []
        for rounds in (min(step, times - first) for first in range(0, times, step)):
            picks = random.integers(count, size=(count, rounds)) * rounds + np.arange(rounds)
            parts.append(sums @ np.bincount(picks.ravel(), None, picks.size).reshape(picks.shape))
        return np.hstack(parts).T.reshape(times, *self.shape)


def counted(
    groups: np.ndarray,
    count: int,
    *flags: np.ndarray,
    weights: np.ndarray | None = None,
    clusters: np.ndarray | None = None,
) -> Counts:
    """(groups, 2, 2, …): the samples with each combination of the flags."""
    places = (groups, *(flag.astype(int) for flag in flags))
    return Counts((count, *[2] * len(flags)), places, Outcomes(groups, weights, clusters))


def shares(counts: np.ndarray, rate: str) -> tuple[np.ndarray, np.ndarray]:
    """For each group, how many are selected and out of how many."""
    own = counts[..., RATES[rate], :].sum(-2)
    return own[..., 1], own.sum(-1)


def rate_of(counts: np.ndarray, rate: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.divide(*shares(counts, rate))


def judged_in(*truths: Counts) -> Judged:
    """The groups with enough samples for each rate in every split, from (groups, truth) counts."""
    return {
        rate: np.all([each.rows[:, own].sum(1) >= FEWEST for each in truths], 0)
        for rate, own in RATES.items()
    }


def gap_of(counts: np.ndarray, judged: Judged, gap: str) -> np.ndarray:
    """The highest rate less the lowest. NaN if no two groups can be judged."""
    spans = [
        np.ptp(rate_of(counts, rate)[..., judged[rate]], axis=-1)
        if judged[rate].sum() > 1
        else np.full(counts.shape[:-3], np.nan)
        for rate in GAPS[gap]
    ]
    return np.max(spans, 0)


def measures_of(counts: np.ndarray, judged: Judged) -> dict[str, np.ndarray]:
    whole, rates = counts.sum(-3), rate_of(counts, "selection_rate")[..., judged["selection_rate"]]
    total = whole.sum((-1, -2))
    with np.errstate(invalid="ignore"):
        ratio = rates.min(-1, initial=np.inf) / rates.max(-1, initial=0)
    return {
        "accuracy": np.trace(whole, axis1=-2, axis2=-1) / total,
        "selection_rate": whole[..., 1].sum(-1) / total,
        **{f"{gap}_gap": gap_of(counts, judged, gap) for gap in GAPS},
        "selection_ratio": ratio if rates.shape[-1] > 1 else np.full(total.shape, np.nan),
    }


def described(counts: Counts, judged: Judged, names: list[str]) -> dict[str, Any]:
    """One model's measures, and its `groups`. None stands for what cannot be measured."""
    groups: list[dict[str, Any]] = []
    rates = {rate: (rate_of(counts.weights, rate), counts.effective_sizes(rate)) for rate in RATES}
    for at, (name, own) in enumerate(zip(names, counts.weights, strict=True)):
        total = int(counts.rows[at].sum())
        row = {"group": name, "samples": total, "judged": bool(judged["selection_rate"][at])}
        row["effective_samples"] = float(rates["selection_rate"][1][at])
        row["accuracy"] = float(np.trace(own) / own.sum()) if total else None
        for rate, (values, sizes) in rates.items():
            row[rate], size = number(values[at]), sizes[at]
            row[f"{rate}_interval"] = wilson_interval(values[at] * size, size) if size else None
        groups.append(row)
    measures = measures_of(counts.weights, judged)
    found: dict[str, Any] = {name: number(value) for name, value in measures.items()}
    interval = None if found["selection_ratio"] is None else _ratio_interval(counts, judged)
    return {**found, "selection_ratio_interval": interval, "groups": groups}


def _ratio_interval(counts: Counts, judged: Judged) -> list[float]:
    """95%, from resampling the clusters, or else the rows."""
    both = np.concatenate([counts.weights[None], counts.resampled(_RESAMPLES)])
    return np.clip(_interval(measures_of(both, judged)["selection_ratio"], counts), 0, 1).tolist()


def _interval(values: np.ndarray, counts: Counts) -> list[float]:
    """From a measure of the `counts` themselves, followed by that of each resampling."""
    ends = np.nanquantile(values[1:], [0.025, 0.975])
    return (ends + (widening(counts.outcomes) - 1) * (ends - values[0])).tolist()


def number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def changes(paired: Counts, judged: Judged) -> dict[str, dict[str, Any] | None]:
    """How a second model's measures differ from a first's, from (groups, truth, 2, 2) counts.

    The 95% intervals resample the clusters, or else the rows, each with both decisions.
    """
    both = np.concatenate([paired.weights[None], paired.resampled(_RESAMPLES)])
    first, second = (measures_of(both.sum(axis), judged) for axis in (-1, -2))
    differences = {name: second[name] - first[name] for name in first}
    return {
        name: {"change": float(own[0]), "interval": _interval(own, paired)}
        if np.isfinite(own[0])
        else None
        for name, own in differences.items()
    }


def is_real(counts: Counts, judged: Judged, gap: str) -> bool:
    """Whether Pearson's test rejects, at 5%, that the judged groups have the same rates."""
    statistic, freedom = 0.0, 0
    for rate in GAPS[gap]:
        whole = counts.effective_sizes(rate)[judged[rate]]
        part = rate_of(counts.weights, rate)[judged[rate]] * whole
        if len(part) > 1 and 0 < (pooled := part.sum() / whole.sum()) < 1:
            statistic += ((part - pooled * whole) ** 2 / (whole * pooled * (1 - pooled))).sum()
            freedom += len(part) - 1
    return bool(freedom and chdtrc(freedom, statistic) < 0.05)


def shifted(log_probs: np.ndarray, shift: float) -> np.ndarray:
    """(samples, 2) log-probabilities, with `shift` added to the log-odds of class 1."""
    logits = log_probs + np.array([0, shift], np.float32)
    return logits - np.logaddexp(logits[:, :1], logits[:, 1:])


def by_threshold(
    scores: np.ndarray, truth: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds between the distinct scores, and the counts if all above each are selected."""
    levels = np.unique(scores)
    cuts = np.concatenate([levels[:1] - 1, (levels[1:] + levels[:-1]) / 2, levels[-1:] + 1])
    cuts = cuts[:: 1 + len(cuts) * count // _MOST_CELLS]
    passed = np.zeros((len(cuts) + 1, count, 2))
    np.add.at(passed, (np.searchsorted(cuts, scores), groups, truth.astype(int)), weights)
    below = passed.cumsum(0)
    return cuts, np.stack([below[:-1], below[-1] - below[:-1]], -1)
