"""`rayx uncertainty`: HCM heads and out-of-distribution outputs for a finished run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rayx.core.errors import InputError
from rayx.core.feedback import collect_notices, progress_bar
from rayx.core.summary import Summary
from rayx.data import Data, Split, read_data
from rayx.data.ood import read_ood
from rayx.data.schema import Reading
from rayx.models.frozen import with_post_hoc
from rayx.models.heads import NO_LAYER
from rayx.results.loading import check_outputs
from rayx.results.run import open_run
from rayx.results.scoring import Models
from rayx.runs import Record, RunWriter, layout
from rayx.settings import DeviceSettings, takes

_MEMBERS_IN_A_SHARD = 32


@takes(DeviceSettings)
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
    """Fit the HCM heads that a run lacks, and log u and energy, also on out-of-distribution data.

    >>> rayx.uncertainty("runs/a", "fashion-mnist", ood="mnist")
    >>> rayx.analyze("runs/a").uncertainty

    Args:
        run: The folder of `train`, `rashomon`, `contest` or `nes`. Files are only added to it.
        data, val, test: What the run was given.
        model: Your own model, or search space, if the run used one.
        ood: Samples of another kind, labelled or not. They take the place of any earlier ones.
        progress: Show a progress bar.
    """
    DeviceSettings.parse(**options)
    opened = open_run(run)
    record = opened.record
    if not (record.kind in ("train", "nes") or record.search):
        raise InputError(
            f"A run of `{record.kind}` keeps no weights to fit a head on. The built-in trainable "
            "logs u as it goes; your own can, with rayx.log_predictions(…, hcm=…)."
        )
    if record.summary is None:
        raise InputError(f"{run} has not finished.")
    kept, schema = {None, *record.outputs("test").ids}, record.about.model.schema_
    members = [member for member in opened.members if member.trial in kept]
    members = [opened.reference, *members] if record.search else members
    with collect_notices() as notices:
        models, heads = Models(opened, model, members), dict[int | None, Any]()
        reading = Reading(schema=schema, task=record.task, encoder=models.encoder)
        splits = _splits_of(record, read_data(data, val=val, test=test, reading=reading))
        if ood is not None:
            splits["ood"] = read_ood(ood, splits["test"], schema, models.encoder)
        check_outputs(models.predictors[0], splits["val"], members[0].outputs("val"), record)
        for at, (predictor, trial) in enumerate(
            zip(models.predictors, models.head_trials, strict=True)
        ):
            if not predictor.has_hcm:
                heads[trial] = heads.get(trial) or with_post_hoc(predictor, splits["train"]).head
                models.predictors[at] = replace(predictor, head=heads[trial])
        if None in heads.values() and ood is None:
            raise InputError(f"No HCM head can be fitted: {NO_LAYER}.")
        with RunWriter.reopen(run) as writer:
            for trial in filter(heads.get, heads):
                writer.add_file(layout.head_file(trial), heads[trial].to_bytes())
            _log(writer, models, splits, progress)
    counts = {
        "members": len(members),
        "heads": len(heads),
        "ood_samples": len(splits.get("ood", ())),
    }
    return Summary(counts, out=str(run), notices=notices)


def _log(writer: RunWriter, models: Models, splits: dict[str, Split], progress: bool) -> None:
    arrays: dict[str, dict[int, np.ndarray]] = {}
    inputs = {name: split.inputs for name, split in splits.items() if name != "train"}
    stored = {f"{split}_{models.run.task.array}" for split in ("val", "test")}
    with progress_bar("Scoring", len(models.members), show=progress) as advance:
        for done, (member, outputs) in enumerate(
            zip(models.members, models.outputs(inputs), strict=True), 1
        ):
            for name in outputs.keys() - stored:
                trial = layout.REFERENCE_TRIAL if member.trial is None else member.trial
                arrays.setdefault(name, {})[trial] = outputs[name]
            if done % _MEMBERS_IN_A_SHARD == 0 or done == len(models.members):
                writer.add_shard(
                    [], arrays, ood=splits["ood"].fingerprint if "ood" in splits else None
                )
                arrays = {}
            advance(1, "models")


def _splits_of(record: Record, data: Data) -> dict[str, Split]:
    """The run's held-out samples, found by their ids, and as train whatever else comes first."""
    splits, rest = {}, dict(data.splits)
    for name in ("val", "test"):
        samples = record.samples(name)
        fingerprint = record.about.data.splits[name].fingerprint
        for source, whole in rest.items():
            held = (
                np.isin(whole.rows, samples["row"])
                if "row" in samples
                else np.isin(whole.ids, samples["id"])
            )
            if whole.take(held).fingerprint == fingerprint:
                splits[name], rest[source] = whole.take(held), whole.take(~held)
                break
        else:
            raise InputError(
                f"The run's {name} samples are not in this data. Give the --data, --val and "
                "--test that it was given."
            )
    left = [rest[name] for name in ("train", "test", "val") if len(rest.get(name, ()))]
    return {**splits, "train": left[0] if left else splits["val"]}
