"""The inputs of a user's own trials, which record nothing of what their models take."""

from typing import Any

from rayx.analysis.tasks import Classification
from rayx.core.errors import InputError
from rayx.core.task import Task
from rayx.data import Inputs, Preprocess, Split, read_data
from rayx.data.schema import ReadContext
from rayx.data.sources import new_samples
from rayx.data.split import map_inputs
from rayx.deployment.run import Run


def validation_split(val: Any, task: Task) -> Split:
    """From --val. Trials number their classes, and the data may name them."""
    if isinstance(val, Split):
        return val
    splits = read_data(
        val, context=ReadContext(task=Classification() if task.has_classes else task)
    ).splits
    if "val" not in splits and len(splits) > 1:
        raise InputError("--val has several splits, and none is called val.")
    return splits.get("val") or next(iter(splits.values()))


def shape_by(run: Run, data: Any) -> None:
    """A user's own trials do not record what their models take, so some samples must show it."""
    if run.record.about.model.input_shape is None:
        note_inputs(run, next(new_samples(data, ReadContext(task=run.task, arity=1), 2)).inputs)


def note_inputs(run: Run, inputs: Inputs) -> None:
    if run.preprocess.mean or run.preprocess.std:
        run.preprocess.check(Split.of(inputs, None, "data"))
    example = Preprocess()(map_inputs(lambda part: part[:1], inputs))
    run.record.with_model(
        input_shape=map_inputs(lambda part: tuple(part.shape[1:]), example),
        input_type=map_inputs(lambda part: str(part.dtype).removeprefix("torch."), example),
    )
