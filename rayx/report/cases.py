"""The cases of a run, as the columns that the report's script shows, sorts and filters."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rayx.analysis.stability import UNSTABLE
from rayx.report.paths import without_paths
from rayx.report.pictures import picture_url
from rayx.report.section import exact
from rayx.runs import Record
from rayx.trials.uncertainty import Uncertainty

_MOST_VALUES = 2_500_000
_MOST_PICTURE_BYTES = 6 * 2**20
_HEADINGS = {
    "label": "truth",
    "reference": "your model",
    "rival": "other decision",
    "chance": "chance (%)",
}


class Slider(NamedTuple):
    """What decides, at any ε, whether a case is contested."""

    costs: np.ndarray
    """(cases,): the extra loss of the model that decides otherwise, as an ε; NaN without one."""
    contested_from: np.ndarray
    """(cases,): the least ε at which that model meets all the bounds; NaN if it never does."""
    epsilon: float | None
    """The run's own. None if the loss is not bounded, so that ε plays no part."""
    relative: bool
    measure: str
    """What ε bounds."""
    other_bounds: str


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
    slider: Slider | None,
    rank: Any,
    weights: np.ndarray | None = None,
) -> dict[str, Any]:
    """The cases come in the order of `rank`, and the first get pictures.

    `table` starts with the ids. A case's verdict is made from those of `reference`,
    `chance` (unrounded), `rival` and `alternative` that it has. `features` are the user's cells.
    """
    order = np.argsort(np.asarray(rank, float), kind="stable")
    shown = [_column("sample", table.iloc[order, 0].astype(str))]
    for key, values in table.iloc[order, 1:].items():
        if key == "chance":
            words = values.ge(UNSTABLE).map({True: "unstable", False: "stable"})
            shown.append(_column("retraining", words.where(values.notna())))
            # Rounded down, so that no stable case shows the chance of an unstable one.
            shown.append(_column(key, np.floor(1000 * values) / 10))
        else:
            shown.append(_column(key, values if key == "label" else _rounded(values)))
    shown += [] if groups is None else [_column("group", pd.Series(groups).iloc[order])]
    room = _MOST_VALUES // max(1, len(table))
    features = pd.DataFrame() if features is None else features
    urls, left = [], _MOST_PICTURE_BYTES
    for at in order if pictures is not None else ():
        urls.append(picture_url(pictures[at]))
        if (left := left - len(urls[-1])) < 0:
            break
    return {
        "count": len(table),
        "columns": [own | {"name": _HEADINGS.get(own["name"], own["name"])} for own in shown],
        "features": [
            _column(name, own.iloc[order]) for name, own in features.iloc[:, :room].items()
        ],
        "omitted": max(0, features.shape[1] - room),
        "slider": slider
        and {
            **slider._asdict(),
            "costs": _numbers(slider.costs[order]),
            "contested_from": _numbers(slider.contested_from[order]),
        },
        "weights": None if weights is None else _numbers(weights[order]),
        "pictures": urls,
    }


def _rounded(values: pd.Series) -> pd.Series:
    """A model's figures, to four digits or all that stand before the point."""
    if values.dtype.kind != "f":
        return values
    return values.map(lambda value: float(f"{value:.0f}" if abs(value) >= 1e3 else f"{value:.4g}"))


def _numbers(values: np.ndarray) -> list[float | None]:
    """For JSON. A float32 gets the fewest digits that identify it."""
    numbers = (values.astype(str) if values.dtype == np.float32 else values).astype(float).tolist()
    return [
        (int(own) if own.is_integer() else own) if math.isfinite(own) else None for own in numbers
    ]


def _column(name: Any, values: pd.Series) -> dict[str, Any]:
    """Numbers, or else `levels` and the place of each case's. A script would round whole numbers
    beyond 2⁵³ and JSON has no infinity, so columns with those are text too.
    """
    if values.dtype.kind in "iuf" and values.nunique() > 2:
        is_single = str(values.dtype).lower() == "float32"
        numbers = values.to_numpy(np.float32 if is_single else float, na_value=np.nan)
        if not (abs(numbers) >= (np.inf if values.dtype.kind == "f" else 2**53)).any():
            return {"name": str(name), "values": _numbers(numbers)}
    codes, levels = pd.factorize(values)
    texts = [without_paths(exact(level)) for level in levels.array]
    return {"name": str(name), "values": codes.tolist(), "levels": texts}
