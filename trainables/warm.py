"""An objective that is built once, and the outcomes of its candidates. It needs no Ray."""

import inspect
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flatten_dict import flatten

from rayx.analysis.predictions import as_array
from rayx.core.device import is_device_fault
from rayx.core.errors import describe

_RESERVED = ("trial", "status", "failure", "evaluator", "eval_started", "eval_seconds")


@dataclass(frozen=True)
class Outcome:
    scores: dict[str, Any]
    """Numbers and text, with `evaluator`, `eval_started`, `eval_seconds` and any `failure`."""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


class WarmObjective:
    """The first two arguments are as for `EvaluatorPool`. `number` goes into each outcome."""

    def __init__(
        self, objective: Any, arguments: Mapping[str, Any], device: str, number: int = 0
    ) -> None:
        if inspect.isclass(objective):
            if "device" in inspect.signature(objective).parameters:
                arguments = {"device": device, **arguments}
            objective, arguments = objective(**arguments), {}
        self._objective, self._arguments, self._number = objective, arguments, number

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._objective, method)(*arguments)

    def evaluate(self, configs: Sequence[Mapping[str, Any]]) -> list[Outcome]:
        """Several go to the objective's `many`. If that fails, each is tried by itself."""
        started, start = time.time(), time.perf_counter()
        try:
            if len(configs) > 1:
                outcomes = list(map(_sorted_out, self._objective.many(configs)))
            else:
                outcomes = [_sorted_out(self._objective(configs[0], **self._arguments))]
        except Exception as error:
            if _of_the_machine(error):
                raise
            if len(configs) > 1:
                return [self.evaluate([config])[0] for config in configs]
            outcomes = [Outcome({"failure": describe(error)})]
        seconds = (time.perf_counter() - start) / len(configs)
        for outcome in outcomes:
            outcome.scores.update(
                evaluator=self._number, eval_started=started, eval_seconds=seconds
            )
        return outcomes


def _of_the_machine(error: Exception) -> bool:
    """Such an error says nothing about the candidate, and may leave the device unusable."""
    short = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return short or is_device_fault(error)


def _sorted_out(result: Any) -> Outcome:
    outcome = Outcome({})
    named = result if isinstance(result, Mapping) else {"value": result}
    for path, value in flatten(named).items():
        name = "/".join(map(str, path))
        if name in _RESERVED:
            raise ValueError(f"the name {name!r} is rayx's own; call that result something else")
        if value is None or isinstance(value, str):
            outcome.scores[name] = value
            continue
        array = as_array(value)
        if array.dtype.kind not in "fiub" or (array.ndim and not name.isidentifier()):
            raise TypeError(
                f"the result {name!r} is not text, a number or an array with a plain name"
            )
        if array.ndim:
            outcome.arrays[name] = array
        else:
            outcome.scores[name] = array.item()
    return outcome
