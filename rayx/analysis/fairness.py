"""Rates of selection and error by group, and the gaps between them, for two classes.

Everything is computed from counts of shape (…, groups, truth, selected).
"""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from rayx.analysis.audit import wilson_interval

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


def counted(groups: np.ndarray, count: int, *flags: np.ndarray) -> np.ndarray:
    """(groups, 2, 2, …): how many samples have each combination of the flags."""
    shape = (count, *[2] * len(flags))
    cells = np.ravel_multi_index((groups, *(flag.astype(int) for flag in flags)), shape)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape)


def shares(counts: np.ndarray, rate: str) -> tuple[np.ndarray, np.ndarray]:
    """For each group, how many are selected and out of how many."""
    own = counts[..., RATES[rate], :].sum(-2)
    return own[..., 1], own.sum(-1)


def rate_of(counts: np.ndarray, rate: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.divide(*shares(counts, rate))


def judged_in(*truths: np.ndarray) -> Judged:
    """From the (groups, truth) counts of each split that a gap is measured on."""
    return {
        rate: np.all([each[:, own].sum(1) >= FEWEST for each in truths], 0)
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


def described(counts: np.ndarray, judged: Judged, names: list[str]) -> dict[str, Any]:
    """One model's measures, and its `groups`. None stands for what cannot be measured."""
    groups: list[dict[str, Any]] = []
    for at, name in enumerate(names):
        total = int(counts[at].sum())
        row = {"group": name, "samples": total, "judged": bool(judged["selection_rate"][at])}
        row["accuracy"] = float(np.trace(counts[at]) / total) if total else None
        for rate in RATES:
            part, whole = (int(each[at]) for each in shares(counts, rate))
            row[rate] = part / whole if whole else None
            row[f"{rate}_interval"] = wilson_interval(part, whole) if whole else None
        groups.append(row)
    whole_model = {name: number(value) for name, value in measures_of(counts, judged).items()}
    return {**whole_model, "groups": groups}


def number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def changes(paired: np.ndarray, judged: Judged) -> dict[str, dict[str, Any] | None]:
    """Of a second model against a first, from (groups, truth, first, second) counts.

    The 95% intervals resample the people, each with both decisions.
    """
    total, random = paired.sum(), np.random.default_rng(0)
    drawn = random.multinomial(total, paired.ravel() / total, _RESAMPLES).reshape(-1, *paired.shape)
    both = np.concatenate([paired[None], drawn])
    first, second = (measures_of(both.sum(axis), judged) for axis in (-1, -2))
    differences = {name: second[name] - first[name] for name in first}
    return {
        name: {
            "change": float(own[0]),
            "interval": np.nanquantile(own[1:], [0.025, 0.975]).tolist(),
        }
        if np.isfinite(own[0])
        else None
        for name, own in differences.items()
    }


def is_real(counts: np.ndarray, judged: Judged, gap: str) -> bool:
    """Whether Pearson's test rejects, at 5%, that the judged groups have the same rates."""
    statistic, freedom = 0.0, 0
    for rate in GAPS[gap]:
        part, whole = (each[judged[rate]] for each in shares(counts, rate))
        if len(part) > 1 and 0 < (pooled := part.sum() / whole.sum()) < 1:
            statistic += ((part - pooled * whole) ** 2 / (whole * pooled * (1 - pooled))).sum()
            freedom += len(part) - 1
    return bool(freedom and chdtrc(freedom, statistic) < 0.05)


def by_threshold(
    scores: np.ndarray, truth: np.ndarray, groups: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds between the distinct scores, and the counts if all above each are selected."""
    levels = np.unique(scores)
    cuts = np.concatenate([levels[:1] - 1, (levels[1:] + levels[:-1]) / 2, levels[-1:] + 1])
    cuts = cuts[:: 1 + len(cuts) * count // _MOST_CELLS]
    passed = np.zeros((len(cuts) + 1, count, 2), np.int64)
    np.add.at(passed, (np.searchsorted(cuts, scores), groups, truth.astype(int)), 1)
    below = passed.cumsum(0)
    return cuts, np.stack([below[:-1], below[-1] - below[:-1]], -1)
