"""The cases of a run, as the columns that the report's script shows, sorts and filters."""

import math
from typing import Any

import numpy as np
import pandas as pd

from rayx.report.paths import without_paths
from rayx.report.pictures import picture_url
from rayx.report.section import cell
from rayx.runs import Record
from rayx.trials.uncertainty import Uncertainty

_MOST_VALUES = 2_500_000
_MOST_PICTURE_BYTES = 6 * 2**20
_HEADINGS = {"label": "truth", "reference": "your model", "rival": "other decision"}


def of_predictions(found: Uncertainty, score: str, record: Record, groups: Any) -> dict[str, Any]:
    test, text = found.splits["test"], found.task.text
    columns = {
        "sample": record.samples("test")["id"],
        "label": text(found.labels["test"]),
        "prediction": text(test.predicted),
    }
    table = pd.DataFrame(
        columns | {"wrong": np.where(found.wrong("test"), "yes", "no"), score: test.scores[score]}
    )
    return explored(
        table, record.cells("test"), groups, record.thumbnails(), None, -test.scores[score]
    )


def explored(
    table: pd.DataFrame,
    features: pd.DataFrame | None,
    groups: Any,
    pictures: Any,
    costs: Any,
    rank: Any = None,
    weights: np.ndarray | None = None,
) -> dict[str, Any]:
    """The cases come in the order of their `costs`, or else of `rank`. The first get pictures."""
    order = np.argsort(np.asarray(rank if costs is None else costs, float), kind="stable")
    table = table.rename(columns=_HEADINGS)
    table = table if groups is None else table.assign(group=groups)
    room = _MOST_VALUES // max(1, len(table))
    features = pd.DataFrame() if features is None else features
    urls, left = [], _MOST_PICTURE_BYTES
    for at in order if pictures is not None else ():
        urls.append(picture_url(pictures[at]))
        if (left := left - len(urls[-1])) < 0:
            break
    return {
        "count": len(table),
        "columns": [_column(name, own.iloc[order]) for name, own in table.items()],
        "features": [
            _column(name, own.iloc[order]) for name, own in features.iloc[:, :room].items()
        ],
        "omitted": max(0, features.shape[1] - room),
        "costs": None if costs is None else _numbers(np.asarray(costs, float)[order]),
        "weights": None if weights is None else _numbers(weights[order], 7),
        "pictures": urls,
    }


def _numbers(values: np.ndarray, digits: int = 5) -> list[float | None]:
    return [
        float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values.tolist()
    ]


def _column(name: Any, values: pd.Series) -> dict[str, Any]:
    """Text is stored once, and each case has its number."""
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        numbers = values.to_numpy(float, na_value=np.nan)
        whole = not np.nansum(numbers % 1)
        return {"name": str(name), "values": _numbers(numbers, 15 if whole else 7)}
    codes, levels = pd.factorize(values)
    return {
        "name": str(name),
        "values": codes.tolist(),
        "levels": [without_paths(cell(level)) for level in levels],
    }
