"""`path/file.py:function`, the way a user names their own model, data or trainable."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from rayx.core.errors import InputError, describe, nearest

PRIVATE_PREFIX = "_rayx_user_"


def is_user_file(module: ModuleType) -> bool:
    """Whether `load_function` ran it. It then has no name by which to import it."""
    return module.__name__.startswith(PRIVATE_PREFIX)


def names_a_function(spec: object) -> bool:
    return isinstance(spec, str | Path) and (".py:" in str(spec) or str(spec).endswith(".py"))


def load_function(spec: str | Path) -> Callable[..., Any]:
    """Run the file as Python would run a script, so that it can import its neighbours."""
    file, separator, name = str(spec).rpartition(".py:")
    if not separator:
        raise InputError(f"Name the function too: {spec}:function.")
    path = Path(f"{file}.py").expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no file {file}.py.")
    # The name is private, so that a user's models.py or trainables.py shadows nothing.
    digest = hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
    module_name = PRIVATE_PREFIX + digest
    if module_name not in sys.modules:
        module_spec = importlib.util.spec_from_file_location(module_name, path)
        assert module_spec and module_spec.loader
        module = sys.modules[module_name] = importlib.util.module_from_spec(module_spec)
        if str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))
        try:
            module_spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            del sys.modules[module_name]
            raise InputError(f"Importing {file}.py raised {describe(error)}") from error
    found = vars(sys.modules[module_name])
    if not callable(found.get(name)):
        public = [key for key, value in found.items() if callable(value) and key[0] != "_"]
        raise InputError(f"{file}.py has no function {name!r}. {nearest(name, public)}")
    return found[name]


def call(function: Callable[..., Any], *given: Any, **arguments: Any) -> Any:
    """Call a user's function; its failure is a mistake to report, not a crash of rayx."""
    try:
        return function(*given, **arguments)
    except InputError:
        raise
    except Exception as error:
        name = getattr(function, "__name__", "The function")
        raise InputError(f"{name}() raised {describe(error)}") from error
