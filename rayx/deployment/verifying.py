"""Whether the models rebuilt from a user's own trials score as those trials logged.

Their weights may load into a model that is not theirs, or be given inputs on another scale.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rayx.core.errors import InputError, blaming, plural
from rayx.core.feedback import notice
from rayx.core.summary import amount
from rayx.data import Split
from rayx.data.schema import ReadContext
from rayx.data.sources import new_samples
from rayx.deployment.inputs import validation_split
from rayx.deployment.run import Member, Run
from rayx.models.predictor import Predictor
from rayx.trials.comparison import Comparison, with_metrics, with_predictions
from rayx.trials.logged_scores import logged_scores

_FEWEST, _MOST = 10, 2048
"""Samples that a comparison needs, and that it takes of data which is not validation data."""
_CAUSES = (
    "Likely causes: the inputs are not scaled, normalised or ordered as in training; the classes "
    "are numbered otherwise; --model builds another network than the trainable did, such as one "
    "with another activation; or the weights are of another epoch than the log."
)


def verified(
    run: Run,
    build: Any,
    wanted: Sequence[int] | None,
    val: Any,
    other: Any,
    *,
    exporting: bool = False,
) -> list[dict[str, Any]] | None:
    """The `trial`, `metric`, `logged` and `recomputed` score of each `wanted` member, if any can be
    compared. It raises if two are far apart on `val`.

    Without `val`, the `other` data serves if it has labels. New samples may have drifted, so that
    gives only a notice, unless an export was given the very samples that the trials logged.
    """
    if not run.selects_trials or run.record.about.model.family:
        return None
    samples = _labelled(run, other) if val is None else validation_split(val, run.task)
    if samples is None or len(samples) < _FEWEST:
        notice(
            "The rebuilt models were not checked against the scores that their trials logged. "
            "Give labelled validation data with --val for that."
        )
        return None
    targets = run.task.targets(samples.labels, samples.source)
    found = [
        (member.metrics.get("tune_trial", member.trial), each)
        for member in run.some(wanted)
        for each in _compared(member, build, samples, targets)
    ]
    if not found:
        notice(
            "The trials logged no validation predictions, accuracy, error or loss, so the rebuilt "
            "models could not be checked against their log."
        )
    if far := [pair for pair in found if pair[1].far]:
        trial, each = far[0]
        said = (
            f"Trial {trial} logged {each.metric} {amount(each.logged)}, but the model rebuilt from "
            f"its weights has {amount(each.recomputed)} on {plural(len(samples), 'sample')}"
        )
        if val is not None or (exporting and _were_logged(run, targets)):
            raise InputError(
                f"{said} of held-out data. {_CAUSES} Or these samples are unlike those that the "
                "logged figure is of, as when either is of train data."
            )
        notice(f"{said} of the data given. {_CAUSES} Or these samples are of another kind.")
    keys = ("metric", "logged", "recomputed")
    on = "val" if val is not None else "data"
    return [
        {"trial": trial, **{key: getattr(each, key) for key in keys}, "on": on}
        for trial, each in found
    ] or None


def _labelled(run: Run, data: Any) -> Split | None:
    """Its first samples, unless they lack labels, or some classes as those of a sorted file do."""
    if data is None:
        return None
    arity = len(run.record.about.model.parts) if run.record.about.model.input_shape else 1
    first = next(new_samples(data, ReadContext(task=run.task, arity=arity), _MOST))
    if not first.labelled or np.isnan(first.labels).any():
        return None
    if run.task.has_classes and len(np.unique(first.labels)) < max(2, 0.8 * run.task.width):
        return None
    return first


def _were_logged(run: Run, targets: np.ndarray) -> bool:
    logged = (run.record.labels(s) for s in ("val", "test") if run.record.has_samples(s))
    return any(np.array_equal(labels[:_MOST], targets) for labels in logged)


def _compared(member: Member, build: Any, samples: Split, targets: np.ndarray) -> list[Comparison]:
    run, task = member.run, member.run.task
    predictor = Predictor(member.load(build), run.preprocess, task)
    with blaming("A trial's model cannot be run on the data"):
        outputs = predictor.outputs(samples.inputs)
    if task.has_classes and targets.max() >= outputs.shape[1]:
        raise InputError(
            f"The data has class {targets.max()}, and the trials' models have "
            f"{outputs.shape[1]} classes, counted from 0."
        )
    for split in ("val", "test") if run.summary.get("logged_predictions", True) else ():
        if logged := run.record.outputs(split).of([member.trial]):
            return with_predictions(task, outputs, targets, logged[0], run.record.labels(split))
    return with_metrics(task, outputs, targets, logged_scores(member.metrics))
