"""A small sweep of rayx's own trainable, in this process."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rayx.core.device import is_device_fault
from rayx.core.errors import describe
from rayx.core.location import Location
from rayx.jobs.forecast import as_evaluator, seconds_of
from rayx.jobs.here import LEAST_STEP_SECONDS, MOST_SECONDS, is_quicker_here
from rayx.jobs.trials import Tally, TrialRows
from rayx.models.training import epochs_for
from rayx.models.trial_models import with_config
from rayx.runs import RunWriter, layout
from rayx.trainables.classifier import Classifier, Ending, epochs_of, settings_for
from rayx.trainables.resources import Allocation

_TIMED_STEPS, _HEAD_SECONDS = 4, 0.3


def is_small(task: Classifier, configs: Sequence[dict[str, Any]], allocation: Allocation) -> bool:
    """Whether these trainings are done sooner here, from the time of a few steps of the first."""
    splits, each = task.reference.splits, [settings_for(task.settings, own) for own in configs]
    samples = len(splits.train) + (len(splits.val) + len(splits.test)) / 3
    steps = sum(epochs_for(own, splits.train) * samples / own.batch_size for own in each)
    if not each or steps * LEAST_STEP_SECONDS > MOST_SECONDS:
        return not each
    few = splits.train.take(slice(_TIMED_STEPS * each[0].batch_size))
    pair, short = few.take(slice(2)), {"epochs": 3, "early_stop": "never"}
    reference = replace(task.reference, splits=replace(splits, train=few, val=pair, test=pair))
    with as_evaluator(allocation) as device:
        epochs = epochs_of(reference, each[0].model_copy(update=short), device, keep_weights=False)
        next(epochs)
        step = seconds_of(next, epochs, None) / math.ceil(len(few) / each[0].batch_size)
        epochs.close()
    heads = _HEAD_SECONDS * len(each) * task.settings.post_hoc
    return is_quicker_here(steps * step + heads, allocation)


class TrialsHere(TrialRows):
    """Each trial's reports go where Tune would put them, as its one file there."""

    def __init__(
        self,
        task: Classifier,
        writer: RunWriter,
        allocation: Allocation,
        constants: set[str],
        *,
        keep_weights: bool,
    ) -> None:
        super().__init__(writer, constants)
        self._task, self._allocation, self._keep_weights = task, allocation, keep_weights
        self._folder = writer.root / layout.TUNE / layout.next_attempt(writer.root)

    def _run(
        self,
        left: dict[int, dict[str, Any]],
        stage: str,
        metric: str,
        advance: Callable[[int, str], None],
    ) -> None:
        tally = Tally(self, advance, len(left))
        for number, config in left.items():
            began, (reports, ending, failure) = time.time(), self._trained(config)
            lines = "".join(f"{json.dumps(report)}\n" for report in reports)
            (self._folder / layout.trial_folder(number) / "result.json").write(lines.encode())
            last = dict(reports[-1]) if reports else {}
            last |= {"eval_started": began, "eval_seconds": time.time() - began}
            arrays, weights, head = ending if ending and stage == "main" else ({}, None, None)
            weights = weights and with_config(Location(layout.WEIGHTS), config, content=weights)
            self.store(self.row(number, stage, config, last, failure), arrays, weights, head)
            tally.add(failure)

    def _trained(self, config: dict[str, Any]) -> tuple[list[dict[str, Any]], Ending | None, str]:
        """Its reports, what it left, and any cause of its failure."""
        task, reports, began = self._task, list[dict[str, Any]](), time.time()
        settings, keep, ending = settings_for(task.settings, config), self._keep_weights, None
        try:
            with as_evaluator(self._allocation) as device:
                for metrics, left in epochs_of(task.reference, settings, device, keep_weights=keep):
                    count, seconds, ending = len(reports) + 1, time.time() - began, left
                    reports.append(metrics | {"training_iteration": count, "time_total_s": seconds})
        except Exception as error:
            if is_device_fault(error):
                raise
            return reports, None, describe(error)
        return reports, ending, ""
