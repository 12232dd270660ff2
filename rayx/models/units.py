"""Training a network whose outputs are in the targets' own units."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from rayx.core.task import Rescaling
from rayx.data import Split
from rayx.models.predictor import Predictor

Rescale = Callable[[Rescaling], None]


@contextmanager
def in_target_units(predictor: Predictor, train: Split) -> Iterator[Rescale | None]:
    """Networks learn outputs of about 0 ± 1. So the last layer's are rescaled in this block, and
    afterwards that goes into its weights: the model then needs nothing else to give the real unit.

    It yields a function to rescale them further, or None if the model has no such layer.
    """
    scale = None if predictor.has_hcm else predictor.task.output_scale()
    name = predictor.last_layer(train) if scale else None
    layer: Any = None if name is None else predictor.model.get_submodule(name)
    if scale is None or layer is None or layer.bias is None:
        yield None
        return
    shift, factor = map(layer.weight.new_tensor, scale)

    def rescale(further: Rescaling) -> None:
        more_shift, more_factor = map(layer.weight.new_tensor, further)
        shift.mul_(more_factor).add_(more_shift)
        factor.mul_(more_factor)

    with layer.register_forward_hook(lambda _, __, output: shift + factor * output):
        yield rescale
    with torch.no_grad():
        layer.weight.mul_(factor[:, None])
        layer.bias.mul_(factor).add_(shift)
