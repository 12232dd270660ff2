"""FiLM(h; z) = γ ⊙ h + β, applied with hooks. This is the plain path, and the definition."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors.numpy import load, save
from torch import nn
from torch.overrides import TorchFunctionMode

from rayx.core.errors import InputError
from rayx.film.sites import Site
from rayx.film.trace import is_addition
from rayx.models.architecture import private_copy
from rayx.models.checkpoints import metadata_of
from rayx.models.inference import Wrapper

Film = Mapping[str, tuple[torch.Tensor, torch.Tensor]]
"""(γ, β) by the name of the site."""


@dataclass(frozen=True, eq=False)
class Projection:
    """The frozen map from a latent z to every site's γ and β.

    Wγ and Wβ are (d, channels), with the channels of all sites side by side.
    """

    sites: tuple[Site, ...]
    w_gamma: np.ndarray
    w_beta: np.ndarray

    @classmethod
    def draw(cls, sites: Sequence[Site], dim: int, seed: int) -> Self:
        """Wγ, Wβ ~ N(0, 0.5²)."""
        shape = (2, dim, sum(site.channels for site in sites))
        w_gamma, w_beta = np.random.default_rng(seed).normal(0, 0.5, shape).astype(np.float32)
        return cls(tuple(sites), w_gamma, w_beta)

    def to_bytes(self) -> bytes:
        """As a safetensors file, with the sites in its metadata."""
        sites = json.dumps([site.saved() for site in self.sites])
        return save({"w_gamma": self.w_gamma, "w_beta": self.w_beta}, {"sites": sites})

    @staticmethod
    def from_bytes(content: bytes) -> "Projection":
        about = metadata_of(content)
        sites = tuple(Site.load(site) for site in json.loads(about["sites"]))
        if "kind" in about:
            kinds = {kind.__name__: kind for kind in (Direct, Masks, Shifts, Mixed)}
            return kinds[about["kind"]](sites)
        return Projection(sites, **load(content))

    @property
    def small_step(self) -> float:
        """A standard deviation of z that changes γ by about 5%."""
        return 0.1 / self.dim**0.5

    @property
    def dim(self) -> int:
        return len(self.w_gamma)

    def at(self, sites: Sequence[Site]) -> Self:
        """This projection, for sites that have moved within the model."""
        moved = copy.copy(self)
        object.__setattr__(moved, "sites", tuple(sites))
        return moved

    def film(self, z: ArrayLike, device: torch.device | str = "cpu") -> Film:
        """γ = 1 + tanh(z Wγ) and β = tanh(z Wβ). z = 0 leaves the model as it is."""
        z = np.asarray(z, dtype=np.float64)
        # einsum, unlike BLAS, sums in an order that does not depend on the threads.
        gamma = 1 + np.tanh(np.einsum("d,dc->c", z, self.w_gamma))
        beta = np.tanh(np.einsum("d,dc->c", z, self.w_beta))
        both = torch.tensor(np.stack([gamma, beta]), dtype=torch.float32, device=device)
        return self._by_site(both)

    @cached_property
    def _scales(self) -> torch.Tensor | None:
        """(2, channels). They bring a step of β to the size that suits each leaf or weight."""
        if not any(site.kind == "leaves" and site.scale for site in self.sites):
            return None
        betas = torch.cat([torch.tensor(s.scale or (1.0,)).expand(s.channels) for s in self.sites])
        return torch.stack([torch.ones_like(betas), betas])

    def _by_site(self, both: torch.Tensor) -> Film:
        if self._scales is not None:
            both = both / self._scales.to(both.device)
        parts = both.split([site.channels for site in self.sites], dim=1)
        return {
            site.name: (part[0], part[1] * 0 if site.scales_only else part[1])
            for site, part in zip(self.sites, parts, strict=True)
        }


class Direct(Projection):
    """No projection: z has an entry for each γ and then for each β, before their tanh."""

    def __init__(self, sites: Sequence[Site]) -> None:
        super().__init__(tuple(sites), np.empty(0), np.empty(0))

    def to_bytes(self) -> bytes:
        sites = json.dumps([site.saved() for site in self.sites])
        return save({}, {"sites": sites, "kind": type(self).__name__})

    @property
    def dim(self) -> int:
        return 2 * sum(site.channels for site in self.sites)

    @property
    def small_step(self) -> float:
        return 0.05

    def film(self, z: ArrayLike, device: torch.device | str = "cpu") -> Film:
        return self.film_of(torch.tensor(np.asarray(z), dtype=torch.float32, device=device))

    def film_of(self, z: torch.Tensor) -> Film:
        change, beta = z.tanh().view(2, -1)
        return self._by_site(torch.stack([1 + change, beta]))


class Shifts(Direct):
    """For a last layer or the leaves of trees: z is added to the weights, without a limit."""

    @property
    def dim(self) -> int:
        return super().dim // 2

    def film_of(self, z: torch.Tensor) -> Film:
        return self._by_site(torch.stack([torch.ones_like(z), z]))


class Masks(Shifts):
    """Dropout as FiLM: γ = 1 + z and β = 0."""

    def film_of(self, z: torch.Tensor) -> Film:
        return self._by_site(torch.stack([1 + z, torch.zeros_like(z)]))


class Mixed(Direct):
    """`Direct` at the hidden sites, and then `Shifts` at the last site."""

    def __init__(self, sites: Sequence[Site]) -> None:
        super().__init__(sites)
        self._parts = Direct(sites[:-1]), Shifts(sites[-1:])

    @property
    def dim(self) -> int:
        return sum(part.dim for part in self._parts)

    def film_of(self, z: torch.Tensor) -> Film:
        hidden, last = self._parts
        films = [*hidden.film_of(z[: hidden.dim]).values(), *last.film_of(z[hidden.dim :]).values()]
        return {site.name: film for site, film in zip(self.sites, films, strict=True)}


def unprojected(sites: Sequence[Site]) -> Direct:
    """A latent that reaches all that those sites can do."""
    if not sites[-1].linear:
        return Direct(sites)
    return Shifts(sites) if sites[0].linear else Mixed(sites)


def moved(
    site: Site, weight: torch.Tensor, bias: Any, gamma: torch.Tensor, beta: torch.Tensor
) -> tuple[torch.Tensor, Any]:
    """A last layer's γ ⊙ W + β, and likewise its bias, if any. β acts on standardised features."""
    count = weight.numel()
    shift = beta[:count].reshape(weight.shape) / weight.new_tensor(site.scale)
    if bias is not None:
        bias = gamma[count:] * bias + beta[count:] - shift @ weight.new_tensor(site.centre)
    return gamma[:count].reshape(weight.shape) * weight + shift, bias


