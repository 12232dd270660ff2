"""Fitting a checkpoint to a model: its prefix, its class count, and what is left over."""

import re
from collections.abc import Callable

import torch
from torch import nn

from rayx.core.errors import InputError, listing
from rayx.core.feedback import notice
from rayx.models.checkpoints import Checkpoint, State
from rayx.models.probe import check_probe

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")


def build_with_weights(
    build: Callable[[int], nn.Module], outputs: int, checkpoint: Checkpoint
) -> nn.Module:
    """`build(outputs)` with the checkpoint loaded, rebuilt if that has another class count."""
    model = build(outputs)
    keys = _match_keys(model, checkpoint)
    state = {key: checkpoint.tensors[theirs] for key, theirs in keys.items()}
    wrong = _wrong_shapes(model, state)
    counts = {state[key].shape[0] for key in wrong if state[key].ndim}
    if len(counts) == 1:
        rebuilt = build(counts.pop())
        if not _wrong_shapes(rebuilt, state):
            model, wrong = rebuilt, {}
    if wrong:
        shapes = (
            f"{key} is {tuple(state[key].shape)} there and {shape} in the model"
            for key, shape in wrong.items()
        )
        raise InputError(
            f"The weights in {checkpoint.name} do not fit the model: {listing(shapes, 3)}. Check "
            "--model, and that the data has the shape that the weights were trained on."
        )
    broken = [key for key, value in state.items() if value.isnan().any()]
    if broken:
        raise InputError(f"The weights in {checkpoint.name} hold NaN, in {listing(broken, 3)}.")
    model.load_state_dict(state, strict=False)
    check_probe(model.eval(), checkpoint.origin.get("probe"), checkpoint.name)
    used = set(keys.values())
    ignored = [key for key in checkpoint.tensors if key not in used]
    if ignored:
        notice(f"Ignored {len(ignored)} key(s) of {checkpoint.name}: {listing(ignored, 12)}.")
    return model


def _wrong_shapes(model: nn.Module, state: State) -> dict[str, tuple[int, ...]]:
    own = model.state_dict()
    return {
        key: tuple(own[key].shape)
        for key, value in state.items()
        if not nn.parameter.is_lazy(own[key]) and own[key].shape != value.shape
    }


def _match_keys(model: nn.Module, checkpoint: Checkpoint) -> dict[str, str]:
    """The checkpoint's key for each of the model's, under the prefix that explains the most."""
    own = {k: v for k, v in model.state_dict(keep_vars=True).items() if isinstance(v, torch.Tensor)}
    if not own:
        raise InputError("The model has no weights to load.")
    theirs = {_WRAPPERS.sub("", key): key for key in checkpoint.tensors}
    bare = {key: _WRAPPERS.sub("", key) for key in own}
    first = next(iter(bare.values()))
    # Either side may be wrapped: 'model.' in a Lightning checkpoint, 'backbone.' in the model.
    prefixes = [("", "")]
    prefixes += [(key.removesuffix(first), "") for key in theirs if key.endswith(f".{first}")]
    prefixes += [("", first.removesuffix(key)) for key in theirs if first.endswith(f".{key}")]
    prefixes.sort(key=lambda pair: "ema" in re.split(r"[._]", pair[0]))

    def matches(add: str, drop: str) -> dict[str, str]:
        wanted = {key: add + name.removeprefix(drop) for key, name in bare.items()}
        return {key: theirs[name] for key, name in wanted.items() if name in theirs}

    keys = max((matches(*pair) for pair in prefixes), key=len)
    loaded = {id(own[key]) for key in keys}  # Tied weights are often saved under one name only.
    missing = [
        key
        for key, value in own.items()
        if id(value) not in loaded and not key.endswith("num_batches_tracked")
    ]
    if missing:
        raise InputError(
            f"The weights in {checkpoint.name} do not fit the model: {len(missing)} of its "
            f"{len(own)} tensors are missing ({listing(missing, 3)}). The file has "
            f"{listing(checkpoint.tensors, 3)}. Check that --model is the one that was "
            "saved. If a library renames keys as it saves, load them in --model file.py:function."
        )
    return keys
