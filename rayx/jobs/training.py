"""`rayx train` and `rayx sites`: the jobs on one model, which need no Ray."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rayx.data import Split, Splits, read_data
from rayx.data.foreign import add_foreign
from rayx.data.schema import Reading
from rayx.data.split import SPLIT_NAMES
from rayx.data.thumbnails import thumbnails
from rayx.feedback import collect_notices, notice
from rayx.film import find_sites
from rayx.models.checkpoints import serialize_weights
from rayx.models.heads import NO_LAYER, EndToEnd, PostHocHead, Scorer, fit_post_hoc
from rayx.models.inference import default_device
from rayx.models.reference import (
    Reference,
    build_untrained,
    describe_inputs,
    fit,
    prepare,
    reading_for,
)
from rayx.runs import Record, RunWriter, check_out, layout
from rayx.runs.rashomon import reference_metrics
from rayx.settings import SiteListSettings, TrainSettings, takes
from rayx.summary import Summary


@takes(TrainSettings)
def train(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    val: Any = None,
    test: Any = None,
    ood: Any = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Train a classifier, and save it with its splits and outputs in the folder `out`.

    >>> rayx.train("mlp", "digits", "runs/mlp").test_accuracy

    `ood` names samples of another kind, against which `rayx.analyze` judges the scores of doubt.
    """
    settings = TrainSettings.parse(**options)
    check_out(out)
    with collect_notices() as notices:
        reference = prepare(
            model,
            read_data(data, val=val, test=test, reading=Reading(settings)),
            settings,
            retrain=True,
        )
        reference = with_foreign(reference, ood)
        reference = fit(reference, settings, progress=progress)
        network = reference.model.to(default_device())
        head = post_hoc_head(reference, reference.splits.train, settings)
    outputs = Scorer(network, head).logged(reference.splits.held_out, reference.preprocess)
    with RunWriter(out) as writer:
        description = write_reference(writer, reference, head, outputs, settings)
        writer.begin("train", {**description, "notices": notices})
        summary = Summary(
            **reference_metrics(Record(writer.root)),
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            notices=notices,
        )
        writer.finish(summary)
    weights = writer.root / layout.WEIGHTS if writer.root.filesystem else Path(out) / layout.WEIGHTS
    return Summary(summary, out=str(out), weights=str(weights))


@takes(SiteListSettings)
def sites(model: Any, data: Any, **options: Any) -> Summary:
    """List the places where FiLM would modulate a model. Its weights play no part."""
    settings = SiteListSettings.parse(**options)
    network, inputs = build_untrained(
        model, read_data(data, reading=reading_for(model, None, settings)), settings
    )
    found = find_sites(network, inputs, patterns=settings.sites, skips=settings.skips)
    return Summary(sites=[{"name": s.name, "kind": s.kind, "channels": s.channels} for s in found])


def with_foreign(reference: Reference, ood: Any) -> Reference:
    return replace(reference, splits=add_foreign(reference.splits, ood))


def post_hoc_head(
    reference: Reference, train: Split, settings: TrainSettings
) -> PostHocHead | None:
    if not settings.post_hoc or isinstance(reference.model, EndToEnd):
        return None
    head = fit_post_hoc(reference.model, train, reference.preprocess, settings.seed)
    if head is None:
        notice(f"No HCM head was fitted, so there will be no u: {NO_LAYER}.")
    return head


def write_reference(
    writer: RunWriter,
    reference: Reference,
    head: PostHocHead | None,
    outputs: dict[str, np.ndarray],
    settings: TrainSettings,
) -> dict[str, Any]:
    """Store the model, its outputs and the samples; return their entries for the manifest."""
    weights = serialize_weights(reference.model, reference.origin)
    writer.add_file(layout.WEIGHTS, weights)
    if head:
        writer.add_file(layout.head_file(None), head.to_bytes())
    for name, values in outputs.items():
        writer.add_array(f"{layout.REFERENCE}/{name}.npy", values[None])
    return {
        "settings": settings.model_dump(),
        "model": {
            "family": reference.architecture.family,
            "name": reference.architecture.name,
            "head": "hcm" if isinstance(reference.model, EndToEnd) else "softmax",
            **describe_inputs(reference.splits, reference.preprocess),
            "outputs": reference.outputs,
            "fingerprint": hashlib.sha256(weights).hexdigest(),
        },
        "data": write_data(
            writer,
            reference.splits,
            reference.classes,
            reference.class_weights,
            pictures=settings.samples,
        ),
    }


def write_data(
    writer: RunWriter,
    splits: Splits,
    classes: int,
    class_weights: np.ndarray | None,
    *,
    pictures: bool,
) -> dict[str, Any]:
    """Store the held-out samples' ids and labels; return the data's entry for the manifest."""
    for name in ("val", "test"):
        writer.add_samples(name, splits[name].ids, splits[name].labels, splits[name].rows)
    if pictures and (small := thumbnails(splits.test)) is not None:
        writer.add_array(layout.THUMBNAILS, small)
    names = splits.class_names or ()
    numbers = map(str, range(len(names), classes))
    return {
        "class_names": [*names, *numbers][:classes],
        "class_weights": class_weights,
        **(
            {"ood": {"samples": len(splits.ood), "fingerprint": splits.ood.fingerprint}}
            if splits.ood
            else {}
        ),
        "splits": {name: _described(splits, name) for name in SPLIT_NAMES},
    }


def _described(splits: Splits, name: str) -> dict[str, Any]:
    split = splits[name]
    kin = (splits[other] for other in SPLIT_NAMES if splits[other].source == split.source)
    rows = 1 + max(int(each.rows.max()) for each in kin)
    return {"samples": len(split), "fingerprint": split.fingerprint, "source_rows": rows}
