"""The steps of the fast path that take γ and β. Each is set once for a candidate."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F

from rayx.film.modulation import Film, modulate, moved
from rayx.film.sites import Site
from rayx.film.trace import Node

_onednn: Any = torch.ops.mkldnn
_NARROW = 32
# oneDNN's dense layer is far faster than MKL's on AMD's AVX-512, and a little slower on AVX2.
_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"


@dataclass(eq=False)
class Affine:
    """FiLM where it cannot be folded into a layer."""

    site: str
    axis: int
    relu: bool = False

    def set(self, film: Film, dtype: torch.dtype) -> None:
        self._gamma, self._beta = (part.to(dtype) for part in film[self.site])

    def __call__(self, h: torch.Tensor) -> torch.Tensor:
        h = modulate(h, self._gamma, self._beta, self.axis)
        return h.relu_() if self.relu else h


@dataclass(eq=False)
class MovedLayer:
    """A last layer whose weights are the site."""

    site: Site
    weight: torch.Tensor
    bias: torch.Tensor | None

    def set(self, film: Film, dtype: torch.dtype) -> None:
        self._moved = moved(self.site, self.weight, self.bias, *film[self.site.name])

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, *self._moved)


@dataclass(eq=False)
class Layer:
    """relu(FiLM(norm(layer(x))) + residual) as one call, with any of the parts left out.

    Batch norm and FiLM are both a scale and a shift for each channel, so they fold into the
    weights: γ ⊙ (W x + b) + β = (γ W) x + (γ ⊙ b + β).
    """

    func: Any
    weight: torch.Tensor
    bias: torch.Tensor
    geometry: tuple[Any, ...] = ()
    """A convolution's stride, padding, dilation and groups."""
    site: str | None = None
    relu: bool = False
    _set_for: torch.dtype | None = field(default=None, init=False)

    @classmethod
    def of(cls, node: Node) -> "Layer | None":
        """The layer that `node` calls, unless its weights are computed during the pass."""
        weight, bias = node.argument(1, "weight"), node.argument(2, "bias")
        if isinstance(weight, Node) or isinstance(bias, Node) or weight.ndim < 2:
            return None
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        if node.name == "linear":
            return cls(F.linear, weight.detach(), bias.detach())
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        geometry = [node.argument(3 + i, *item) for i, item in enumerate(defaults.items())]
        geometry[:3] = [[n] * (weight.ndim - 2) if isinstance(n, int) else n for n in geometry[:3]]
        if weight.ndim == 4:
            weight = weight.contiguous(memory_format=torch.channels_last)
        return cls(node.func, weight.detach(), bias.detach(), tuple(geometry))

    def scaled(self, scale: torch.Tensor, shift: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        weight = self.weight * scale.reshape(-1, *[1] * (self.weight.ndim - 1))
        return weight, self.bias * scale + shift

    def set(self, film: Film, dtype: torch.dtype) -> None:
        if self.site is None and self._set_for == dtype:
            return
        weight, bias = self.scaled(*film[self.site]) if self.site else (self.weight, self.bias)
        self._weight, self._bias, self._set_for = weight.to(dtype), bias.to(dtype), dtype
        self._fused = (
            weight.device.type == "cpu"
            and torch.backends.mkldnn.is_available()
            and (dtype == torch.float32 or _onednn._is_mkldnn_bf16_supported())
            and (_WIDE_VECTORS if weight.ndim == 2 else weight.ndim == 4)
            and not any(isinstance(part, str) for part in self.geometry)
        )
        self._packed: torch.Tensor | None = None

    def __call__(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        x = x.to(self._weight.dtype)
        if self.func is F.linear and x.ndim == 2 and len(self._bias) < _NARROW:
            # Few outputs fill no vector register, but many samples do.
            y = torch.addmm(self._bias[:, None], self._weight, x.T).T
        elif self._fused and self.func is not F.linear and x.ndim == 4 and x[0, 0].numel() > 4:
            # On the tiniest maps the layout is ambiguous, which oneDNN can fail on.
            return self._fused_convolution(x, residual)
        elif self._fused and self.func is F.linear and x.ndim > 1 and residual is None:
            if self._packed is None:
                self._packed = _onednn._reorder_linear_weight(self._weight, x[..., 0].numel())
            return _onednn._linear_pointwise(x, self._packed, self._bias, self._activation, [], "")
        else:
            y = self.func(x, self._weight, self._bias, *self.geometry)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if self.relu else y

    @property
    def _activation(self) -> str:
        return "relu" if self.relu else "none"

    def _fused_convolution(self, x: torch.Tensor, residual: torch.Tensor | None) -> torch.Tensor:
        stride, padding, dilation, groups = self.geometry
        geometry = (padding, stride, dilation, groups)
        if self._packed is None:
            self._packed = _onednn._reorder_convolution_weight(self._weight, *geometry, x.shape)
        x = x.contiguous(memory_format=torch.channels_last)
        layer = (self._packed, self._bias, *geometry)
        if residual is None:
            return _onednn._convolution_pointwise(x, *layer, self._activation, [], "")
        residual = residual.to(x.dtype).contiguous(memory_format=torch.channels_last)
        activation = "relu" if self.relu else None
        return _onednn._convolution_pointwise.binary(
            x, residual, *layer, "add", None, activation, [], ""
        )
