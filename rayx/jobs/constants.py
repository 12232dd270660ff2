"""Text that is the same in every trial's config, such as a token. A run keeps it only where it is
needed to build a model or to go on.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rayx.tables.frames import json_rows

_DIGEST = "sha256:"
_OF_A_RANGE = ("choice", "scale")
_WHOLE_CONFIGS = ("*.pkl", "*/params.*", "experiment_state-*.json")


def leaves(space: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """A space's ranges and constants, by flat names such as 'optimizer/lr'."""
    found: dict[str, Any] = {}
    for key, value in space.items():
        nested = isinstance(value, Mapping) and value
        found |= leaves(value, f"{prefix}{key}/") if nested else {f"{prefix}{key}": value}
    return found


def varies(value: Any) -> bool:
    """Whether `value` is a Tune domain, or a list or dict that holds one."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(varies, value.values() if isinstance(value, Mapping) else value))
    return hasattr(value, "get_sampler")


def text_constants(*spaces: Mapping[Any, Any]) -> set[str]:
    """The flat names of the constants that all `spaces` share, other than numbers."""
    first, *others = map(leaves, spaces)
    return {
        name
        for name, value in first.items()
        if not (varies(value) or hasattr(value, "described"))
        and not isinstance(value, int | float | None)
        and all(name in other and repr(other[name]) == repr(value) for other in others)
    }


def without(config: Mapping[Any, Any], names: Collection[str], prefix: str = "") -> dict[Any, Any]:
    """A nested config without the values that have these flat names."""
    kept = {}
    for key, value in config.items():
        if f"{prefix}{key}" in names:
            continue
        if not (isinstance(value, Mapping) and value):
            kept[key] = value
        elif inner := without(value, names, f"{prefix}{key}/"):
            kept[key] = inner
    return kept


def digested(outline: Any) -> Any:
    """The outline of a space, with a digest in place of each constant text. It still tells one
    space from another.
    """
    if isinstance(outline, dict):
        return {k: own if k in _OF_A_RANGE else digested(own) for k, own in outline.items()}
    if isinstance(outline, list):
        return list(map(digested, outline))
    if isinstance(outline, str) and not outline.startswith(_DIGEST):
        return _DIGEST + hashlib.sha256(outline.encode()).hexdigest()[:12]
    return outline


def clear_tune_folder(folder: Path, names: Collection[str]) -> None:
    """Take the constants out of the trials' logs, and delete Tune's other copies of the configs."""
    if not names:
        return
    for file in [file for pattern in _WHOLE_CONFIGS for file in folder.glob(pattern)]:
        file.unlink()
    for file in folder.glob("*/result.json"):
        reports = json_rows(file.read_text(), Counter())
        cleared = (own | {"config": without(own.get("config", {}), names)} for own in reports)
        file.write_text("".join(f"{json.dumps(report)}\n" for report in cleared))
