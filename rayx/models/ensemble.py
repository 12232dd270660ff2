"""Several models as one module."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from rayx.analysis.tasks import Classification
from rayx.core.errors import InputError
from rayx.core.task import Task
from rayx.models.inference import logits_in


class Ensemble(nn.Module):
    """Returns its members' generalized mean of order `r`: for classes, as log-probabilities.

    >>> ensemble = Ensemble([first, second], r=0.5)
    >>> ensemble(x).exp()
    """

    def __init__(
        self,
        members: Iterable[nn.Module],
        r: float = 1,
        task: Task | None = None,
        *,
        temperature: float = 1,
    ) -> None:
        super().__init__()
        self.members, self.r, self.task = nn.ModuleList(members), float(r), task or Classification()
        self.temperature = temperature
        if math.isnan(self.r) or not self.members:
            raise InputError("An ensemble needs a member, and an r that is a number or ±inf.")

    @property
    def inner_forward(self) -> Any:
        return getattr(self.members[0], "inner_forward", self.members[0].forward)

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        raws = [self.task.raw(logits_in(member(*args, **kwargs))) for member in self.members]
        return self.task.combine_raw(torch.stack(raws), self.r, self.temperature)
