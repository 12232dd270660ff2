"""Fitting a checkpoint to a model: its prefix, its class count, and what is left over."""

import re
from collections.abc import Callable

import torch
from torch import nn

from rayx.core.errors import InputError, listing, plural
from rayx.core.feedback import notice
from rayx.models.checkpoints import Checkpoint, State
from rayx.models.probe import check_probe

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_OF_TRAINING = re.compile(
    r"^[^.]*(optim|sched|scaler|rng|callbacks|loops)|^(opt|epoch|step|global_step|(best_)?loss)\b"
    r"|\bstate\.\d+\.\w+$|\bparam_groups\b|(num_batches_tracked|n_averaged)$"
)
_OPTIONAL = ("num_batches_tracked", "length_divisor")
"""Buffers that batch norm and `rayx.hcm.Arc` can be loaded without."""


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
    if ignored := _left_over(checkpoint, keys):
        _check_as_deep(checkpoint, keys, ignored)
        cure = "Check that --model is the one that was saved."
        if "config" in checkpoint.origin and all(map(is_averaged, ignored)):
            cure = "They are a moving average, which --ema takes instead."
        notice(
            f"The model has no place for {plural(len(ignored), 'tensor')} of {checkpoint.name}: "
            f"{listing(ignored, 3)}. {cure}"
        )
    return model


def is_averaged(name: str) -> bool:
    """Whether a key or a file is named like a moving average of weights: model_ema.pt."""
    return bool({"ema", "swa"} & set(re.split(r"[^a-z]+", name.lower())))


def _left_over(checkpoint: Checkpoint, keys: dict[str, str]) -> list[str]:
    """The tensors that the model did not take, other than the state of its training."""
    used = set(keys.values())
    left = (key for key in checkpoint.tensors if key not in used)
    return [key for key in left if not _OF_TRAINING.search(key.lower())]


def _check_as_deep(checkpoint: Checkpoint, keys: dict[str, str], left: list[str]) -> None:
    """A deeper network's weights fit a shallower one, as those of ResNet-34 do ResNet-18."""
    own, theirs = next(iter(keys.items()))
    prefix = theirs.removesuffix(own) if theirs.endswith(own) else ""

    def unnumbered(key: str) -> str:
        return prefix + re.sub(r"(?<![^.])\d+\.", "0.", key.removeprefix(prefix))

    kinds = set(map(unnumbered, keys.values()))
    if further := [key for key in left if key.startswith(prefix) and unnumbered(key) in kinds]:
        raise InputError(
            f"The weights in {checkpoint.name} are of a network with more layers than the model: "
            f"{listing(further, 3)}. Check that --model is the one that was saved."
        )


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
    prefixes.sort(key=lambda pair: is_averaged(pair[0]))

    def matches(add: str, drop: str) -> dict[str, str]:
        wanted = {key: add + name.removeprefix(drop) for key, name in bare.items()}
        return {key: theirs[name] for key, name in wanted.items() if name in theirs}

    keys = max((matches(*pair) for pair in prefixes), key=len)
    loaded = {id(own[key]) for key in keys}  # Tied weights are often saved under one name only.
    missing = [key for key, value in own.items() if id(value) not in loaded]
    missing = [key for key in missing if not key.endswith(_OPTIONAL)]
    if missing:
        raise InputError(
            f"The weights in {checkpoint.name} do not fit the model: {len(missing)} of its "
            f"{len(own)} tensors are missing ({listing(missing, 3)}). The file has "
            f"{listing(checkpoint.tensors, 3)}. Check that --model is the one that was "
            "saved. If a library renames keys as it saves, load them in --model file.py:function."
        )
    return keys
