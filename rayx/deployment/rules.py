"""What `predict` and an exported program say of a sample, beyond its prediction."""

from dataclasses import dataclass, field
from typing import Any, Self

from rayx.core.errors import InputError
from rayx.core.task import Task
from rayx.deployment.calibrating import (
    Calibration,
    ConformalLimits,
    calibrate_coverage,
    calibrate_review,
    calibration_of,
)
from rayx.deployment.deployment import Deployment
from rayx.deployment.flags import Flag, choose_flags, spoken
from rayx.settings import RuleSettings
from rayx.trials.scores import COLUMNS


def promises(settings: RuleSettings) -> bool:
    return bool(settings.coverage or settings.max_error)


@dataclass(frozen=True)
class Rules:
    task: Task
    flags: dict[str, Flag] = field(default_factory=dict)
    """By the name of their column: `flag`, `unfamiliar` and `review`."""
    coverage: ConformalLimits | None = None
    calibration: Calibration | None = None

    @classmethod
    def of(cls, deployment: Deployment, settings: RuleSettings, calibration_data: Any) -> Self:
        flags = choose_flags(deployment, settings)
        if not promises(settings):
            if calibration_data is not None:
                raise InputError("--calibration is for --coverage or --max-error. Give one.")
            return cls(deployment.task, flags)
        calibration = calibration_of(deployment, calibration_data, settings)
        if settings.max_error:
            flags["review"] = calibrate_review(deployment, calibration, flags["flag"], settings)
        coverage = (
            calibrate_coverage(deployment, calibration, settings) if settings.coverage else None
        )
        return cls(deployment.task, flags, coverage, calibration)

    @property
    def names_columns(self) -> bool:
        """Whether `unfamiliar` goes by a table's own cells."""
        return "unfamiliar" in self.flags and self.flags["unfamiliar"].score == COLUMNS

    def said(self, scores: dict[str, Any], mean: Any, variance: Any, limits: Any) -> dict[str, Any]:
        """From arrays or tensors. `limits` are each sample's row of the coverage's."""
        said = self.coverage.of(self.task, mean, variance, limits) if self.coverage else {}
        said |= {name: flag.of(scores) for name, flag in self.flags.items()}
        shown = {"flag": "error_score", "unfamiliar": "unfamiliar_score"}
        return said | {shown[k]: scores[own.score] for k, own in self.flags.items() if k in shown}

    def described(self, settings: RuleSettings) -> dict[str, Any]:
        """For a summary, and for the file beside an exported program."""
        about: dict[str, Any] = {}
        for prefix, name in (("", "flag"), ("unfamiliar_", "unfamiliar")):
            flag = self.flags.get(name)
            about |= {
                f"{prefix}score": flag and spoken(flag.score),
                f"{prefix}threshold": flag and flag.limit,
            }
        if self.calibration:
            about["calibration"] = {
                "source": self.calibration.source,
                "samples": len(self.calibration.labels),
                "clusters": None if self.calibration.clusters is None else self.calibration.draws,
            }
        if coverage := self.coverage:
            names = self.task.names or self.task.numbered(len(coverage.by_class))
            about["coverage"] = {
                "promised": settings.coverage,
                "by": settings.by if isinstance(settings.by, str) else None,
                "groups": list(coverage.groups),
                "scale": coverage.scale.name if self.task.has_sigma else None,
                "classes": [
                    {"class": name, "calibration_samples": own.samples, "calibration": own.share}
                    for name, own in zip(names, coverage.by_class, strict=False)
                ],
            }
        if review := self.flags.get("review"):
            about["review"] = {
                "max_error": settings.max_error,
                "confidence": settings.confidence,
                "threshold": review.limit,
            }
        return about
