"""`rayx audit`: store the model's outputs, run the other commands inside its folder, and report."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rayx.commands.alternatives.job import alternatives
from rayx.commands.alternatives.protected import columns_of, groups_in, terms_of
from rayx.commands.alternatives.settings import AlternativesSettings
from rayx.commands.audit.report import write_page
from rayx.commands.audit.run import ALTERNATIVES, REPORT, STABILITY, AuditRun
from rayx.commands.audit.settings import AuditSettings
from rayx.commands.stability.job import stability
from rayx.commands.stability.procedures import checked_function
from rayx.commands.stability.settings import StabilitySettings
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.requirements import judged, requirements_in
from rayx.core.summary import Summary
from rayx.jobs.attempt import Attempt, where_from
from rayx.jobs.cases import raw_outputs, read_cases
from rayx.jobs.forecast import Forecast, held_out_metrics
from rayx.jobs.reference import load, trained
from rayx.jobs.writing import with_hcm_head, write_reference
from rayx.models.kinds import model_of
from rayx.models.kinds.scores import Scores
from rayx.models.model import TableModel
from rayx.models.own_outputs import own_arrays
from rayx.runs import Record, RunWriter
from rayx.runs.groups import Groups
from rayx.settings import Settings, takes
from rayx.tables.names import plain_name

_NO_MODEL = "It needs the model itself, and only its scores were given."


@takes(AuditSettings)
def audit(
    model: Any = None,
    data: Any = None,
    out: str | Path | None = None,
    *,
    scores: str | None = None,
    protected: Any = None,
    cases: Any = None,
    weights: Any = None,
    fit: Any = None,
    val: Any = None,
    test: Any = None,
    require: Any = None,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Measure a model's discrimination, calibration, stability, group rates and drift, search for
    a fairer one, and write report.html. What the model cannot support is left out with the reason.

    >>> found = rayx.audit(forest, loans, "runs/a", label="repaid", split_column="split")
    >>> rayx.audit(data="scored.csv", out="runs/b", scores="p", label="repaid", protected="sex")

    Args:
        model: Any fitted estimator or Pipeline, a trained `nn.Module`, or a name `--model` takes.
        data: A name, a path, a table, arrays, torch Datasets, or a function that returns them.
        out: A new run folder.
        scores: In place of `model`, the column with its probability of class 1. Every row is then
            test data.
        protected: The groups, as for `alternatives`.
        cases: Samples to answer for, as for `stability`.
        weights: A file of weights, the folder of `rayx.train`, or a state dict.
        fit: How to train the model again, as for `stability`.
        val, test: Held-out data, in place of those splits of `data`.
        require: Conditions on the summary, such as 'reference.auc>=0.8'. The report lists them.
        resume_if_exists: If `out` holds this run, continue it.
        check: Load and check everything, and stop.
        progress: Show progress bars.
    """
    requirements, fit = requirements_in(require), fit and checked_function(fit)
    if (model is None) == (scores is None) or data is None or out is None:
        raise InputError("Give --data, --out, and either --model or --scores COLUMN.")
    if scores is not None:
        if any(own is not None for own in (weights, fit, val, test, cases)):
            raise InputError("--scores takes no --weights, --fit, --val, --test or --cases.")
        if options.pop("split_column", None):
            notice("With --scores every row is test data, so --split-column plays no part.")
    settings = AuditSettings.parse(**options)
    of_stability, of_alternatives = (
        _own(settings, kind) for kind in (StabilitySettings, AlternativesSettings)
    )
    AlternativesSettings.parse(**of_alternatives)
    sources = {"weights": weights, "data": data, "val": val, "test": test}
    with Attempt(out, "audit", resume=resume_if_exists, tables=[REPORT]) as attempt:
        settings, earlier = attempt.continued(settings), attempt.earlier
        given = (
            Scores(scores) if scores is not None else model_of(model, settings.seed, settings.text)
        )
        architecture = copy.copy(given)
        if isinstance(architecture, TableModel):
            architecture.make_opaque()
        reference = load(architecture, sources, settings, attempt, withheld=columns_of(protected))
        splits, task = reference.splits, reference.predictor.task
        groups = None if protected is None else groups_in(protected, splits, task)
        if earlier and groups and not _same_groups(groups, AuditRun(out)):
            raise InputError(
                f"{out} was started with other --protected groups. Choose a new --out."
            )
        asked = None if cases is None else read_cases(cases, reference, None)
        rayx_trains, reference = (
            weights is None and not given.comes_trained,
            trained(reference, settings, earlier, progress),
        )
        if asked is not None:
            raw_outputs(reference.predictor, asked)  # It refuses cases that the model fails on.
        if not earlier:
            reference = with_hcm_head(reference, splits.train, settings)
        outputs = reference.predictor.logged(splits.held_out) | own_arrays(
            splits, task := reference.predictor.task
        )
        if check:
            forecast = Forecast({}, 0, task=task, reference=held_out_metrics(task, outputs, splits))
            return judged(forecast.summary(attempt.notices), requirements)

        def describe(writer: RunWriter) -> dict[str, Any]:
            about = write_reference(writer, reference, outputs, settings)
            named = {"protected": terms_of(protected), **groups.write(writer)} if groups else {}
            origin = where_from(**sources, cases=cases, fit=fit)
            return {**about, "groups": named, "sources": origin}

        attempt.begin(describe)
        grouped = AuditRun(out).groups is not None
        shared = sources | {
            "weights": out if rayx_trains else weights,
            "resume_if_exists": True,
            "progress": progress,
        }
        if given.encoder and splits.schema:  # A model that knows no names must not get the groups.
            known = set(map(plain_name, splits.schema["columns"]))
            table = {plain_name(name) for name in getattr(splits.test.table, "columns", ())}
            spare = [name for name in columns_of(protected) if plain_name(name) in table - known]
            of_stability["drop"] = [*(settings.drop or ()), *spare] or None

        def attempted(job: Callable[..., Summary], folder: str, **own: Any) -> str | None:
            """Why that command cannot answer, if it cannot. A run that is there must go on."""
            try:
                job(copy.copy(given), out=f"{out}/{folder}", **shared | own)
            except InputError as error:
                if Record.is_at(f"{out}/{folder}") or isinstance(error.__cause__, OSError):
                    raise
                return str(error)
            return None

        left_out: dict[str, str | None] = dict.fromkeys(
            ("stability", "alternative", "drift"), _NO_MODEL if scores is not None else None
        )
        if scores is None:
            if (
                Record.is_at(inner := f"{out}/{STABILITY}")
                and "fit" not in Record(inner).about.sources
            ):
                fit = None  # It was refused, and the chances were estimated.
            refused = attempted(stability, STABILITY, cases=cases, fit=fit, **of_stability)
            if (
                refused
                and settings.refits is None
                and not attempted(stability, STABILITY, cases=cases, **of_stability | {"refits": 0})
            ):
                notice(f"Stability is only estimated. {refused}")
            else:
                left_out["stability"] = refused
            if grouped and settings.alternative:
                left_out["alternative"] = attempted(
                    alternatives, ALTERNATIVES, protected=protected, **of_alternatives
                )
        else:
            left_out["drift"] = "With --scores there is no validation data to compare with."
        if not grouped:
            left_out["groups"] = left_out["alternative"] = "No groups were named with --protected."
        elif not settings.alternative:
            left_out["alternative"] = "It was not asked for."
        measures = AuditRun(out).measures({name: why for name, why in left_out.items() if why})
        summary = attempt.finish(judged(Summary(measures), requirements))
    return Summary(summary, report=write_page(AuditRun(out)))


def _own(settings: AuditSettings, kind: type[Settings]) -> dict[str, Any]:
    """Those of the audit's settings that were given and that another command takes."""
    given = settings.model_dump(include=set(kind.model_fields), exclude_defaults=True)
    return given | {"post_hoc": False}


def _same_groups(groups: Groups, run: AuditRun) -> bool:
    return np.array_equal(np.array(groups.names)[groups.of["test"]], np.asarray(run.groups))
