"""Sending a user's objects to workers that cannot import the user's files."""

import io
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import ray
from ray import cloudpickle

from rayx.core.errors import blaming
from rayx.core.user_code import is_user_file

_ON_EVERY_NODE = ("rayx", "ray", "torch", "numpy", "__main__", "__mp_main__")


def _user_modules() -> Iterator[ModuleType]:
    library = sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if (
            isinstance(file, str)
            and isinstance(module, ModuleType)
            and module.__name__ == name
            and name.partition(".")[0] not in _ON_EVERY_NODE
            and not file.startswith(library)
            and "site-packages" not in file
            and "dist-packages" not in file
        ):
            yield module


@contextmanager
def user_code_by_value(only: Callable[[ModuleType], bool] | None = None) -> Iterator[None]:
    """In this block, Ray sends the code of classes and functions that are not installed."""
    already = cloudpickle.cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in filter(only, _user_modules()) if module.__name__ not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, value: Any) -> Any:
        # torch refuses to pickle a parametrized module because its class is made at run time,
        # which is no obstacle when classes travel by value.
        if type(value).__name__.startswith("Parametrized") and hasattr(value, "parametrizations"):
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)


def _pickled(value: Any) -> tuple[bytes, list[Any]]:
    stream, buffers = io.BytesIO(), list[Any]()
    _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
    return stream.getvalue(), buffers


class Package(NamedTuple):
    """An object, pickled for another process of the same user."""

    payload: bytes
    buffers: list[Any]
    import_path: list[str]

    @classmethod
    def of(cls, value: Any) -> "Package":
        cure = "Remove open files, locks and the like from it and from the globals that it uses."
        with blaming("The model or objective cannot be sent to the evaluators", cure):
            try:
                with user_code_by_value():
                    pickled = _pickled(value)
            except Exception:  # It may be of a library that is installed in an unusual place.
                with user_code_by_value(only=is_user_file):
                    pickled = _pickled(value)
        return cls(*pickled, [str(Path(entry).absolute()) for entry in sys.path])

    def open(self) -> Any:
        # Some things, such as a cached function, travel only by name. On the sender's machine they
        # can be imported from where it found them.
        sys.path += [e for e in self.import_path if e not in sys.path and Path(e).is_dir()]
        return cloudpickle.loads(self.payload, buffers=self.buffers)


class Shipment:
    """An object in the object store. Its arrays cross to a node once, and are shared there."""

    def __init__(self, value: Any) -> None:
        self._ref = ray.put(Package.of(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shipment) and self._ref == other._ref

    def __hash__(self) -> int:
        return hash(self._ref)

    def open(self) -> Any:
        return ray.get(self._ref).open()
