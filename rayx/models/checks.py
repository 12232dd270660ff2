"""Catching a model that does not suit its data, before any time is spent on it."""

import re
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.core.device import is_device_fault
from rayx.core.errors import InputError, describe, listing
from rayx.core.outcomes import Outcomes
from rayx.data import Preprocess, Split, Splits
from rayx.data.preprocess import to_tensors
from rayx.data.split import map_inputs
from rayx.data.splitting import stratified_order
from rayx.models.architecture import private_copy
from rayx.models.inference import call_like, call_model, default_device, logits_in
from rayx.models.predictor import Predictor

_MOST_JUDGED = 20_000
_HALF = (
    "The model casts to half precision in its forward pass. rayx runs it in float32, since the "
    "differences that it measures are small: remove the half(), bfloat16() or autocast."
)


def checked_output(model: nn.Module, splits: Splits, preprocess: Preprocess) -> torch.Tensor:
    """The model's output for six samples, (6, width), once it is seen to take them one by one."""
    _refuse_weightless(splits)
    inputs = splits.train.take(np.arange(6) % len(splits.train)).inputs
    try:
        with torch.no_grad():
            returned = call_like(model, model, preprocess(inputs))
            _refuse_misplaced_logits(returned, splits)
            output = logits_in(returned)
            again = call_model(model, preprocess(map_inputs(lambda part: part[:3], inputs)))
    except InputError:
        raise
    except Exception as error:
        if re.search(r"Half|BFloat16|\bhalf\b|float16", str(error)):
            raise InputError(f"{_HALF} It raised {describe(error)}.") from error
        shape = map_inputs(lambda part: tuple(part.shape[1:]), preprocess(inputs))
        if columns := (splits.schema or {}).get("columns"):
            raise InputError(
                f"The model does not accept {shape[0]} inputs, from the columns "
                f"{listing(columns, 40)}: it raised {describe(error)}. A category takes an input "
                "for each of its values. Name columns that it does not take with --id-column or "
                "--drop."
            ) from error
        raise InputError(
            f"The model does not accept this data: on inputs of shape {shape} for each sample it "
            f"raised {describe(error)}. Check the input shape; --resize changes that of images, "
            "and --data file.py:function can prepare anything else."
        ) from error
    if output.dtype in (torch.float16, torch.bfloat16):
        raise InputError(_HALF)
    if output.ndim == 0 or len(output) != 6 or sum(size > 1 for size in output.shape[1:]) > 1:
        raise InputError(
            f"For 6 samples the model returned shape {tuple(output.shape)}. "
            "rayx needs one row of outputs for each sample, such as logits."
        )
    if not output.isfinite().all():
        raise InputError("The model returns NaN or infinite logits. Check its weights and inputs.")
    if not torch.allclose(output[:3], again, atol=1e-3 * max(1, float(output.abs().max()))):
        raise InputError(
            "The model's output for a sample changes from call to call, or with the rest of the "
            "batch. In eval mode it must use no dropout and no batch statistics."
        )
    return output.reshape(6, -1)


def _refuse_weightless(splits: Splits) -> None:
    for name, outcomes in splits.targets.items():
        if not outcomes.rows:
            raise InputError(
                f"Every row of the {name} split has a --sample-weight of 0, so nothing can be "
                "measured on it. Correct the weights, or split the data otherwise."
            )


def check_on_device(model: nn.Module, split: Split, preprocess: Preprocess) -> None:
    """A model runs on its device, and on the CPU too, where rayx traces it. One that fails on both
    has some other fault, which `checked_output` names.
    """
    if (device := default_device()).type == "cpu":
        return
    inputs = split.take(np.zeros(2, int)).inputs

    def failure(place: torch.device | str) -> str | None:
        try:
            with torch.no_grad():
                call_model(private_copy(model).to(place), preprocess(to_tensors(inputs, place)))
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) or is_device_fault(error):
                raise InputError(
                    f"The GPU failed ({describe(error)}). Free it, or choose another --device."
                ) from error
            return describe(error)
        return None

    there, here = failure(device), failure("cpu")
    if bool(there) != bool(here):
        raise InputError(
            f"The model runs on {'cpu' if there else device}, but not on "
            f"{device if there else 'cpu'} ({there or here}). rayx uses both. In its forward pass, "
            "make new tensors with device=x.device, and keep constants with register_buffer."
            + " Or say --device cpu."
            * bool(there)
        )


def _refuse_misplaced_logits(returned: Any, splits: Splits) -> None:
    """Refuse a model that returns a tuple such as (features, logits)."""
    if not isinstance(returned, tuple | list):
        return
    widths = [part[0].numel() if torch.is_tensor(part) and part.ndim else 0 for part in returned]
    wanted = splits.task.width or splits.classes
    fitting = {wanted, 1} if splits.task.has_classes and wanted == 2 else {wanted}
    fitting |= set() if splits.task.takes_logits else {2 * wanted}
    if widths[0] not in fitting and (places := [at for at, n in enumerate(widths) if n in fitting]):
        raise InputError(
            f"The model returns a tuple, whose first element rayx takes as the outputs. That has "
            f"{widths[0]} numbers for a sample, like features, while element {places[0] + 1} has "
            f"the {widths[places[0]]} that the labels need. Return the logits first, or alone."
        )


def refuse_probabilities(predictor: Predictor, split: Split) -> None:
    """A trained model's logits do not stay within [0, 1]."""
    for count in (4, 64):
        inputs = split.take(stratified_order(split.labels, seed=0)[:count]).inputs
        output = predictor.run(lambda *a, **k: logits_in(predictor.model(*a, **k)), inputs, 32)
        if not (output.min() > -1e-5 and output.max() < 1 + 1e-5):
            return
    if output.max() - output.min() > 0.1:
        raise InputError(
            "The model seems to return probabilities, since all its outputs lie between 0 and 1, "
            "and they do not come straight from a softmax or a sigmoid. Return the logits."
        )


def at_chance(predictor: Predictor, split: Split) -> str | None:
    """How the model does, if that is no better than guessing."""
    rows = stratified_order(split.labels, seed=0)
    rows = rows[Outcomes.of(split).amounts[rows] > 0]
    task, outcomes = predictor.task, Outcomes.of(split).take(rows[:_MOST_JUDGED])
    first = cache(lambda count: predictor.outputs(split.take(rows[:count]).inputs, 32))

    def outputs(count: int) -> np.ndarray:
        return first(min(count, len(outcomes)))

    if not task.at_chance(outputs, outcomes):
        return None
    return task.verdict(task.metrics(outputs(2000), outcomes.take(slice(2000))))
