"""`rayx predict`, `export` and `uncertainty`, which take any run or Tune folder."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rayx.commands.search.gathering import hand_back, has_own_trials, opened, trials_in
from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices
from rayx.core.location import Location
from rayx.core.requirements import judged, requirements_in
from rayx.core.summary import Summary, strict_json
from rayx.data import read_data
from rayx.data.parquet import parquet_files
from rayx.deployment.adding import add_scores
from rayx.deployment.boosters import is_for_a_booster, write_booster
from rayx.deployment.exporting import is_program, write_models
from rayx.deployment.onnx_files import check_installed
from rayx.deployment.predicting import PART_ROWS, Mapper, part_by_part, write_predictions
from rayx.runs import Record
from rayx.runs.targets import check_target
from rayx.settings import (
    AddingSettings,
    ExportSettings,
    PredictSettings,
    takes,
)
from rayx.tables.exports import TABLE_SUFFIXES, TableWriter


@takes(AddingSettings)
def uncertainty(
    run: str | Path,
    data: Any,
    *,
    model: Any = None,
    ood: Any = None,
    val: Any = None,
    test: Any = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Fit the HCM heads that a run lacks, and log every score, also on out-of-distribution data.

    >>> rayx.uncertainty("runs/a", "fashion-mnist", ood="mnist")
    >>> rayx.analyze("runs/a").uncertainty

    Args:
        run: A run folder with weights, or a Tune folder whose trials saved theirs. Files are only
            added to it.
        data, val, test: What the run was given.
        model: Your own model, or search space, if the run used one.
        ood: Samples of another kind, labelled or not. They take the place of any earlier ones.
        progress: Show a progress bar.
    """
    settings = AddingSettings.parse(**options)
    with collect_notices() as notices:
        # Trials that logged no predictions are chosen by the data's own validation split.
        given = None if Record.is_at(run) else read_data(data, val=val, test=test)
        held = {
            name: given.splits[name] for name in ("val", "test") if given and name in given.splits
        }
        with opened(run, model, settings, held) as own:
            counts = add_scores(own, model, {"data": data, "val": val, "test": test}, ood, progress)
            if given:
                hand_back(own, run)
    return Summary(counts, out=str(run), notices=notices)


@takes(PredictSettings)
def predict(
    run: str | Path,
    data: Any,
    out: str | Path | None = None,
    *,
    model: Any = None,
    calibration: Any = None,
    val: Any = None,
    require: Any = None,
    progress: bool = False,
    **options: Any,
) -> Any:
    """Write a row for each sample: the prediction, how far the members differ, and whether it is
    likely to be wrong or unfamiliar. With `coverage`, a set or an interval too.

    >>> rayx.predict("runs/a", "new.npz", "predictions.csv", coverage=0.9).flagged
    >>> rayx.predict("runs/a", new_rows)["prediction"]

    Args:
        run: A run folder with weights, or a Tune folder whose trials saved theirs.
        data: Anything that `--data` takes, with or without labels, or an .npy file. Of several
            splits, the test split is used. It is read in batches. Parquet may also be a URI or
            a folder of files, and with `address` or `evaluators` is predicted on Ray Data.
        out: A .csv or .parquet file. Without it, the rows are returned as a pandas table, whose
            `attrs` hold the summary.
        model: Your own model or search space, if the run used one. For your own trials, a function
            from a config to a model.
        calibration: Labelled samples for a guarantee. Default: the run's test split.
        val: Validation data, for your own trials. Their models must score on it about as they
            logged. If they logged no predictions, it also chooses among them.
        require: Conditions on the summary, such as 'drift.drifted==false'.
        progress: Show a count of the samples.
    """
    settings, requirements = PredictSettings.parse(**options), requirements_in(require)
    check_target(out, TABLE_SUFFIXES)
    parts: list[pd.DataFrame] = []
    with (
        collect_notices() as notices,
        opened(run, model, settings, val=val) as own,
        nullcontext() if out is None else TableWriter(out) as writer,
    ):
        add = writer.add if writer else parts.append
        given = {"model": model, "calibration": calibration, "val": val, "progress": progress}
        found = write_predictions(
            own, data, add, settings, **given, mapper=_mapper(own.record, data, settings)
        )
    if out is not None:
        return judged(Summary(found, notices=notices, out=str(out)), requirements)
    table = pd.concat(parts, ignore_index=True)
    table.attrs = strict_json(judged(Summary(found, notices=notices), requirements))
    return table


def _mapper(record: Record, data: Any, settings: PredictSettings) -> Mapper | None:
    """None for one local file or other data that this process reads as it comes."""
    named = settings.address or settings.evaluators or settings.gpus_per_evaluator
    takes_a_table = (record.about.model.schema_ or {}).get("kind") == "table"
    if not (files := parquet_files(data) if takes_a_table else []):
        if named:
            raise InputError(
                "To predict on a cluster, the model must take a table, and --data must be a "
                "Parquet file or a folder of them."
            )
        return None
    if named or os.environ.get("RAY_ADDRESS"):
        from rayx.cluster.datasets import mapped

        return partial(mapped, size=PART_ROWS, settings=settings)
    return None if files == [Location.of(data)] and not files[0].filesystem else part_by_part


@takes(ExportSettings)
def export(
    run: str | Path,
    out: str | Path,
    *,
    model: Any = None,
    data: Any = None,
    calibration: Any = None,
    val: Any = None,
    **options: Any,
) -> Summary:
    """Write a member or an ensemble as .safetensors for your own class, or as a .pt2 or .onnx
    program.

    A member of a scikit-learn, XGBoost, LightGBM or CatBoost model is written as a model of that
    library. Every export is loaded back, and refused unless it gives the member's outputs.

    >>> rayx.export("runs/a", "member.pt2", member=3)
    >>> torch.export.load("member.pt2").module()(images)
    >>> rayx.export("runs/a", "guarded.pt2", coverage=0.9)  # It returns flags and sets too.
    >>> rayx.export("results/exp", "one.onnx", model=build, data=splits, single=True).single

    Args:
        run: A run folder with weights, or a Tune folder whose trials saved theirs.
        out: A .safetensors, .pt2 or .onnx file. For an estimator .joblib, or its library's own
            format: .json or .ubj for XGBoost, .txt for LightGBM, and .cbm for CatBoost. For a text
            model, a new folder. An existing file is replaced only with `overwrite`, and an input
            never.
        model: Your own model or search space, if the run used one. For your own trials, a function
            from a config to a model.
        data: For your own trials: some samples, to show the shape of the inputs. For `single`, the
            splits train, val and test.
        calibration, val: As for `predict`.
    """
    settings = ExportSettings.parse(**options)
    if (settings.flags or settings.temperature != 1) and not is_program(out):
        raise InputError("Only a .pt2 or .onnx program can carry flags, sets or a temperature.")
    check_target(out)
    if str(out).lower().endswith(".onnx"):
        check_installed()
    with collect_notices() as notices:
        if is_for_a_booster(out) and has_own_trials(run):
            found = write_booster(trials_in(run, settings), out, settings)
        else:
            chooses = data if settings.single and val is None else val
            with opened(run, model, settings, val=chooses) as own:
                found = write_models(own, out, settings, model, data, calibration, val)
    return Summary(found, out=str(out), notices=notices)
