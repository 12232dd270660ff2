"""`path/file.py:function`, the way a user names their own model, data or trainable."""

import ast
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from rayx.core.errors import InputError, describe, nearest
from rayx.core.overwriting import files_opened, will_read

PRIVATE_PREFIX = "_rayx_user_"
_opened_on_import: dict[str, list[str]] = {}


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
            with files_opened() as _opened_on_import[module_name]:
                module_spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            del sys.modules[module_name]
            raise InputError(f"Importing {file}.py raised {describe(error)}") from error
    found = vars(sys.modules[module_name])
    if not callable(found.get(name)):
        public = [key for key, value in found.items() if callable(value) and key[0] != "_"]
        raise InputError(f"{file}.py has no function {name!r}. {nearest(name, public)}")
    will_read([path, *_opened_on_import[module_name], *_files_spelt_out(path, name)])
    return found[name]


def _files_spelt_out(script: Path, function: str) -> list[Path]:
    """The files that a function or its script's top level names. Libraries such as XGBoost read
    files without Python's knowledge.
    """
    texts = [
        node.value
        for statement in ast.parse(script.read_bytes()).body
        if getattr(statement, "name", function) == function and not isinstance(statement, ast.If)
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    paths = (folder / text for text in texts for folder in (Path(), script.parent))
    return list(filter(os.path.isfile, paths))


def call(function: Callable[..., Any], *given: Any, **arguments: Any) -> Any:
    """Call a user's function; its failure is a mistake to report, not a crash of rayx."""
    try:
        with files_opened() as opened:
            result = function(*given, **arguments)
    except InputError:
        raise
    except Exception as error:
        name = getattr(function, "__name__", "The function")
        raise InputError(f"{name}() raised {describe(error)}") from error
    will_read(opened)
    return result
