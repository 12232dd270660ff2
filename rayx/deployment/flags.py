"""Which score flags likely errors, which flags unfamiliar inputs, and from what limit on."""

import math
from dataclasses import dataclass
from typing import Any

from rayx.analysis.quality import auroc
from rayx.analysis.uncertainty import MARGIN, flag_threshold
from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.core.outcomes import Outcomes
from rayx.core.task import Task
from rayx.deployment.deployment import Deployment
from rayx.settings import RuleSettings
from rayx.trials.scores import COLUMNS, HCM, best_for_errors, best_for_unfamiliar

_RECOMPUTED = 1e-5
"""A score that ties with its limit, as a constant σ does, may exceed it by this share later on."""


def spoken(score: str) -> str:
    return "u" if score == HCM else score


@dataclass(frozen=True)
class Flag:
    score: str
    limit: float

    def of(self, scores: dict[str, Any]) -> Any:
        """From arrays or tensors."""
        if self.score not in scores:
            raise InputError(
                f"The models give no {self.score} on these samples. Use another score."
            )
        return scores[self.score] > self.limit * (1 + math.copysign(_RECOMPUTED, self.limit))


def choose_flags(deployment: Deployment, settings: RuleSettings) -> dict[str, Flag]:
    """`flag` for likely errors and `unfamiliar`, by validation data. Without that, neither. A table
    whose run knows nothing of its columns gets no `unfamiliar`.
    """
    val, task, record = deployment.val, deployment.task, deployment.record
    if val is None:
        if settings.score or settings.unfamiliar_score or settings.tolerance is not None:
            raise InputError("A score needs validation data to set its limit. Give --val.")
        return {}
    has_hcm = all(predictor.has_hcm for predictor in deployment.models.predictors)
    names = [name for name in val.scores if name != HCM or has_hcm]
    truth = record.outcomes("val")
    ordinary = {name: Outcomes(val.scores[name], None, truth.clusters) for name in names}
    ordinary |= {COLUMNS: deployment.ordinary_rows} if deployment.ordinary_rows else {}
    for_errors = _named(settings.score, names, task)
    for_unfamiliar = _named(settings.unfamiliar_score, list(ordinary), task)
    if settings.tolerance is not None:
        if for_errors not in (None, HCM):
            raise InputError("--tolerance is a limit on u. Leave it out, or give --score u.")
        for_errors = _named("u", names, task)
    for_errors = for_errors or best_for_errors(task, val, truth, names) or task.plain_score
    for_unfamiliar = for_unfamiliar or best_for_unfamiliar(
        task, val, deployment.stored("ood"), names, record
    )

    def flag(score: str, tolerance: float | None) -> Flag:
        own = ordinary[score]
        return Flag(score, flag_threshold(own.labels, tolerance, settings.quantile, own.clusters))

    flags = {"flag": flag(for_errors, settings.tolerance)}
    if for_unfamiliar is None:
        notice(
            "The run holds nothing of what its table's columns were like, so no row is judged as "
            "unfamiliar. `rayx uncertainty RUN --data TABLE` adds that."
        )
        return flags
    return flags | {"unfamiliar": flag(for_unfamiliar, None)}


def beside_margin(deployment: Deployment, flag: Flag | None) -> dict[str, float]:
    """The AUROC for errors on validation data of the flag's score, and of the margin."""
    val = deployment.val
    if not (flag and val and MARGIN in val.scores):
        return {}
    wrong = deployment.task.changed(val.predicted, deployment.record.labels("val"))
    names = (flag.score, MARGIN) if wrong.any() else ()
    return {spoken(name): auroc(val.scores[name], wrong) for name in names}


def _named(given: str | None, names: list[str], task: Task) -> str | None:
    if given is None:
        return None
    name = given.strip().lower().replace("_", "-")
    name = HCM if name == "u" else name
    if name == HCM and name not in names:
        raise InputError(
            "--tolerance and --score u need u, and this run has no HCM head. Add one with "
            "`rayx uncertainty`."
        )
    if name not in names:
        raise InputError(
            f"For this run of {task.name}, a score is one of {listing(map(spoken, names), 12)}; "
            f"not {given}. `rayx uncertainty` adds those from features to an older run."
        )
    return name
