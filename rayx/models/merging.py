"""One network in place of several: the mean of their weights, or a student that imitates them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np
import torch
from torch import nn

from rayx.data import Inputs
from rayx.data.split import count_of, map_inputs
from rayx.models.architecture import private_copy, seeded
from rayx.models.inference import for_gradients
from rayx.models.predictor import Predictor

Loss = Callable[[nn.Module], float]
"""On validation data."""

_BATCH, _CHECKS = 128, 10
_RATE = 0.03
"""Each step of Adam moves a tensor by at most about this share of its entries' size."""


def greedy_soup(models: Sequence[nn.Module], loss: Loss) -> tuple[nn.Module, list[int]]:
    """The mean of the weights of some `models`, and their positions. It starts with the first, and
    adds each one that lowers the loss (Wortsman et al. 2022). Those from another start never do.
    """
    states, soup = [model.state_dict() for model in models], private_copy(models[0])
    shapes = [{key: own.shape for key, own in state.items()} for state in states]

    def mix(taken: list[int]) -> nn.Module:
        floats = (key for key, own in states[0].items() if own.is_floating_point())
        means = {key: sum(states[at][key] for at in taken) / len(taken) for key in floats}
        soup.load_state_dict(means, strict=False)
        return soup

    taken, least = [0], loss(soup)
    for at in (at for at in range(1, len(models)) if shapes[at] == shapes[0]):
        if (own := loss(mix([*taken, at]))) < least:
            taken, least = [*taken, at], own
    return mix(taken), taken


def distilled(
    teacher: Predictor, start: nn.Module, inputs: Inputs, loss: Loss, steps: int, seed: int
) -> nn.Module:
    """A copy of `start`, trained to give the teacher's outputs, as it was when its loss was least.

    On their own training samples all members are right and sure, which teaches nothing. So it
    learns on mixtures of two samples (Beyer et al. 2022). Whole numbers, such as tokens, are not
    mixed.
    """
    student = replace(teacher, model=private_copy(start).eval().requires_grad_())
    for_gradients(student.model)
    groups = [
        {"params": [own], "lr": _RATE * max(1e-2, float(own.detach().square().mean().sqrt()))}
        for own in student.model.parameters()
    ]
    optimizer, random = torch.optim.Adam(groups), np.random.default_rng(seed)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.05 * steps), 1 - step / steps)
    )
    best, least = start, loss(start)
    with seeded(seed):
        for step in range(1, steps + 1):
            rows = np.sort(random.integers(count_of(inputs), size=_BATCH))
            batch = _mixed(teacher.prepared(map_inputs(itemgetter(rows), inputs)), random)
            with torch.no_grad():
                wanted = teacher.raw(map_inputs(torch.clone, batch))
            optimizer.zero_grad()
            teacher.task.excess(student.raw(batch), wanted).mean().backward()
            optimizer.step()
            schedule.step()
            if (steps - step) % max(1, steps // _CHECKS) == 0 and (
                own := loss(student.model)
            ) < least:
                best, least = private_copy(student.model), own
    return best.eval()


def _mixed(batch: Inputs, random: np.random.Generator) -> Inputs:
    others, shares = random.permutation(_BATCH), random.uniform(0, 0.5, _BATCH)

    def mix(part: torch.Tensor) -> torch.Tensor:
        if not part.is_floating_point():
            return part
        share = part.new_tensor(shares).view(-1, *[1] * (part.ndim - 1))
        return part.lerp(part[others], share)

    return map_inputs(mix, batch)
