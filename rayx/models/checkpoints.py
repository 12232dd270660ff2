"""Reading and writing files of weights. No code in a file is ever run."""

import io
import json
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from rayx.core.errors import InputError, describe
from rayx.core.location import Location
from rayx.runs.arrays import undamaged
from rayx.runs.layout import WEIGHTS

State = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    tensors: State
    """Every tensor in the file, under its dotted path."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """What rayx saved with weights of its own: the preprocessing and the cut of the splits."""


def read_checkpoint(weights: Any) -> Checkpoint:
    """A safetensors file, a torch checkpoint, a rayx run folder or a state dict."""
    if isinstance(weights, Checkpoint):
        return weights
    if isinstance(weights, str) and "://" in weights:
        place = Location.of(weights)
        is_file = weights.partition("?")[0].endswith(".safetensors")
        return stored_checkpoint(place if is_file else place / WEIGHTS)
    weights = weights.state_dict() if isinstance(weights, nn.Module) else weights
    if isinstance(weights, Mapping):
        return Checkpoint("the state dict", _tensors_in(weights))
    path = Path(weights).expanduser()
    if path.is_dir():
        usual = (path / name for name in (WEIGHTS, "model.safetensors", "pytorch_model.bin"))
        path = next(filter(Path.is_file, usual), path / WEIGHTS)
    if not path.is_file():
        raise InputError(f"There is no weights file {path}.")
    return from_bytes(str(path), path.read_bytes())


def from_bytes(path: str, content: bytes) -> Checkpoint:
    try:
        if content[8:9] == b"{":
            return from_safetensors(path, content)
        tensors = _tensors_in(_load_weights_only(content))
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as safetensors or as a checkpoint of plain tensors "
            f"({describe(error)[:80]}). It may be damaged, or hold more than the safe loader "
            "reads. Save it with torch.save(model.state_dict(), path)."
        ) from None
    if not tensors:
        raise InputError(
            f"{path} holds no state dict; it may be a pickled model, which rayx does not unpickle. "
            "Save it with torch.save(model.state_dict(), path)."
        )
    return Checkpoint(path, tensors)


def metadata_of(content: bytes) -> dict[str, str]:
    """A safetensors file's metadata, which the library offers only for files on disk."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return header.get("__metadata__") or {}


def from_safetensors(name: str, content: bytes) -> Checkpoint:
    tensors = safetensors.torch.load(content)
    return Checkpoint(name, tensors, json.loads(metadata_of(content).get("rayx", "{}")))


def stored_checkpoint(file: Location) -> Checkpoint:
    """The weights in a run folder, wherever that is."""
    with undamaged(file):
        return from_safetensors(str(file), file.read())


def plain_state(model: nn.Module) -> State:
    # Cloned, because safetensors refuses tied weights that share memory.
    return {
        key: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for key, value in _tensors_in(model.state_dict()).items()
    }


def serialize_weights(model: nn.Module, origin: Mapping[str, Any]) -> bytes:
    return safetensors.torch.save(plain_state(model), {"rayx": json.dumps(origin)})


class _Inert:
    """Stands in for an object of an unknown class in a checkpoint, and does nothing."""

    def __new__(cls, *_: Any) -> "_Inert":
        return super().__new__(cls)

    def __setstate__(self, _: Any) -> None:
        pass


def _stand_in(name: str) -> type:
    """An inert class for that name. The loader fills dicts and lists, so those become real ones."""
    for end, kind in (("dict", OrderedDict), ("list", list), ("deque", list)):
        if name.lower().endswith(end):
            return type("StandIn", (), {"__new__": lambda *_, kind=kind: kind()})
    return type("StandIn", (_Inert,), {})


def _load_weights_only(content: bytes) -> Any:
    """Load with torch's weights-only loader, which refuses the settings objects that Lightning
    and many scripts save beside the weights. Their classes are swapped for inert ones.
    """
    # Only the newer, zipped format can be asked what it holds.
    scalars = (f"numpy.{core}.multiarray.scalar" for core in ("core", "_core"))
    unsafe = ["argparse.Namespace", "numpy.dtype", *scalars]
    if zipfile.is_zipfile(io.BytesIO(content)):
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))
    stand_ins: list[Any] = [(_stand_in(name), name) for name in unsafe]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def _tensors_in(content: Any, prefix: str = "") -> State:
    if isinstance(content, torch.Tensor):
        return {prefix[:-1]: content} if prefix else {}
    if isinstance(content, tuple | list) and not prefix:
        content = dict(enumerate(content))
    if not isinstance(content, Mapping):
        return {}
    return {
        path: tensor
        for key, value in content.items()
        for path, tensor in _tensors_in(value, f"{prefix}{key}.").items()
    }


def has_weights(model: nn.Module, weights: Mapping[str, torch.Tensor]) -> bool:
    own = plain_state(model)
    return own.keys() == weights.keys() and all(torch.equal(own[key], weights[key]) for key in own)
