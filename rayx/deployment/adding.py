"""Adding HCM heads and out-of-distribution outputs to a finished run."""

from dataclasses import replace
from typing import Any

import numpy as np

from rayx.core.errors import InputError
from rayx.core.feedback import progress_bar
from rayx.data import Data, Split, read_data
from rayx.data.ood import read_ood
from rayx.data.profile import write_profile
from rayx.data.schema import ReadContext
from rayx.deployment.inputs import note_inputs
from rayx.deployment.run import Run
from rayx.deployment.scoring import Models
from rayx.jobs.loading import check_outputs
from rayx.models.frozen import with_post_hoc
from rayx.models.heads import NO_LAYER, EndToEnd, PostHocHead
from rayx.models.predictor import Predictor
from rayx.runs import Record, RunWriter, layout

_MEMBERS_IN_A_SHARD = 32


def add_scores(
    run: Run, build: Any, sources: dict[str, Any], ood: Any, progress: bool
) -> dict[str, int]:
    """Fit the heads that the run lacks, and store its scores. Returns how many of each."""
    record, schema = run.record, run.record.about.model.schema_
    if not record.has_finished:
        raise InputError(f"{record.root} has not finished.")
    kept = {None, *record.outputs("test").ids, *record.weighted}
    members = [member for member in run.members if member.trial in kept]
    members = [run.reference, *members] if run.varies_reference else members
    models, heads = Models(run, build, members), dict[int | None, Any]()
    context = ReadContext(schema=schema, task=record.task, encoder=models.encoder)
    splits = _splits_of(record, read_data(**sources, context=context))
    if record.about.model.input_shape is None:
        note_inputs(run, splits["val"].inputs)
    if ood is not None:
        splits["ood"] = read_ood(ood, splits["val"], schema, models.encoder)
    check_outputs(models.predictors[0], splits["val"], members[0].outputs("val"), record)
    for at, (predictor, trial) in enumerate(
        zip(models.predictors, models.head_trials, strict=True)
    ):
        if not (predictor.familiarity or isinstance(predictor.model, EndToEnd)):
            heads[trial] = heads.get(trial) or _completed_head(predictor, splits["train"])
            models.predictors[at] = replace(predictor, head=heads[trial])
    if None in heads.values() and ood is None and not record.about.model.takes_table:
        raise InputError(f"No HCM head can be fitted: {NO_LAYER}.")
    with RunWriter.reopen(record.root) as writer:
        for trial in filter(heads.get, heads):
            taken = (record.root / layout.head_file(trial)).is_file()
            name = layout.later_head_file(trial) if taken else layout.head_file(trial)
            writer.add_file(name, heads[trial].to_bytes())
        write_profile(writer, splits, schema, models.encoder, private=not record.shows_samples)
        _log(writer, models, splits, progress)
    fitted = sum(head is not None for head in heads.values())
    return {"members": len(members), "heads": fitted, "ood_samples": len(splits.get("ood", ()))}


def _completed_head(predictor: Predictor, train: Split) -> PostHocHead | None:
    """A head from before there were scores of familiarity keeps its u."""
    fitted = with_post_hoc(replace(predictor, head=None), train).head
    if predictor.head and fitted:
        predictor.head.familiarity = fitted.familiarity
    return predictor.head or fitted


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
    if not record.about.data.splits:
        return _splits_as_logged(record, data)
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


def _splits_as_logged(record: Record, data: Data) -> dict[str, Split]:
    """For a user's own trials, whose samples are known by their labels alone."""
    names = [name for name in ("val", "test") if record.has_samples(name) or name == "val"]
    for name in names:
        given = data.splits.get(name)
        if not (
            given and record.has_samples(name) and np.array_equal(given.labels, record.labels(name))
        ):
            raise InputError(
                f"The data has no {name} split with the labels that the trials logged. Give those "
                f"samples, in the same order, with --{name}."
            )
    return {name: data.splits[name] for name in names} | {
        "train": data.splits.get("train", data.splits["val"])
    }
