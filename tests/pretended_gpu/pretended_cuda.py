"""Makes torch believe in one CUDA device.

Every number is computed on the CPU, but each storage has a tag that says where it would lie. A call
that CUDA would refuse goes through, and adds a line to the file $PRETENDED_GPU_LOG, so that no
fallback can hide it. Each process that computes on the device adds one line too, which starts with
"used". Nothing here knows of kernels, memory or speed.
"""

import os
import threading
import traceback
from functools import cache

import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cuda:0")
MOVES = {"to", "cpu", "cuda", "type_as"}
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "mv", "bmm", "dot", "einsum"}
ACROSS = {"copy_", "__set__", "backward", "_has_compatible_shallow_copy_type", "is_same_size"}
ACROSS |= {"expand_as", "view_as", "reshape_as"}
"""These take tensors from both sides, and their result lies with the first."""


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def storage_of(tensor):
    """None for the kinds that have none, such as those of torch.export."""
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        return tensor.untyped_storage() if plain and tensor.layout == torch.strided else None


def is_there(tensor):
    return hasattr(storage_of(tensor), "on_the_gpu")


def placed(result, there):
    for tensor in tensors_in(result) if there else ():
        if (storage := storage_of(tensor)) is not None:
            storage.on_the_gpu = True
    return result


@cache
def log(line):
    with open(os.environ["PRETENDED_GPU_LOG"], "a") as file:  # noqa: PTH123
        file.write(f"{line}\n")


def refuse(what):
    own = [at for at in traceback.extract_stack() if at.filename != __file__]
    caller = [at for at in own if "site-packages" not in at.filename][-1]
    log(f"{what}, at {caller.filename}:{caller.lineno}")


def kind_of(device):
    return "cuda" if isinstance(device, int) else torch.device(device).type


def attribute(getter, tensor):
    name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
    if name not in ("device", "is_cuda", "is_cpu", "grad") or not is_there(tensor):
        return value
    return (
        placed(value, True) if name == "grad" else {"device": DEVICE}.get(name, name == "is_cuda")
    )


def moved(name, function, tensor, rest, options):
    if name in ("cpu", "cuda"):
        target, function, rest, options = name, torch.Tensor.to, ["cpu"], {}
    elif rest and isinstance(rest[0], torch.Tensor):
        target = "cuda" if is_there(rest[0]) else "cpu"
    elif rest and isinstance(rest[0], str | torch.device):
        target = kind_of(rest[0])
        rest = ["cpu" if target == "cuda" else target, *rest[1:]]
    elif options.get("device") is not None:
        target = kind_of(options["device"])
        options = options | {"device": "cpu" if target == "cuda" else target}
    else:
        target = "cuda" if is_there(tensor) else "cpu"
    result = function(tensor, *rest, **options)
    if (target == "cuda") != is_there(tensor) and storage_of(result) is storage_of(tensor):
        result = result.clone()
    return placed(result, target == "cuda")


def made(name, function, arguments, options):
    """By a call that names a device."""
    if there := kind_of(options["device"]) == "cuda":
        options = options | {"device": "cpu"}
        if options.get("generator") is not None:
            refuse(f"{name} with a generator of the CPU")
    result = function(*arguments, **options)
    shared = name in ("as_tensor", "asarray")
    return placed(result.clone() if shared and there != is_there(result) else result, there)


def objection(name, arguments, options, tensors):
    """Why CUDA would refuse a call with at least one of its tensors, if it would."""
    if name in ("numpy", "__array__", "__reduce_ex__"):
        return f"{name} of a tensor on the GPU"
    if name in PRODUCTS and not tensors[0].is_floating_point():
        return f"{name} of whole numbers"
    if options.get("generator") is not None:
        return f"{name} with a generator of the CPU"
    if name in ("__getitem__", "__setitem__"):
        whole, indices = (
            is_there(arguments[0]),
            [own for own in tensors_in(arguments[1]) if own.ndim],
        )
        if not whole and any(map(is_there, indices)):
            return "an index on the GPU into a tensor on the CPU"
        values = [own for own in tensors_in(arguments[2:]) if own.ndim and indices]
        return "putting across devices" if any(is_there(own) != whole for own in values) else None
    stray = [own for own in tensors if not is_there(own) and (own.ndim or name in ("cat", "stack"))]
    mixes = stray and name not in {*ACROSS, "grad"} and not name.startswith("new_")
    return f"{name} of tensors on both devices" if mixes else None


def follows_the_first(name):
    in_place = name.endswith("_") and not name.endswith("__")
    in_place |= name.startswith("__i") and name not in ("__invert__", "__iter__")
    return in_place or name in {*ACROSS, "__getitem__", "__setitem__"} or name.startswith("new_")


class Pretending(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        if name == "__get__":
            return attribute(function, arguments[0])
        if name in MOVES and isinstance(arguments[0], torch.Tensor):
            return moved(name, function, arguments[0], arguments[1:], options)
        if name in ("_parse_to", "device"):
            return function(*arguments, **options)
        if options.get("device") is not None:
            return made(name, function, arguments, options)
        tensors = list(tensors_in([arguments, options]))
        if not any(map(is_there, tensors)):
            return function(*arguments, **options)
        log(f"used by {os.getpid()}")
        if why := objection(name, arguments, options, tensors):
            refuse(why)
        result = function(*arguments, **options)
        if name == "grad":  # Each gradient lies with its input.
            inputs = tensors_in(arguments[1] if len(arguments) > 1 else options["inputs"])
            pairs = zip(result, inputs, strict=True)
            return tuple(g if g is None else placed(g.clone(), is_there(x)) for g, x in pairs)
        return placed(result, is_there(tensors[0]) or not follows_the_first(name))


def pretend():
    answers = {"is_available": True, "device_count": 1, "get_device_name": "a pretended GPU"}
    answers |= dict.fromkeys(["is_bf16_supported", "is_current_stream_capturing"], False)
    answers |= dict.fromkeys(["set_per_process_memory_fraction", "empty_cache", "synchronize"])
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    for name in (
        own for own in vars(torch.optim.Optimizer) if own.endswith("capture_health_check")
    ):
        setattr(torch.optim.Optimizer, name, lambda _: None)
    begin = threading.Thread._bootstrap_inner

    def begin_pretending(thread):  # A mode holds for one thread.
        with Pretending():
            begin(thread)

    threading.Thread._bootstrap_inner = begin_pretending
    Pretending().__enter__()
