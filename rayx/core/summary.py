"""What every command returns."""

import html
import math
import numbers
from collections.abc import Mapping
from itertools import islice
from typing import Any

from rayx.core.credentials import without_credentials

_MOST_ROWS = 50


class Summary(dict[str, Any]):
    """The object that `--json` prints. Its keys can also be read as attributes."""

    def __init__(self, *entries: Any, **more: Any) -> None:
        super().__init__(*entries, **more)
        self.update({k: without_credentials(v) for k, v in self.items() if isinstance(v, str)})

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"this summary has no {name!r}, only {', '.join(self)}") from None

    def _repr_html_(self) -> str:
        """For a notebook. What is nested folds away."""
        return _as_html(strict_json(self))


def _as_html(value: Any) -> str:
    if not isinstance(value, dict | list):
        return html.escape(amount(value) if isinstance(value, float) else str(value))
    rows, items = [], value.items() if isinstance(value, dict) else enumerate(value)
    for name, own in islice(items, _MOST_ROWS):
        head, shown = html.escape(str(name)), _as_html(own)
        if isinstance(own, dict | list):
            folded = f"<details><summary>{len(own):,} entries</summary>{shown}</details>"
            shown = folded if own else ""
        rows.append(f'<tr><th>{head}</th><td style="text-align:left">{shown}</td></tr>')
    more = f"<p>and {len(value) - _MOST_ROWS:,} more</p>" * (len(value) > _MOST_ROWS)
    return f"<table>{''.join(rows)}</table>{more}"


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
