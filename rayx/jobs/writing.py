"""Writing a model and its data into a run."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from rayx.core.feedback import notice
from rayx.core.task import Task
from rayx.data import Split, Splits
from rayx.data.hashes import write_hashes_and_clusters
from rayx.data.own_cells import own_cells
from rayx.data.profile import write_profile
from rayx.data.schema import Encoder
from rayx.data.split import SPLIT_NAMES
from rayx.data.thumbnails import thumbnails
from rayx.models.checkpoints import serialize_weights
from rayx.models.frozen import with_post_hoc
from rayx.models.heads import NO_LAYER, EndToEnd
from rayx.models.model import TableModel
from rayx.models.reference import Reference, describe_inputs
from rayx.runs import RunWriter, layout
from rayx.settings import TrainSettings

_IDENTIFYING = 1000


def with_hcm_head(reference: Reference, train: Split, settings: TrainSettings) -> Reference:
    """`reference` with a head fitted on `train`, if `settings` ask for one."""
    if not settings.post_hoc:
        return reference
    predictor = with_post_hoc(reference.predictor, train, settings.seed)
    if not predictor.has_hcm:
        notice(f"No HCM head was fitted, so there will be no u: {NO_LAYER}.")
    return replace(reference, predictor=predictor)


def write_reference(
    writer: RunWriter, reference: Reference, outputs: dict[str, np.ndarray], settings: TrainSettings
) -> dict[str, Any]:
    """Store the model, its outputs and the samples; return their entries for the manifest."""
    weights = serialize_weights(reference.model, reference.origin)
    writer.add_file(layout.WEIGHTS, weights)
    if file := reference.architecture.file:
        writer.add_file(layout.ESTIMATOR, file)
    if head := reference.predictor.head:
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
            **_identity(reference, weights),
        },
        **write_data(
            writer,
            reference.splits,
            reference.predictor.task,
            samples=settings.samples,
            encoder=reference.architecture.encoder,
        ),
    }


def _identity(reference: Reference, weights: bytes) -> dict[str, str]:
    """The SHA-256 of the tensors in that safetensors file. An estimator has other tensors in each
    command, or none, so its outputs on the first test samples stand for it.
    """
    tensors = memoryview(weights)[8 + int.from_bytes(weights[:8], "little") :]
    model, test, schema = reference.architecture, reference.splits.test, reference.splits.schema
    if not isinstance(model, TableModel) or (tensors and test.outputs is None):
        return {"weights_fingerprint": hashlib.sha256(tensors).hexdigest()}
    first = test.take(np.arange(min(len(test), _IDENTIFYING)))
    outputs = first.inputs if first.outputs is None else first.outputs
    if first.table is not None and schema:
        outputs = model.outputs(own_cells(first.cells, schema, model, "the data").cells)
    return {"outputs_fingerprint": hashlib.sha256(np.float32(outputs).tobytes()).hexdigest()}


def write_data(
    writer: RunWriter,
    splits: Splits,
    task: Task,
    *,
    samples: bool,
    pictures: bool = True,
    encoder: Encoder | None = None,
) -> dict[str, Any]:
    """Store the held-out samples' outcomes; return the manifest's `task` and `data`. Without
    `samples`, each is known only by its place in the data. Without `pictures`, no cells or
    thumbnails are kept. `encoder` is the model, if it takes a table's cells as they are.
    """
    for name in ("val", "test"):
        own = splits[name] if samples else replace(splits[name], names=None, index=None)
        writer.add_samples(name, own.ids, own.labels, own.rows, own.weights, own.index)
    pictures = pictures and samples
    writer.add_cells("test", splits.test.cells if pictures else None, splits.schema)
    write_hashes_and_clusters(writer, splits)
    every = {name: splits[name] for name in SPLIT_NAMES} | {"ood": splits.ood}
    write_profile(writer, every, splits.schema, encoder, private=not samples)
    if pictures and (small := thumbnails(splits.test)) is not None:
        writer.add_array(layout.THUMBNAILS, small)
    data = {
        "class_names": task.names,
        "class_weights": task.class_weights,
        "splits": {name: _described(splits, name) for name in SPLIT_NAMES},
    }
    if splits.ood:
        data["ood"] = {"samples": len(splits.ood), "fingerprint": splits.ood.fingerprint}
    return {"task": task.saved(), "data": data}


def _described(splits: Splits, name: str) -> dict[str, Any]:
    split = splits[name]
    kin = (splits[other] for other in SPLIT_NAMES if splits[other].source == split.source)
    rows = 1 + max(int(each.rows.max()) for each in kin)
    return {"samples": len(split), "fingerprint": split.fingerprint, "source_rows": rows}
