"""`rayx predict`, `export` and `uncertainty`, which take any run or Tune folder."""

from pathlib import Path
from typing import Any

from rayx.commands.search.gathering import hand_back, opened
from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices
from rayx.core.summary import Summary
from rayx.data import read_data
from rayx.deployment.adding import add_scores
from rayx.deployment.exporting import is_program, write_models
from rayx.deployment.predicting import write_predictions
from rayx.runs import Record
from rayx.runs.targets import check_target
from rayx.settings import (
    AddingSettings,
    ExportSettings,
    PredictSettings,
    takes,
)
from rayx.tables.exports import TABLE_SUFFIXES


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
    out: str | Path,
    *,
    model: Any = None,
    calibration: Any = None,
    val: Any = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Write a row for each sample: the prediction, how far the members differ, and whether it is
    likely to be wrong or unfamiliar. With `coverage`, a set or an interval too.

    >>> rayx.predict("runs/a", "new.npz", "predictions.csv", coverage=0.9).flagged

    Args:
        run: A run folder with weights, or a Tune folder whose trials saved theirs.
        data: Anything that `--data` takes, with or without labels, or an .npy file. Of several
            splits, the test split is used. It is read in batches.
        out: A .csv or .parquet file.
        model: Your own model or search space, if the run used one. For your own trials, a function
            from a config to a model.
        calibration: Labelled samples for a guarantee. Default: the run's test split.
        val: Validation data, for your own trials. Their models must score on it about as they
            logged. If they logged no predictions, it also chooses among them.
        progress: Show a count of the samples.
    """
    settings = PredictSettings.parse(**options)
    check_target(out, TABLE_SUFFIXES)
    with collect_notices() as notices, opened(run, model, settings, val=val) as own:
        found = write_predictions(own, data, out, settings, model, calibration, val, progress)
    return Summary(found, notices=notices, out=str(out))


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
    """Write a member or an ensemble as .safetensors for your own class, or as a .pt2 program.

    A member of a scikit-learn, XGBoost, LightGBM or CatBoost model is written as a model of that
    library. Every export is loaded back, and refused unless it gives the member's outputs.

    >>> rayx.export("runs/a", "member.pt2", member=3)
    >>> torch.export.load("member.pt2").module()(images)
    >>> rayx.export("runs/a", "guarded.pt2", coverage=0.9)  # It returns flags and sets too.

    Args:
        run: A run folder with weights, or a Tune folder whose trials saved theirs.
        out: A .safetensors or .pt2 file. For an estimator .joblib, or its library's own format:
            .json or .ubj for XGBoost, .txt for LightGBM, and .cbm for CatBoost. For a text model, a
            new folder. An existing file is replaced only with `overwrite`, and an input never.
        model: Your own model or search space, if the run used one. For your own trials, a function
            from a config to a model.
        data: For your own trials: some samples, to show the shape of the inputs.
        calibration, val: As for `predict`.
    """
    settings = ExportSettings.parse(**options)
    if (settings.flags or settings.temperature != 1) and not is_program(out):
        raise InputError("Only a .pt2 program can carry flags, sets or a temperature.")
    check_target(out)
    with collect_notices() as notices, opened(run, model, settings, val=val) as own:
        found = write_models(own, out, settings, model, data, calibration, val)
    return Summary(found, out=str(out), notices=notices)
