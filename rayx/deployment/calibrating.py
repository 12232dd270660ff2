"""Sets, intervals and reviews that keep a promise, from samples that chose nothing else."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis import guarantees
from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task
from rayx.data.hashes import Hashes
from rayx.data.libraries import cells_of
from rayx.deployment.deployment import Deployment
from rayx.deployment.flags import Flag
from rayx.deployment.unused import UsedSamples
from rayx.runs import upgrade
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
    """Those of --by."""
    clusters: np.ndarray | None
    """Those of --split-by."""
    source: str
    hashes: Hashes | None
    counts: Any
    """For a table, the histograms of its columns."""

    @property
    def draws(self) -> int:
        return Outcomes(self.labels, None, self.clusters).draws

    @property
    def unit(self) -> str:
        return "samples" if self.clusters is None else "groups of --split-by"


def wants_groups(settings: RuleSettings) -> bool:
    return settings.by is not None and not means_classes(settings.by)


def calibration_of(deployment: Deployment, data: Any, settings: RuleSettings) -> Calibration:
    """The user's labelled `data`, or else the run's test split, whose labels only ever report."""
    if deployment.val is None:
        raise InputError("A guarantee needs validation data to choose its score by. Give --val.")
    if column := deployment.record.sample_weight:
        notice(
            f"The guarantee does not hold for shares that are weighted by {column}. For that, give "
            "--calibration a sample in which everyone had the same chance to be drawn."
        )
    check_means_classes(settings.by, deployment.record, cells_of(data))
    by = settings.by if wants_groups(settings) else None
    if data is not None:
        return _of_data(deployment, data, by)
    record, scored = deployment.record, deployment.stored("test", exact=True)
    prints, spent = record.about.data.fingerprints, deployment.run.test_is_spent
    alone = deployment.run.has_only_test and deployment.temperature == 1
    clusters = record.outcomes("test").clusters if scored else None
    reasons = {
        "the run holds no test outputs of these models": scored is None,
        spent: spent,
        "its test data is its validation data": not alone
        and (
            prints.get("test", 0) == prints.get("val")
            or bool(scored and np.array_equal(scored.mean, deployment.val.mean))
        ),
        "its test samples are also in train": (
            prints.get("test", 0) == prints.get("train") and not alone
        )
        or upgrade.has_seen_test(record.about),
        "the run does not hold their groups of --split-by": record.split_by and clusters is None,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        raise InputError(
            f"A guarantee needs labelled samples that played no part in the run, and {reason}. "
            "Give such samples with --calibration."
        )
    assert scored
    groups = None if by is None else groups_of_test(record, by)
    hashes, labels = UsedSamples(deployment).held_out("test"), record.labels("test")
    counts = deployment.profile.saved["counts"]["test"] if deployment.profile else None
    return Calibration(scored, labels, groups, clusters, "the run's test split", hashes, counts)


def _of_data(deployment: Deployment, data: Any, by: Any) -> Calibration:
    parts, labels, groups, digests, names = [], [], [], [], []
    counts: Any = 0
    schema = deployment.record.about.model.schema_
    given = None if by is None else RowGroups(cells_of(data), by, "--by", schema)
    used, column = UsedSamples(deployment), deployment.record.split_by
    for batch in deployment.batches(data, None):
        if not batch.labelled or np.isnan(batch.labels).any():
            raise InputError("Every sample of --calibration needs its label.")
        if column and batch.groups is None:
            raise InputError(
                f"The run was split by {column}, so a guarantee counts those groups, and every "
                f"sample of --calibration needs its {column}."
            )
        for part, scored, _, reference in deployment.blocks(batch):
            parts.append(scored)
            digests.append(used.digests(part, reference))
        labels.append(deployment.task.targets(batch.labels, "calibration"))
        counts += deployment.profile.counts(batch) if deployment.profile else 0
        groups += [given.of(batch)] if given else []
        names += [np.asarray(batch.groups)] if column else []
    every, named = np.concatenate(digests), np.concatenate(names) if names else None
    used.refuse(data, every, named)
    if given:
        given.check_count()
    return Calibration(
        Scored.joined(parts),
        np.concatenate(labels),
        np.concatenate(groups) if given else None,
        None if named is None else pd.factorize(named)[0],
        "--calibration",
        Hashes.of(every),
        counts,
    )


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
class ConformalLimits:
    limits: np.ndarray
    """(groups + 1, k). The last row is for a group that calibration did not see."""
    groups: tuple[str, ...]
    scale: Scale
    by_class: list[guarantees.ClassCoverage]
    """On the calibration samples. A regression has no classes."""

    def rows(self, groups: np.ndarray | None, samples: int) -> np.ndarray:
        """Each sample's row of the limits."""
        if groups is None:
            return np.zeros(samples, int)
        return pd.Index(map(str.casefold, self.groups)).get_indexer([g.casefold() for g in groups])

    def of(self, task: Task, mean: Any, variance: Any, limits: Any) -> dict[str, Any]:
        return task.covered(self.scale.applied(mean, variance), limits)


def calibrate_coverage(
    deployment: Deployment, calibration: Calibration, settings: RuleSettings
) -> ConformalLimits:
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
    clusters = np.arange(len(scores)) if calibration.clusters is None else calibration.clusters
    parts: list[Any] = [groups == name for name in names] or [slice(None)]
    limits = np.array(
        [
            guarantees.conformal_limits(
                scores[own], coverage, by_column=by_class, clusters=clusters[own]
            )
            for own in (*parts, slice(0))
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
            f"--coverage {coverage:g} needs {needed} calibration {calibration.unit} of each, and "
            f"there are fewer of {listing(rare)}. To keep the promise, each of these {effect}."
        )
    found = ConformalLimits(limits * (1 + _RECOMPUTED), names, scale, [])
    if task.has_sigma:
        return found
    own = found.limits[found.rows(groups, len(scores))]
    return replace(found, by_class=guarantees.coverage_of_scores(scores, own, calibration.clusters))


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
    limit = guarantees.answering_limit(*scores, wrong, most, confidence, calibration.clusters)
    if limit == -math.inf:
        notice(
            f"The {calibration.draws:,} calibration {calibration.unit}, with {wrong.mean():.1%} "
            f"errors, show no part with at most {100 * most:g}%, so every sample is marked for "
            "review. Allow more errors, or give more with --calibration."
        )
    return replace(flag, limit=limit)


def _check_enough(calibration: Calibration, needed: int, asked: str) -> None:
    if calibration.draws < needed:
        raise InputError(
            f"{asked} needs at least {needed:,} calibration {calibration.unit}, and "
            f"{calibration.source} has {calibration.draws:,}. Give more with --calibration, or ask "
            "for less."
        )
