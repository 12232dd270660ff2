"""`export --single`: the one model that keeps the most of an ensemble's gain."""

from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from torch import nn

from rayx.core.errors import InputError, blaming
from rayx.data import Split, read_data
from rayx.data.schema import ReadContext
from rayx.deployment.inputs import validation_split
from rayx.deployment.run import Member, Run
from rayx.models.ensemble import Ensemble
from rayx.models.inference import default_device
from rayx.models.merging import distilled, greedy_soup
from rayx.models.predictor import Predictor
from rayx.settings import ExportSettings

_ENOUGH = 0.5
"""A soup that keeps this share of the gain on validation data makes a student needless."""


class Losses(TypedDict):
    best_member: float
    ensemble: float
    single: float
    kept: float | None
    """The share of the ensemble's gain over its best member, if it has one."""


class Merged(TypedDict):
    method: Literal["soup", "student", "best member"]
    members: int
    """In the ensemble."""
    trials: list[Any]
    """Those whose weights it started from. It has the architecture of the first."""
    val: Losses
    test: Losses | None


class Single(NamedTuple):
    model: nn.Module
    like: Member
    about: Merged


def held_splits(run: Run, data: Any, val: Any) -> dict[str, Split]:
    """From --data and --val, read as the run's models take them."""
    schema, task = run.record.about.model.schema_, run.task
    context = ReadContext(schema=schema, task=type(task)() if task.has_classes else task)
    splits = {} if data is None else dict(read_data(data, context=context).splits)
    splits |= {} if val is None else {"val": validation_split(val, task)}
    if "val" not in splits:
        raise InputError(
            "--single needs validation data, and to train a student also the train split. Give "
            "--data with the splits train, val and test, or --data and --val."
        )
    return splits


def single_model(
    run: Run, build: Any, splits: dict[str, Split], r: float, settings: ExportSettings
) -> Single:
    """Every choice is made on validation data."""
    if run.varies_reference:
        raise InputError(
            f"--single merges the trials of a search, and {run.where} is a run of "
            f"`{run.record.kind}`. Name one of its models with --member."
        )
    task, members = run.task, run.some(settings.member)
    models = [member.load(build).to(default_device()) for member in members]

    def loss(model: nn.Module, split: str = "val") -> float:
        own = splits[split]
        with blaming(f"A model cannot be run on the {split} data"):
            outputs = Predictor(model, run.preprocess, task).outputs(own.inputs)
        targets = task.targets(own.labels, split)
        return float(-task.log_likelihood(outputs, targets).mean())

    order = np.argsort(list(map(loss, models)), kind="stable")
    members, models = [members[at] for at in order], [models[at] for at in order]
    ensemble, (model, taken) = Ensemble(models, r, task).eval(), greedy_soup(models, loss)
    method: Any = "soup" if len(taken) > 1 else "best member"

    def losses(model: nn.Module, split: str) -> Losses:
        best, together, own = (loss(each, split) for each in (models[0], ensemble, model))
        kept = (best - own) / (best - together) if together < best and len(models) > 1 else None
        return Losses(best_member=best, ensemble=together, single=own, kept=kept)

    kept = losses(model, "val")["kept"]
    if kept is not None and kept < _ENOUGH and ("train" in splits or method != "soup"):
        if "train" not in splits:
            raise InputError(
                "These members' weights cannot be averaged, so --single trains a student. Give "
                "their training samples as --data, or as its train split."
            )
        teacher = Predictor(ensemble, run.preprocess, task)
        with blaming("The student cannot be trained"):
            inputs = splits["train"].inputs
            student = distilled(teacher, model, inputs, loss, settings.steps, settings.seed)
        model, method = student, method if student is model else "student"
    about = Merged(
        method=method,
        members=len(members),
        trials=[members[at].metrics.get("tune_trial", members[at].trial) for at in taken],
        val=losses(model, "val"),
        test=losses(model, "test") if "test" in splits else None,
    )
    return Single(model.cpu(), members[0], about)
