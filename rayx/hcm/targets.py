"""Ways to write a target as a vector y = R·d, and to read a prediction back from one."""

from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import nn

from rayx.core.errors import InputError


class Predicted(Protocol):
    """What `as_raw` reads of a head's output."""

    @property
    def logits(self) -> torch.Tensor: ...
    @property
    def prediction(self) -> torch.Tensor: ...
    @property
    def sigma(self) -> torch.Tensor: ...


class Targets(nn.Module):
    dim: int
    """D, the length of the vector."""

    @classmethod
    def for_task(cls, count: int, targets: Any = None) -> "Targets":
        """For `count` classes, labels or numbers. Without `targets`, its state is to be loaded."""
        raise NotImplementedError

    def as_raw(self, output: Predicted) -> torch.Tensor:
        """What a model without HCM would return for the task."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """How many outputs of a dense layer make d̂."""
        return self.dim

    def direction(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs

    def encode(self, y: torch.Tensor) -> torch.Tensor:
        """(samples, ...) -> (samples, D)."""
        raise NotImplementedError

    def blendable(self, y: torch.Tensor) -> torch.Tensor:
        """The targets in a form that `mixup` can blend and `encode` takes."""
        return y.float() if y.is_floating_point() else self.encode(y)

    def decode(self, vector: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def spread(self, variance: torch.Tensor) -> torch.Tensor:
        """From σ̂² of the vector to a standard deviation in the unit of the targets."""
        return variance.sqrt()


class OneHot(Targets):
    """Classes. Labels are numbers, or rows of weights such as mixup makes."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.dim = _at_least_two(classes, "classes")

    @classmethod
    def for_task(cls, count: int, targets: Any = None) -> "OneHot":
        return cls(count)

    def as_raw(self, output: Predicted) -> torch.Tensor:
        return output.logits

    def encode(self, y: torch.Tensor) -> torch.Tensor:
        if not y.is_floating_point():
            return F.one_hot(y.reshape(-1).long(), self.dim).float()
        if y.ndim != 2 or y.shape[1] != self.dim:
            raise InputError(
                f"Labels must be integers, or rows of {self.dim} weights, not floats of shape "
                f"{tuple(y.shape)}. For regression, give the head Arc(targets)."
            )
        return y

    def decode(self, vector: torch.Tensor) -> torch.Tensor:
        return vector.argmax(1)


class Labels(OneHot):
    """Several labels of 0 or 1: a one-hot pair for each, scaled to length 1 together."""

    def __init__(self, labels: int) -> None:
        super().__init__(2 * labels)

    def encode(self, y: torch.Tensor) -> torch.Tensor:
        if y.is_floating_point():
            return super().encode(y)
        return F.one_hot(y.long(), 2).flatten(1) / (self.dim / 2) ** 0.5

    def decode(self, vector: torch.Tensor) -> torch.Tensor:
        return vector.unflatten(1, (-1, 2)).argmax(2)

    def as_raw(self, output: Predicted) -> torch.Tensor:
        return output.logits.unflatten(1, (-1, 2)).diff()[..., 0]


class Vector(Targets):
    """Vectors as they are, as in the paper. u then sees doubt about their direction only."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = _at_least_two(dim, "numbers in a target")

    def encode(self, y: torch.Tensor) -> torch.Tensor:
        return y

    def decode(self, vector: torch.Tensor) -> torch.Tensor:
        return vector


class Doubled(Targets):
    """A scalar as (y, y), as in the paper. d is then ±(1, 1)/√2, so u sees only doubt about the
    sign, and is 0 when all targets are positive. Prefer `Arc`.
    """

    dim = 2

    def encode(self, y: torch.Tensor) -> torch.Tensor:
        return y.reshape(-1, 1).expand(-1, 2)

    def decode(self, vector: torch.Tensor) -> torch.Tensor:
        return vector.mean(1)


class Arc(Targets):
    """Each number as an angle, so that the direction turns with y wherever y lies.

    The training targets, (samples,) or (samples, k), are spread over 5 radians. Noise of σ radians
    shortens the mean direction to exp(−σ²/2), which σ̂ reads back. The k numbers of a vector share
    one σ̂, as a share of each one's range.
    """

    centre: torch.Tensor
    unit: torch.Tensor
    _RADIANS = 5
    _UNRECORDED_DIVISOR = 100
    """The `length_divisor` of a state that has none, as rayx 0.1.0 saved it."""

    def __init__(self, targets: Any) -> None:
        super().__init__()
        y = torch.as_tensor(targets).detach().float()
        if y.ndim not in (1, 2) or not y.numel() or not y.isfinite().all():
            raise InputError("Arc takes the training targets: finite, (samples,) or (samples, k).")
        low, high = y.amin(0), y.amax(0)
        self.register_buffer("centre", (low + high) / 2)
        self.register_buffer("unit", torch.where(high > low, high - low, 1) / self._RADIANS)
        self.register_buffer("length_divisor", low.new_ones(()))
        self.dim = 2 * self.centre.numel()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        if f"{prefix}unit" in state:
            recorded = f"{prefix}length_divisor" in state
            self.register_buffer("length_divisor", self.unit.new_ones(()) if recorded else None)
        super()._load_from_state_dict(*args, **kwargs)

    @classmethod
    def for_task(cls, count: int, targets: Any = None) -> "Arc":
        return cls(torch.zeros(1, count) if targets is None else targets.copy())

    def as_raw(self, output: Predicted) -> torch.Tensor:
        sigma = torch.maximum(output.sigma, self.unit / 1000)
        return torch.cat([output.prediction, 2 * sigma.log()], 1)

    @property
    def width(self) -> int:
        return self.dim // 2 + 1

    def direction(self, outputs: torch.Tensor) -> torch.Tensor:
        """From angles and a length. Slight noise shortens d̂ by far less than the error with which
        a network would trace a circle in plain coordinates. Too large a `length_divisor` keeps the
        length from being learnt, and u then follows the target instead of the error.
        """
        divisor = getattr(self, "length_divisor", None)
        shortening = outputs[:, :1] / (self._UNRECORDED_DIVISOR if divisor is None else divisor)
        return self._on_circle(outputs[:, 1:]) * (1 - shortening)

    def encode(self, y: torch.Tensor) -> torch.Tensor:
        return self._on_circle((y.reshape(len(y), self.dim // 2) - self.centre) / self.unit)

    def _on_circle(self, angles: torch.Tensor) -> torch.Tensor:
        return torch.cat([angles.cos(), angles.sin()], 1) / (self.dim / 2) ** 0.5

    def decode(self, vector: torch.Tensor) -> torch.Tensor:
        cos, sin = vector.chunk(2, 1)
        return torch.atan2(sin, cos).reshape(-1, *self.centre.shape) * self.unit + self.centre

    def spread(self, variance: torch.Tensor) -> torch.Tensor:
        squared_length = (1 - variance * (self.dim - 1)).clamp(min=1e-6)
        return (-squared_length.log()).sqrt().reshape(-1, *[1] * self.unit.ndim) * self.unit


SPHERES: dict[str, type[Targets]] = {"one-hot": OneHot, "labels": Labels, "arc": Arc}


def _at_least_two(count: int, what: str) -> int:
    if count < 2:
        raise InputError(
            f"HCM needs two {what} or more, not {count}. For a scalar, use Arc(targets)."
        )
    return count
