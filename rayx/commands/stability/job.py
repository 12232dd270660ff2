"""`rayx stability`: train the model again and again, and see which decisions change."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rayx.commands.stability import procedures
from rayx.commands.stability.procedures import Procedure
from rayx.commands.stability.results import Stability
from rayx.commands.stability.schedule import Schedule
from rayx.commands.stability.settings import USUAL_REFITS, StabilitySettings
from rayx.core.errors import InputError
from rayx.core.summary import Summary
from rayx.data import Split
from rayx.data.libraries import cells_of
from rayx.data.thumbnails import thumbnails
from rayx.jobs.attempt import Attempt, where_from
from rayx.jobs.cases import case_table, raw_outputs, read_cases, with_cells
from rayx.jobs.forecast import Forecast, held_out_metrics
from rayx.jobs.linearised import Linearised
from rayx.jobs.reference import load, trained
from rayx.jobs.runner import Usage
from rayx.jobs.spreading import spread_passes
from rayx.jobs.writing import with_hcm_head, write_reference
from rayx.models.architecture import Architecture
from rayx.models.kinds import model_of
from rayx.models.model import TableModel
from rayx.models.own_outputs import own_arrays
from rayx.models.reference import Reference
from rayx.runs import Record, RunWriter, layout
from rayx.runs.cases import CaseList, case_lists
from rayx.runs.grouping import RowGroups
from rayx.runs.usage import search_seconds
from rayx.settings import TrainSettings, takes
from rayx.tables.exports import csv_bytes
from rayx.tables.groups import as_groups, is_a_name
from rayx.tables.names import find_column


@takes(StabilitySettings)
def stability(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    weights: Any = None,
    cases: Any = None,
    fit: Any = None,
    by: Any = None,
    val: Any = None,
    test: Any = None,
    resume_if_exists: bool = False,
    check: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Give each case the chance that retraining would change its decision.

    >>> found = rayx.stability(pipeline, loans, "runs/s", label="repaid", split_column="split")
    >>> found.churn, found.unstable, rayx.open_run("runs/s").cases["chance"]

    Args:
        model: A fitted estimator or Pipeline, a trained `nn.Module`, or any name `--model` takes.
        data: A name, a path, a table, arrays, torch Datasets, or a function that returns them. Its
            train split is what the model was fitted on.
        out: A new run folder. Its cases.csv has a row for each case.
        weights: A file of weights, the folder of `rayx.train`, or a state dict.
        cases: Samples like those of `data`, labelled or not; for a table also a dict or a pandas
            row. Default: the test split.
        fit: A function `fit(x, y, seed)` that returns a model trained as yours was. An estimator
            gets what it takes itself, and a torch module gets tensors.
        by: The cases' groups: a column, FILE:COLUMN, or a value for each row.
        val, test: Held-out data, in place of those splits of `data`.
        resume_if_exists: If `out` holds this run, continue it, perhaps to more `refits`.
        check: Load everything, time one refit, and stop.
        progress: Show progress bars.
    """
    settings = StabilitySettings.parse(**options)
    sources = {"weights": weights, "data": data, "val": val, "test": test}
    function = None if fit is None else procedures.checked_function(fit)
    with Attempt(out, "stability", resume=resume_if_exists, tables=[layout.CASES]) as attempt:
        settings, earlier = attempt.continued(settings), attempt.earlier
        architecture = model_of(model, settings.seed, settings.text)
        recipe = _recipe(architecture, weights, settings, earlier)
        obstacle = None if function or recipe else _obstacle(architecture, settings)
        settings = _with_count(settings, obstacle, earlier, fit)
        if settings.refits and isinstance(architecture, TableModel):
            architecture.make_opaque()
        withheld = [by] if architecture.encoder and is_a_name(by) else []
        reference = load(architecture, sources, settings, attempt, withheld=withheld)
        asked = read_cases(cases, reference, None)
        with spread_passes(settings, attempt, check=check):
            reference = trained(reference, settings, earlier, progress)
        listed = _listed(asked, cases, data, by, reference, settings)
        _check_same_cases(listed, earlier)
        lists = [(asked, listed)]
        if cases is not None:
            others = _listed(reference.splits.test, None, data, None, reference, settings)
            lists.append((reference.splits.test, replace(others, number=2)))
        raised = {"refits": settings.refits} if _is_raised(settings, earlier) else {}
        if not check and (finished := attempt.finished(raised)):
            return finished
        if not earlier:
            reference = with_hcm_head(reference, reference.splits.train, settings)
        outputs = reference.predictor.logged(reference.splits.held_out)
        outputs |= own_arrays(reference.splits, reference.predictor.task)
        search: dict[str, Any] = {"recipe": recipe, "obstacle": obstacle}

        def begin(pool: dict[str, Any] | None) -> RunWriter:
            def describe(writer: RunWriter) -> dict[str, Any]:
                for own, each in lists:
                    pictures = thumbnails(own) if settings.samples else None
                    cells = own.cells if settings.samples else None
                    each.write(writer, pictures, cells, reference.splits.schema)
                about = write_reference(writer, reference, outputs, settings)
                origin = where_from(**sources, cases=cases, fit=fit)
                return {**about, "search": search, "sources": origin}

            return attempt.begin(describe, pool, raised)

        task, usage = reference.predictor.task, Usage(evaluators=0, utilisation=None)
        forecast = Forecast(
            {"refits": 0}, 0, task=task, reference=held_out_metrics(task, outputs, reference.splits)
        )
        if not settings.refits:
            if check:
                return forecast.summary(attempt.notices)
            with spread_passes(settings, attempt, check=check):
                estimator = Linearised(reference, settings.seed)
                for own, each in lists:
                    each.table["chance"], sigma = estimator.estimate(own)
                    each.table["spread"] = sigma.max(1)
            search["caveat"] = f"This is an estimate from the one model. {estimator.caveat}"
            writer = begin(None)
        else:
            held_out = {"val": reference.splits.val, "test": reference.splits.test}
            held_out |= {} if cases is None else {"cases": asked}
            with spread_passes(settings, attempt, check=check):
                procedure = _procedure(reference, held_out, function, recipe, settings)
            search["caveat"] = procedure.caveat
            work = Schedule(procedure, settings, earlier, outputs[f"val_{task.array}"])
            if check:
                return work.forecast(forecast).summary(attempt.notices)
            writer, usage = work.run(begin, progress)
        found = Stability(Record(writer.root))
        writer.add_file(layout.CASES, csv_bytes(found.written, header=True))
        measures = found.measures()
        if settings.samples:
            measures["answers"] = with_cells(measures["answers"], asked, reference)
        return attempt.finish(measures, **usage, search_seconds=search_seconds(found.record.trials))


