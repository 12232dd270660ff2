"""Writing a member's FiLM into the model's own weights, so that it needs no rayx to run."""

from typing import cast

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from rayx.core.errors import InputError, listing
from rayx.film.modulation import Film, moved
from rayx.film.sites import Site
from rayx.film.trace import is_transposed_dense
from rayx.models.architecture import private_copy

CURE = "Export it as a .pt2 program, which needs no folding, or search with other --sites."


def bake(model: nn.Module, sites: tuple[Site, ...], film: Film) -> nn.Module:
    """A copy of `model` in which γ ⊙ (W x + b) + β has become (γ W) x + (γ ⊙ b + β)."""
    model = private_copy(model)
    obstacles = [f"{site.name} ({why})" for site in sites if (why := _obstacle(model, site))]
    if obstacles:
        raise InputError(f"FiLM cannot be folded into the weights at {listing(obstacles)}. {CURE}")
    with torch.no_grad():
        for site in sites:
            layer, (gamma, beta) = model.get_submodule(site.module), film[site.name]
            if site.kind == "leaves":
                layer.get_parameter("weight").mul_(gamma).add_(beta)
                continue
            weight, bias = layer.get_parameter("weight"), cast(torch.Tensor, layer.bias)
            if site.kind == "last":
                new: dict[str, torch.Tensor] = {}
                new["weight"], new["bias"] = moved(site, weight, bias, gamma, beta)
                layer.load_state_dict({name: new[name] for name in layer.state_dict()})
                continue
            rows = weight.T if is_transposed_dense(layer) else weight
            rows.mul_(gamma.reshape(-1, *[1] * (weight.ndim - 1)))
            if not site.scales_only:
                bias.mul_(gamma).add_(beta)
    return model


def _obstacle(model: nn.Module, site: Site) -> str | None:
    if site.kind == "skip":
        return "a skip has no weights"
    if site.kind == "leaves":
        return None
    layer = model.get_submodule(site.module)
    own = dict(layer.named_parameters(recurse=False))
    plain = isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | _BatchNorm)
    if not (plain or is_transposed_dense(layer)) or "weight" not in own:
        return "it is no plain dense, convolution or batch norm layer"
    fits = "bias" in own or site.kind == "last" or site.scales_only
    return None if fits else "it has no bias to take β"
