"""Sets, intervals and reviews that keep a promise, from samples that chose nothing else."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis import guarantees
from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.task import Task
from rayx.data.libraries import cells_of
from rayx.results.deployment import Deployment
from rayx.results.flags import Flag
from rayx.runs.attempt import where_from
from rayx.runs.grouping import RowGroups, check_means_classes, groups_of_test, means_classes
from rayx.settings import RuleSettings
from rayx.trials.scores import Scored

_FLOORS = (0.1, 0.5, 2)
"""u crosses zero, so a share of its median is added to HCM's σ."""
_RECOMPUTED = 1e-6
"""A score that ties with a limit may differ by this share when it is computed again."""


@dataclass(frozen=True)
class Calibration:
    scored: Scored
    labels: np.ndarray
    groups: np.ndarray | None
    source: str


def wants_groups(settings: RuleSettings) -> bool:
    return settings.by is not None and not means_classes(settings.by)


def calibration_of(deployment: Deployment, data: Any, settings: RuleSettings) -> Calibration:
    """The user's labelled `data`, or else the run's test split, whose labels only ever report."""
    if deployment.val is None:
        raise InputError("A guarantee needs validation data to choose its score by. Give --val.")
    if column := deployment.record.sample_weight:
        notice(
            "The guarantee is for rows that are drawn as the calibration rows were, and each of "
            f"those counts once. It does not hold for shares that are weighted by {column}."
        )
    check_means_classes(settings.by, deployment.record, cells_of(data))
    by = settings.by if wants_groups(settings) else None
    if data is not None:
        return _of_data(deployment, data, by)
    record, scored = deployment.record, deployment.stored("test", exact=True)
    prints, steered = record.about.data.fingerprints, record.kind == "search"
    chosen_by = [record.about.settings.get("metric") if steered else None, deployment.run.ranked_by]
    metric = next((m for m in chosen_by if re.search("(?<![a-z])test", m or "", re.I)), None)
    reasons = {
        "the run holds no test outputs of these models": scored is None,
        "a contest's models were aimed at its cases": record.kind == "contest",
        "its test data is its validation data": prints.get("test", 0) == prints.get("val")
        or bool(scored and np.array_equal(scored.mean, deployment.val.mean)),
        f"the models were chosen by {metric}": metric is not None,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        raise InputError(
            f"A guarantee needs labelled samples that played no part in the run, and {reason}. "
            "Give such samples with --calibration."
        )
    assert scored
    groups = None if by is None else groups_of_test(record, by)
    return Calibration(scored, record.labels("test"), groups, "the run's test split")


def _of_data(deployment: Deployment, data: Any, by: Any) -> Calibration:
    parts, labels, groups, references = [], [], [], []
    given = None if by is None else RowGroups(cells_of(data), by, "--by", deployment.record)
    for batch in deployment.batches(data, None):
        if not batch.labelled or np.isnan(batch.labels).any():
            raise InputError("Every sample of --calibration needs its label.")
        for _, scored, _, reference in deployment.blocks(batch):
            parts.append(scored)
            references.append(reference)
        labels.append(deployment.task.targets(batch.labels, "calibration"))
        groups += [given.of(batch)] if given else []
    _check_unused(deployment, data, np.concatenate(references))
    if given:
        given.check_count()
    joined = np.concatenate(groups) if given else None
    return Calibration(Scored.joined(parts), np.concatenate(labels), joined, "--calibration")


def _check_unused(deployment: Deployment, data: Any, outputs: np.ndarray) -> None:
    """The validation samples are recognised by one model's `outputs`. Fresh rows of a table with
    few distinct values may look the same, so a mere overlap is no error.
    """
    val = deployment.first_on_val
    known = count_known(outputs, val)
    includes = count_known(val, outputs) > len(val) / 4
    its_data = where_from(data=data)["data"] == deployment.record.about.sources.get("data")
    if known > len(outputs) / 2 or (includes and its_data):
        raise InputError(
            "--calibration holds the run's own training or validation samples, which have already "
            "chosen the model and the score. Give other samples."
        )
    if includes:
        notice(
            "--calibration seems to include the run's validation samples. If it holds those or the "
            "training samples, the guarantee does not hold."
        )


def count_known(outputs: np.ndarray, known: np.ndarray) -> int:
    """How many samples have outputs that only one of the `known` samples has."""
    keys = [
        pd.util.hash_pandas_object(
            pd.DataFrame(own.reshape(len(own), -1)[:, :8].astype("f4").view("u4") >> 6), index=False
        )
        for own in (outputs, known)
    ]
    return int(keys[0].isin(keys[1].drop_duplicates(keep=False)).sum())


@dataclass(frozen=True)
class Scale:
    """The σ by which an interval's width goes: the model's own, HCM's, or a constant."""

    name: str = "sigma"
    units: tuple[float, ...] = ()
    floor: float = 0

    def applied(self, mean: Any, variance: Any) -> Any:
        """To arrays or tensors."""
        if self.name == "sigma":
            return mean
        mean, factor = mean * 1, variance**0.5 + self.floor if self.name == "u" else 1
        for at, unit in enumerate(self.units):
            mean[:, at, 1] = unit * factor
        return mean


@dataclass(frozen=True)
class Coverage:
    limits: np.ndarray
    """(groups + 1, k). The last row is for a group that calibration did not see."""
    groups: tuple[str, ...]
    scale: Scale

    def rows(self, groups: np.ndarray | None, samples: int) -> np.ndarray:
        """Each sample's row of the limits."""
        if groups is None:
            return np.zeros(samples, int)
        return pd.Index(map(str.casefold, self.groups)).get_indexer([g.casefold() for g in groups])

    def of(self, task: Task, mean: Any, variance: Any, limits: Any) -> dict[str, Any]:
        return task.covered(self.scale.applied(mean, variance), limits)


def calibrate_coverage(
    deployment: Deployment, calibration: Calibration, settings: RuleSettings
) -> Coverage:
    task, coverage, groups = deployment.task, settings.coverage, calibration.groups
    assert coverage
    needed = guarantees.samples_for_coverage(coverage)
    _check_enough(calibration, needed, f"--coverage {coverage:g}")
    by_class = settings.by is not None and groups is None
    if by_class and task.has_sigma:
        raise InputError("--by class needs classes. For regression, name a column of groups.")
    scale, scored = _narrowest(deployment, settings), calibration.scored
    scores = task.nonconformity(scale.applied(scored.mean, scored.variance), calibration.labels)
    names = () if groups is None else tuple(np.unique(groups).tolist())
    parts = [scores[groups == name] for name in names] or [scores]
    limits = np.array(
        [
            guarantees.conformal_limits(own, coverage, by_column=by_class)
            for own in (*parts, scores[:0])
        ]
    )
    if by_class:
        rare = [task.names[at] for at in np.flatnonzero(limits[0] == math.inf)]
    else:
        rare = [name for name, own in zip(names, limits, strict=False) if own[0] == math.inf]
    if rare:
        effect = (
            "is in every set" if by_class else "gets a set or an interval that holds everything"
        )
        notice(
            f"--coverage {coverage:g} needs {needed} calibration samples of each, and there are "
            f"fewer of {listing(rare)}. To keep the promise, each of these {effect}."
        )
    return Coverage(limits * (1 + _RECOMPUTED), names, scale)


def _narrowest(deployment: Deployment, settings: RuleSettings) -> Scale:
    task, val, wanted = deployment.task, deployment.val, settings.scale
    assert val and settings.coverage
    if not task.has_sigma:
        if wanted:
            raise InputError(
                f"--scale is for the intervals of regression, and this is {task.name}."
            )
        return Scale()
    labels, coverage = deployment.record.labels("val"), settings.coverage
    units = tuple((np.sqrt(np.mean((val.predicted - labels) ** 2, 0)) + 1e-30).tolist())
    scales = [Scale(), Scale("constant", units)]
    if val.variance is not None and all(each.has_hcm for each in deployment.models.predictors):
        usual = float(np.median(val.variance)) ** 0.5
        scales += [Scale("u", units, share * usual + 1e-30) for share in _FLOORS]
    elif wanted == "u":
        raise InputError("--scale u needs an HCM head. Add one with `rayx uncertainty`.")

    def width(scale: Scale) -> float:
        mean = scale.applied(val.mean, val.variance)
        limit = np.quantile(task.nonconformity(mean, labels).max(1), coverage)
        return float(limit * np.mean(mean[..., 1] / units))

    widths = {scale: width(scale) for scale in scales if wanted in (None, scale.name)}
    return next(scale for scale in widths if widths[scale] <= 1.001 * min(widths.values()))


def calibrate_review(
    deployment: Deployment, calibration: Calibration, flag: Flag, settings: RuleSettings
) -> Flag:
    """The same score as `flag`, with the limit above which a sample is for review."""
    most, confidence, val = settings.max_error, settings.confidence, deployment.val
    assert most and val
    _check_enough(
        calibration, guarantees.samples_for_error(most, confidence), f"--max-error {most:g}"
    )
    wrong = deployment.task.changed(calibration.scored.predicted, calibration.labels)
    scores = val.scores[flag.score], calibration.scored.scores[flag.score]
    limit = guarantees.answering_limit(*scores, wrong, most, confidence)
    if limit == -math.inf:
        notice(
            f"The {len(wrong):,} calibration samples, of which {wrong.mean():.1%} are wrong, show "
            f"no part with at most {100 * most:g}% errors, so every sample is marked for review. "
            "Allow more errors, or give more samples with --calibration."
        )
    return replace(flag, limit=limit)


def _check_enough(calibration: Calibration, needed: int, asked: str) -> None:
    if len(calibration.labels) < needed:
        raise InputError(
            f"{asked} needs at least {needed:,} calibration samples, and {calibration.source} has "
            f"{len(calibration.labels):,}. Give more with --calibration, or ask for less."
        )
