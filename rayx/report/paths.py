"""A report is handed over, so it does not say where on its author's machine anything lies."""

import re
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from rayx.core.credentials import without_credentials

_ROOT = r"(?:(?:file://)?/|[A-Za-z]:\\)"
_PATH = re.compile(
    rf"""(?<=['"]){_ROOT}[^'"\n]+(?=['"])"""  # Quotes hold it together if it has spaces.
    rf"""|(?<![^\s(\[=,“]){_ROOT}[^\s/\\]+[/\\][^\s,)\]”]*"""
    r"""|(?<=hf:)/[^\s']+"""
)


def short_path(path: object) -> str:
    """From the working directory if it lies in there, and otherwise its last part."""
    text = without_credentials(str(path)).removeprefix("file://")
    own: PurePath = PureWindowsPath(text) if text[1:3] == ":\\" else PurePath(text)
    if not own.is_absolute():
        return text
    here = Path.cwd()
    inside = own.is_relative_to(here) and here not in (Path(here.anchor), *Path.home().parents)
    return str(own.relative_to(here)) if inside else own.name


def without_paths(value: Any) -> Any:
    """Text with every absolute path shortened, and no credentials. Other values stay."""
    if not isinstance(value, str) or hasattr(value, "__html__") or value.startswith("data:image"):
        return value
    return _PATH.sub(lambda path: short_path(path[0]), without_credentials(value))
