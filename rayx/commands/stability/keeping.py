"""Refits as files that hold neither code nor a pickle."""

import warnings
from typing import Any

import safetensors.torch
import torch
from torch import nn

from rayx.core.errors import blaming, describe
from rayx.models.checkpoints import plain_state

_SKOPS = "skops"
_TRAINING_ROWS = ("_fit_X", "X_fit_", "X_train_", "X_", "support_vectors_", "component_indices_")
"""Where scikit-learn's neighbours, kernels and Gaussian processes keep the rows themselves."""


class Unkeepable(Exception):
    """Its text says why a refit is not stored."""


def network_bytes(refit: nn.Module, reference: nn.Module) -> bytes:
    """The tensors in which it differs from the reference."""
    own, other = plain_state(refit), plain_state(reference)
    if {name: each.shape for name, each in own.items()} != {n: t.shape for n, t in other.items()}:
        raise Unkeepable("they are built otherwise than your model")
    return safetensors.torch.save({n: t for n, t in own.items() if not t.equal(other[n])})


def with_network(reference: nn.Module, content: bytes) -> nn.Module:
    """The reference, turned into the refit of `network_bytes`."""
    reference.load_state_dict(safetensors.torch.load(content), strict=False)
    return reference


def estimator_bytes(refit: Any) -> bytes:
    """In the format of skops, as one tensor."""
    from skops import io

    try:
        content = io.dumps(refit)
    except Exception as error:
        raise Unkeepable(f"skops cannot store them ({describe(error)[:80]})") from error
    if b"<lambda>" in content or b"<locals>" in content:
        raise Unkeepable("they hold a lambda or a local class")
    if any(f'"{name}"'.encode() in content for name in _TRAINING_ROWS):
        raise Unkeepable("they hold training rows")
    return safetensors.torch.save({_SKOPS: torch.frombuffer(bytearray(content), dtype=torch.uint8)})


def estimators_in(contents: list[bytes], model: Any) -> list[Any]:
    """The refits of `estimator_bytes`. They may name only classes that the user's `model` has."""
    from skops import io

    cure = "Run `rayx stability` again, with the libraries that you have now."
    with (
        blaming("The run's refits cannot be loaded", cure),
        warnings.catch_warnings(action="ignore"),
    ):
        trusted = io.get_untrusted_types(data=io.dumps(model))
        return [
            io.loads(safetensors.torch.load(content)[_SKOPS].numpy().tobytes(), trusted)
            for content in contents
        ]
