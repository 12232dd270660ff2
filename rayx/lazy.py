"""Public names that are imported on first use, so that nobody waits for torch or Ray in vain."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__` for `package`; `homes` maps each name to its module within it."""

    def __getattr__(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{homes[name]}")
        return (
            module if homes[name] == name and not hasattr(module, name) else getattr(module, name)
        )

    return __getattr__
