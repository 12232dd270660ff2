"""The labels of arrays that are not 0, 1, 2, …: text, or numbers that start at 1."""

from dataclasses import replace

import numpy as np

from rayx.analysis.tasks import Regression, task_named
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.data.schema import ARRAYS, ReadContext, Schema, class_numbers
from rayx.data.split import Data, Split


def numbered(data: Data[Split], context: ReadContext) -> Data[Split]:
    """With the classes numbered from 0, and a schema that says how. Other data is left as it is."""
    if data.schema or not (classes := _classes(data, context)):
        return data
    splits = {name: renumbered(split, classes) for name, split in data.splits.items()}
    fitting = len(data.class_names or ()) == len(classes)
    names = data.class_names if fitting and classes == from_one(len(classes)) else tuple(classes)
    return replace(data, splits=splits, class_names=names, schema=schema_of(classes))


def from_one(count: int) -> list[str]:
    return list(map(str, range(1, count + 1)))


def schema_of(classes: list[str]) -> Schema:
    return {"kind": ARRAYS, "classes": classes}


def renumbered(split: Split, classes: list[str]) -> Split:
    labels = class_numbers(split.labels.ravel().tolist(), classes, f"The {split.source} data")
    return replace(split, labels=labels)


def with_known_numbers(split: Split, context: ReadContext) -> Split:
    """New samples, with their labels numbered as the model's own were."""
    if not split.labelled or split.labels.size != len(split):
        return split
    if not context.labels:
        return replace(split, labels=np.zeros(len(split)))
    if (context.schema or {}).get("kind") == ARRAYS:
        return renumbered(split, (context.schema or {})["classes"])
    if split.labels.dtype.kind == "U":
        return renumbered(split, list(context.task.names if context.task else ()))
    return split


def _classes(data: Data[Split], context: ReadContext) -> list[str] | None:
    """What the labels are, in the order of the model's outputs."""
    if any(split.labels.size != len(split) for split in data.splits.values()):
        return None
    if (context.schema or {}).get("kind") == ARRAYS:
        return list((context.known(ARRAYS) or {})["classes"])
    labels = np.concatenate([split.labels.ravel() for split in data.splits.values()])
    values = np.unique(labels)
    given = context.settings.task and task_named(context.settings.task)
    kind, known = context.task or given, data.class_names or (context.task and context.task.names)
    if values.dtype.kind == "U":
        if kind and not kind.has_classes:
            raise InputError(
                f"The labels are text, such as {str(values[0])!r}. Save them as numbers."
            )
        return list(context.settings.classes or known or context.classes(values.tolist()))
    if (kind and not kind.has_classes) or values[0] != 1 or len(values) < 2 or (values % 1).any():
        return None
    if context.settings.classes:
        return list(context.settings.classes)
    # For a model that comes trained, it depends on how many outputs it has.
    count = len(known) if known else len(values) * (context.trains and not context.task)
    if values[-1] != count or (not kind and Regression.evidence(labels[:, None], trains=True)):
        return None
    notice(f"The labels run from 1 to {count}, and are taken as that many classes.")
    return from_one(count)
