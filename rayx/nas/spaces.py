"""What `--space` may name."""

from typing import Any

from rayx.core.errors import InputError, listing, nearest
from rayx.core.user_code import call, load_function, names_a_function
from rayx.nas.darts import Darts
from rayx.nas.mlp import MLPs
from rayx.nas.nb201 import NB201
from rayx.nas.space import Space

BUILT_IN: dict[str, type[Space]] = {"nb201": NB201, "darts": Darts, "mlp": MLPs}


def find_space(space: Any) -> tuple[str, Space]:
    """The name and the space, from a built-in name, a space, its class, or `file.py:function`."""

    if names_a_function(space):
        space = load_function(space)
    elif isinstance(space, str):
        name = space.lower().replace("-", "").replace("_", "").replace("nasbench", "nb")
        if name not in BUILT_IN:
            raise InputError(
                f"There is no space {space!r}. {nearest(space, BUILT_IN)} Your own is named as "
                "file.py:function."
            )
        space = BUILT_IN[name]
    space = call(space) if callable(space) else space
    missing = [name for name in ("sample", "mutate", "graph", "build") if not hasattr(space, name)]
    if missing:
        raise InputError(f"The space {type(space).__name__} lacks the method {listing(missing)}.")
    names = {kind: name for name, kind in BUILT_IN.items()}
    return names.get(type(space), f"user:{type(space).__name__}"), space
