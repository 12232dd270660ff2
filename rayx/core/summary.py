"""What every command returns."""

import math
import numbers
from collections.abc import Mapping
from typing import Any


class Summary(dict[str, Any]):
    """The object that `--json` prints. Its keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"this summary has no {name!r}, only {', '.join(self)}") from None


def strict_json(value: Any) -> Any:
    """`value` in types that every JSON parser reads: NaN becomes null and ±∞ '[-]inf'."""
    if isinstance(value, Mapping):
        return {str(key): strict_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return strict_json(value.tolist())
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | numbers.Real):
        return value
    return str(value)


def amount(value: float) -> str:
    """With four digits, or all that stand before the point: 0.01234, 52,310."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
