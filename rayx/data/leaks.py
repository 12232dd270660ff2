"""Columns that give the label away by themselves, as one that was filled in afterwards does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import listing
from rayx.core.feedback import notice
from rayx.tables.cells import MISSING

_MOST_ROWS, _FEW_VALUES, _FEWEST_ERRORS = 10_000, 12, 20
_OF_CODES, _OF_MEASUREMENTS, _CORRELATION = 0.1, 0.02, 0.999
"""The share of a blind guess's errors that a leak leaves. An honest measurement can leave few: the
width of a petal leaves 6% of them in Fisher's irises.
"""


def notice_leaks(values: np.ndarray, targets: np.ndarray, schema: Mapping[str, Any]) -> None:
    """`values` are a table's inputs, as `matrix` gives them."""
    rows = np.random.default_rng(0).permutation(len(values))[:_MOST_ROWS]
    labels = targets[rows].reshape(len(rows), -1).T
    for label, own in zip(schema.get("labels") or [schema["label"]], labels, strict=True):
        kinds, classes = np.unique(own, return_inverse=True)
        has_classes = "classes" in schema or len(kinds) <= 2
        found = []
        for at, name in enumerate(schema["columns"]):
            cells, names = values[rows, at], schema["categories"].get(name)
            how = _tells(cells, names, classes) if has_classes else _follows(cells, names, own)
            found += [f"{name} ({how})"] if how else []
        if found:
            notice(
                f"{label} is given away by one column alone: {listing(found)}. If that is known "
                "only afterwards, leave it out with --drop."
            )


def _tells(cells: np.ndarray, names: list[str] | None, classes: np.ndarray) -> str | None:
    blind = len(classes) - np.bincount(classes).max()
    if blind < _FEWEST_ERRORS:
        return None
    gaps = [at for at, name in enumerate(names or ()) if name.lower() in MISSING]
    empty = np.isnan(cells) | np.isin(cells, gaps)
    distinct, keys = np.unique(cells, return_inverse=True)
    if empty.any() and (errors := _lookup_errors(empty * 1, classes)) <= _OF_CODES * blind:
        return f"by being empty or filled, in {1 - errors / len(classes):.0%} of rows"
    if names or len(distinct) <= _FEW_VALUES:
        errors, most = _lookup_errors(keys, classes), _OF_CODES * blind
    else:  # A row's neighbour by this column has its class, but for one change between classes.
        changes = np.count_nonzero(np.diff(classes[np.argsort(keys, kind="stable")]))
        errors, most = max(0, changes - classes.max()) // 2, _OF_MEASUREMENTS * blind / 2
    return f"in {1 - errors / len(classes):.0%} of rows" if errors <= most else None


def _lookup_errors(keys: np.ndarray, classes: np.ndarray) -> int:
    """The errors of giving each row the commonest class of its key in the other half of rows."""
    errors = 0
    even, odd = slice(0, None, 2), slice(1, None, 2)
    for seen, unseen in ((even, odd), (odd, even)):
        counts = np.zeros((keys.max() + 1, classes.max() + 1))
        np.add.at(counts, (keys[seen], classes[seen]), 1)
        guesses = (counts + counts.sum(0) / (2 * len(keys))).argmax(1)
        errors += int((guesses[keys[unseen]] != classes[unseen]).sum())
    return errors


def _follows(cells: np.ndarray, names: list[str] | None, amounts: np.ndarray) -> str | None:
    known = ~np.isnan(cells)
    if names or known.sum() < max(_FEWEST_ERRORS, len(cells) / 2) or np.ptp(cells[known]) == 0:
        return None
    ranks = pd.DataFrame({"x": cells, "y": amounts}).corr("spearman").iloc[0, 1]
    return f"a rank correlation of {ranks:.3f}" if abs(ranks) >= _CORRELATION else None
