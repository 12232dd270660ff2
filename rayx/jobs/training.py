"""`rayx train` and `rayx sites`: the jobs on one model, which need no Ray."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rayx.data import Splits, read_data
from rayx.data.thumbnails import thumbnails
from rayx.feedback import collect_notices
from rayx.film import find_sites
from rayx.models.checkpoints import serialize_weights
from rayx.models.inference import default_device, log_probabilities
from rayx.models.reference import Reference, build_untrained, fit, input_shape, prepare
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
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Train a classifier, and save it with its splits and outputs in the folder `out`.

    >>> rayx.train("mlp", "digits", "runs/mlp").test_accuracy
    """
    settings = TrainSettings.parse(**options)
    check_out(out)
    with collect_notices() as notices:
        reference = prepare(model, read_data(data, val=val, test=test), settings, retrain=True)
        reference = fit(reference, settings, progress=progress)
    network = reference.model.to(default_device())
    outputs = {
        split: log_probabilities(network, reference.splits[split], reference.preprocess)
        for split in ("val", "test")
    }
    writer = RunWriter(out)
    description = write_reference(writer, reference, outputs, settings)
    writer.begin("train", {**description, "notices": notices})
    summary = Summary(
        **reference_metrics(Record(writer.path)),
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        notices=notices,
    )
    writer.finish(summary)
    return Summary(summary, out=str(out), weights=str(Path(out) / layout.WEIGHTS))


@takes(SiteListSettings)
def sites(model: Any, data: Any, **options: Any) -> Summary:
    """List the places where FiLM would modulate a model. Its weights play no part."""
    settings = SiteListSettings.parse(**options)
    network, inputs = build_untrained(model, read_data(data), settings)
    found = find_sites(network, inputs, patterns=settings.sites, skips=settings.skips)
    return Summary(sites=[{"name": s.name, "kind": s.kind, "channels": s.channels} for s in found])


def write_reference(
    writer: RunWriter, reference: Reference, outputs: dict[str, np.ndarray], settings: TrainSettings
) -> dict[str, Any]:
    """Store the model, its outputs and the samples; return their entries for the manifest."""
    weights = serialize_weights(reference.model, reference.origin)
    writer.add_file(layout.WEIGHTS, weights)
    for name, log_probs in outputs.items():
        writer.add_array(f"{layout.REFERENCE}/{name}_log_probs.npy", log_probs[None])
    return {
        "settings": settings.model_dump(),
        "model": {
            "family": reference.architecture.family,
            "name": reference.architecture.name,
            "input_shape": input_shape(reference.splits.train, reference.preprocess),
            "outputs": reference.outputs,
            "preprocess": asdict(reference.preprocess),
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
        writer.add_samples(name, splits[name].ids, splits[name].labels)
    if pictures and (small := thumbnails(splits.test)) is not None:
        writer.add_array(layout.THUMBNAILS, small)
    names = splits.class_names or ()
    numbers = map(str, range(len(names), classes))
    return {
        "class_names": [*names, *numbers][:classes],
        "class_weights": class_weights,
        "splits": {
            name: {"samples": len(splits[name]), "fingerprint": splits[name].fingerprint}
            for name in ("train", "val", "test")
        },
    }