def _recipe(
    model: Architecture, weights: Any, settings: StabilitySettings, earlier: Record | None
) -> dict[str, Any] | None:
    """The settings with which rayx trains the model, or has trained it."""
    if earlier:
        return earlier.about.search["recipe"]
    if weights is None and not model.comes_trained:
        return settings.model_dump(include=set(TrainSettings.model_fields) - {"device"})
    return None if model.encoder else procedures.recipe_beside(weights)


def _obstacle(model: Architecture, settings: StabilitySettings) -> str | None:
    """Why the model cannot be cloned and refitted."""
    if isinstance(model, TableModel):
        return model.refit_obstacle(weighted=bool(settings.sample_weight))
    return "it does not hold the settings with which it was trained"


def _with_count(
    settings: StabilitySettings, obstacle: str | None, earlier: Record | None, fit: Any
) -> StabilitySettings:
    """With the number of refits. That of a run which goes on never shrinks."""
    count, before = settings.refits, earlier.about.settings["refits"] if earlier else None
    if earlier and bool(fit) != ("fit" in earlier.about.sources):
        raise InputError(
            f"The run was started {'without' if fit else 'with'} --fit. Give the same."
        )
    if count and before == 0:
        raise InputError("This run estimated from the one model. For refits, choose a new --out.")
    if count and obstacle:
        raise InputError(
            f"The model cannot be refitted, because {obstacle}. Give --fit file.py:function, which "
            "takes (x, y, seed) and returns a trained model, or --refits 0 for an estimate."
        )
    if count is None:
        count = before if earlier else 0 if obstacle else USUAL_REFITS
    return settings.model_copy(update={"refits": max(count or 0, before or 0)})


def _is_raised(settings: StabilitySettings, earlier: Record | None) -> bool:
    return bool(earlier and settings.refits != earlier.about.settings["refits"])


def _listed(
    asked: Split, cases: Any, data: Any, by: Any, reference: Reference, settings: StabilitySettings
) -> CaseList:
    named = asked if settings.samples else replace(asked, names=None)
    table = case_table(asked, named.ids, where_from(cases=cases).get("cases"))
    if by is not None:
        given = asked.table if asked.table is not None and is_a_name(by) else None
        if given is not None:
            table["group"] = as_groups(asked.cells[find_column(by, list(given.columns))], "--by")
        else:
            source = cells_of(data if cases is None else cases)
            table["group"] = RowGroups(source, by, "--by", reference.splits.schema).of(asked)
    predictor = reference.predictor
    return CaseList(1, table, predictor.task.outputs(raw_outputs(predictor, asked)))


def _check_same_cases(listed: CaseList, earlier: Record | None) -> None:
    before = case_lists(earlier)[0].outputs if earlier else listed.outputs
    if before.shape != listed.outputs.shape or not np.allclose(before, listed.outputs, atol=1e-3):
        raise InputError(
            "These are not the cases that the run was started with. For others, use `rayx predict` "
            "on it, or choose a new --out."
        )


def _procedure(
    reference: Reference,
    held_out: dict[str, Split],
    function: Any,
    recipe: dict[str, Any] | None,
    settings: StabilitySettings,
) -> Procedure:
    if isinstance(reference.architecture, TableModel):
        return procedures.OnCells(reference, held_out, function, settings.threshold is None)
    if function or not recipe:
        return procedures.OnTensors(reference, held_out, function)
    return procedures.by_recipe(reference, held_out, TrainSettings.parse(**recipe))
