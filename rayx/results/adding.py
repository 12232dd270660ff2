"""`rayx uncertainty`: HCM heads and out-of-distribution outputs for a finished run."""

from pathlib import Path
from typing import Any

import numpy as np

from rayx.data import Data, Split, read_data
from rayx.data.foreign import read_foreign
from rayx.data.schema import Reading
from rayx.errors import InputError
from rayx.feedback import collect_notices, progress_bar
from rayx.models.heads import NO_LAYER, fit_post_hoc
from rayx.results.run import open_run
from rayx.results.scoring import Panel
from rayx.runs import Record, RunWriter, layout
from rayx.summary import Summary

_MEMBERS_IN_A_SHARD = 32


def uncertainty(
    run: str | Path,
    data: Any,
    *,
    model: Any = None,
    ood: Any = None,
    val: Any = None,
    test: Any = None,
    progress: bool = False,
) -> Summary:
    """Fit the HCM heads that a run lacks, and log u and energy, also on out-of-distribution data.

    >>> rayx.uncertainty("runs/a", "fashion-mnist", ood="mnist")
    >>> rayx.analyze("runs/a").uncertainty

    Args:
        run: The folder of `train`, `rashomon` or `nes`. Files are added to it, and none is changed.
        data, val, test: What the run was given.
        model: Your own model, or search space, if the run used one.
        ood: Samples of another kind, labelled or not. They take the place of any earlier ones.
        progress: Show a progress bar.
    """
    opened = open_run(run)
    record = opened.record
    if record.kind not in ("train", "rashomon", "nes"):
        raise InputError(
            f"A run of `{record.kind}` keeps no weights to fit a head on. The built-in trainable "
            "logs u as it goes; your own can, with rayx.log_predictions(…, hcm=…)."
        )
    if record.summary is None:
        raise InputError(f"{run} has not finished.")
    kept = set(record.stack("test_log_probs").ids)
    members = [member for member in opened.members if member.trial is None or member.trial in kept]
    members = [opened.reference, *members] if record.kind == "rashomon" else members
    with collect_notices() as notices:
        splits = _splits_of(
            record,
            read_data(
                data,
                val=val,
                test=test,
                reading=Reading(schema=opened.manifest["model"].get("schema")),
            ),
        )
        foreign = (
            None
            if ood is None
            else read_foreign(ood, splits["test"], opened.manifest["model"].get("schema"))
        )
        panel = Panel(opened, model, members)
        bare = [at for at, scorer in enumerate(panel.scorers) if not scorer.has_hcm]
        fitted: dict[int | None, Any] = {}
        for at in bare:
            if (owner := panel.head_owner(panel.owners[at])) not in fitted:
                fitted[owner] = fit_post_hoc(
                    panel.scorers[at].model, splits["train"], opened.preprocess
                )
        heads = {at: fitted[panel.head_owner(panel.owners[at])] for at in bare}
        if None in heads.values() and foreign is None:
            raise InputError(f"No HCM head can be fitted: {NO_LAYER}.")
        with RunWriter.reopen(run) as writer:
            for at, head in heads.items():
                if head:
                    panel.give_head(at, head)
                    writer.add_file(
                        layout.head_file(panel.head_owner(panel.owners[at])), head.to_bytes()
                    )
            inputs = {name: splits[name].inputs for name in ("val", "test")}
            _log(
                writer,
                panel,
                inputs | ({"ood": foreign.inputs} if foreign else {}),
                foreign,
                progress,
            )
    return Summary(
        out=str(run),
        members=len(members),
        heads=len(fitted),
        ood_samples=len(foreign or ()),
        notices=notices,
    )


def _log(
    writer: RunWriter, panel: Panel, inputs: dict[str, Any], foreign: Split | None, progress: bool
) -> None:
    arrays: dict[str, dict[int, np.ndarray]] = {}
    with progress_bar("Scoring", len(panel.members), show=progress) as advance:
        for done, (member, outputs) in enumerate(
            zip(panel.members, panel.outputs(inputs), strict=True), 1
        ):
            for name in outputs.keys() - {"val_log_probs", "test_log_probs"}:
                trial = layout.REFERENCE_TRIAL if member.trial is None else member.trial
                arrays.setdefault(name, {})[trial] = outputs[name]
            if done % _MEMBERS_IN_A_SHARD == 0 or done == len(panel.members):
                writer.add_shard([], arrays, ood=foreign.fingerprint if foreign else None)
                arrays = {}
            advance(1, "models")


def _splits_of(record: Record, data: Data) -> dict[str, Split]:
    """The run's held-out samples, found by their ids, and as train whatever else comes first."""
    splits, rest = {}, dict(data.splits)
    for name in ("val", "test"):
        samples = record.samples(name)
        fingerprint = record.manifest["data"]["splits"][name]["fingerprint"]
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