def modulate(h: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor, axis: int) -> torch.Tensor:
    """γ ⊙ h + β, with the channels of h along `axis`."""
    if axis == 1 and h.ndim > 2:
        shape = (-1, *[1] * (h.ndim - 2))
        gamma, beta = gamma.reshape(shape), beta.reshape(shape)
    return torch.addcmul(beta.to(h.dtype), h, gamma.to(h.dtype))


class _FiLM(nn.Module):
    gamma: torch.Tensor
    beta: torch.Tensor

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site = site
        self.register_buffer("gamma", torch.ones(site.channels))
        self.register_buffer("beta", torch.zeros(site.channels))

    def forward(self, h: torch.Tensor) -> torch.Tensor:
        return modulate(h, self.gamma, self.beta, self.site.axis)

    def after(self, module: Any, args: Any, output: torch.Tensor) -> torch.Tensor:
        return self.forward(output)

    def extra_repr(self) -> str:
        return f"{self.site.name}, {self.site.channels}"


class _LastLayer(_FiLM):
    def after(self, module: Any, args: Any, output: torch.Tensor) -> torch.Tensor:
        own = moved(self.site, module.weight, module.bias, self.gamma, self.beta)
        return nn.functional.linear(args[0], *own)


class _SkipWatcher(TorchFunctionMode):
    """A sum is not a module, so while its module runs, sums are counted to find the right one."""

    def __init__(self, film: _FiLM) -> None:
        super().__init__()
        self.film = film
        self.seen = 0

    def start(self, *_: Any) -> None:
        self.seen = 0
        self.__enter__()

    def stop(self, *_: Any) -> None:
        self.__exit__(None, None, None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_addition(func, args, kwargs):
            site, self.seen = self.film.site, self.seen + 1
            if self.seen - 1 == site.addition:
                args = [self.film(x) if side == site.operand else x for side, x in enumerate(args)]
        return func(*args, **kwargs)


class Modulated(Wrapper):
    """A copy of `model` with FiLM at `sites`, called as `model` is. It starts as the reference.

    >>> modulated = Modulated(model, projection.sites)
    >>> modulated.set(projection.film(z))(x)
    """

    def __init__(self, model: nn.Module, sites: Sequence[Site]) -> None:
        super().__init__(private_copy(model))
        self._films = [(_LastLayer if site.kind == "last" else _FiLM)(site) for site in sites]
        self.films = nn.ModuleList(self._films)
        modules = dict(self.model.named_modules())
        for film in self._films:
            if film.site.module not in modules:
                raise InputError(f"The model has no module {film.site.module!r} to modulate.")
            module = modules[film.site.module]
            if film.site.kind == "skip":
                watcher = _SkipWatcher(film)
                module.register_forward_pre_hook(watcher.start)
                module.register_forward_hook(watcher.stop, always_call=True, prepend=True)
            else:
                module.register_forward_hook(film.after, prepend=True)
        self.eval()

    def set(self, film: Film) -> Self:
        for layer in self._films:
            gamma, beta = film[layer.site.name]
            layer.gamma.copy_(gamma)
            layer.beta.copy_(beta)
        return self

    def follow(self, film: Film) -> Self:
        """Use these very tensors, so that gradients flow back to them."""
        for layer in self._films:
            layer.gamma, layer.beta = film[layer.site.name]
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)
