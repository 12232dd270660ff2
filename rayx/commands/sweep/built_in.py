"""A sweep on rayx's own trainable: checking its settings, and recording its model and data."""

from typing import Any

import numpy as np

from rayx.commands.sweep.ranges import Choice, Ranges, config_at
from rayx.commands.sweep.spec import Spec
from rayx.core.errors import InputError, nearest
from rayx.core.summary import strict_json
from rayx.jobs.attempt import Attempt
from rayx.runs import RunWriter
from rayx.runs.upgrade import predated


def check_same_task(attempt: Attempt, task: Any) -> None:
    if attempt.earlier is None:
        return
    before = dict(attempt.earlier.manifest)
    if task and "train" in before:
        task.settings = task.settings.model_copy(update=predated(before["train"], task.settings))
        before["train"] = strict_json(
            task.settings.parse(**before["train"]).model_dump(exclude_unset=True)
        )
    now = strict_json(_about(task))
    for key in ("model", "train"):
        own, earlier = now.get(key, {}), before.get(key, {})
        if bool(own) != bool(earlier) or any(
            own.get(name) != value for name, value in earlier.items()
        ):
            raise InputError(
                f"The sweep was started with another `{key}`. Give the same, or choose a new --out."
            )
    if task:
        from rayx.models.probe import check_probe

        attempt.check_data(task.reference.splits)
        if probe := attempt.earlier.about.probe:
            check_probe(task.made_up()[0], probe, str(attempt.earlier.root))


def _about(task: Any) -> dict[str, Any]:
    if task is None:
        return {}
    from rayx.models.reference import describe_inputs

    reference, architecture = task.reference, task.reference.architecture
    return {
        "model": {
            "family": architecture.family,
            "name": architecture.name,
            "outputs": reference.outputs,
            **describe_inputs(reference.splits, reference.preprocess),
        },
        "train": task.settings.model_dump(),
    }


def built_in_task(plan: Spec, spaces: dict[str, Ranges], attempt: Attempt) -> Any:
    """The built-in trainable, once every range is seen to hold values that it accepts."""
    from rayx.trainables.classifier import Classifier, settings_for  # Imports torch.

    earlier = attempt.earlier
    known = earlier.task.as_trained() if earlier and earlier.about.data.splits else None
    task = Classifier(plan.model, plan.data, earlier_task=known, **plan.train)
    for metric in (plan.metric, plan.coarse and plan.coarse.metric):
        if metric and metric not in task.metrics:
            raise InputError(
                f"The built-in trainable has no metric {metric!r}. {nearest(metric, task.metrics)}"
            )
    for name, space in spaces.items():
        steps = max(
            (len(value.values) for value in space.values() if isinstance(value, Choice)), default=1
        )
        for unit in np.linspace(1e-9, 1 - 1e-9, 2 * steps):
            try:
                settings_for(task.settings, config_at(space, [float(unit)] * len(space)))
            except InputError as error:
                raise InputError(
                    f"In the contender {name}: {str(error).removeprefix('--')}"
                ) from None
    return task


def describe_task(writer: RunWriter, task: Any) -> dict[str, Any]:
    if task is None:
        return {}
    from rayx.jobs.writing import write_data
    from rayx.models.probe import take_probe

    reference = task.reference
    splits, samples = reference.splits, task.settings.samples
    data = write_data(writer, splits, reference.predictor.task, samples=samples, pictures=False)
    probed = reference.architecture.family == "user"
    return _about(task) | data | {"probe": take_probe(*task.made_up()) if probed else None}
