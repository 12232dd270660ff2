"""What a table's columns held in training, and how far a row's cells lie from that."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from rayx.core.outcomes import Outcomes
from rayx.data import sparse
from rayx.data.column_types import type_of
from rayx.data.columns import input_columns, matrix, number_of, words_of
from rayx.data.schema import Encoder, Schema, text_of
from rayx.data.split import Split
from rayx.runs import Record, RunWriter, layout
from rayx.runs.record import read_json

_TAIL, _FEWEST = 0.01, 5
"""A spread is measured out to this share of the rows, but never to fewer rows than this."""
_MOST_RELATED, _RIDGE, _REACH = 100, 0.01, 25
_CELLS_FITTED, _CELLS_AT_ONCE = 2**23, 2**21
_NUMBERS = ("unit", "centre", "below", "above", "zero", "missing", "fraction", "new")


class Profile(nn.Module):
    """Scores each cell by its distance from the training rows, in standard deviations.

    A number is measured on a logarithmic scale, both from its column's median and from what the
    row's other numbers predict. An event that a share p of the training rows had, such as a new
    category, lies √((1 − p) / p) away. docs/run-format.md describes `saved`.
    """

    def __init__(self, saved: dict[str, Any], schema: Schema) -> None:
        super().__init__()
        self.saved, self._schema, columns = saved, schema, saved["columns"]
        self.names = np.array([own["name"] for own in columns], object)
        self._places = [
            {name: at for at, name in enumerate(own.get("categories", ()))} for own in columns
        ]
        numbers = [[own.get(key, key == "unit") for own in columns] for key in _NUMBERS]
        self._numbers = torch.tensor(numbers, dtype=torch.float64)
        self._related = torch.tensor(saved.get("related", []), dtype=torch.long)
        self._residuals = torch.tensor(saved.get("residuals", []), dtype=torch.float64)

    @classmethod
    def fitted(
        cls, train: Split, schema: Schema, coded: Collection[str] = (), *, private: bool = False
    ) -> Self:
        """`coded` names columns of an estimator that are categories although they hold numbers."""
        step = 1 + len(train) // max(10_000, _CELLS_FITTED // len(schema["columns"]))
        train = train.take(slice(None, None, step))
        if "estimator" in schema:
            types, fewest = schema["estimator"].get("types", {}), _FEWEST if private else 1
            columns = [
                _of_cells(name, cells, types.get(name) or type_of(cells), name in coded, fewest)
                for name, cells in _cells(train, schema).items()
            ]
        else:
            kinds = dict.fromkeys(schema["categories"], "category")
            columns = [{"name": n, "kind": kinds.get(n, "number")} for n in schema["columns"]]
        values = cls({"columns": columns}, schema).values(train)
        columns = [own | _statistics(values[:, at], own["kind"]) for at, own in enumerate(columns)]
        deviations = cls({"columns": columns}, schema)._deviations(torch.from_numpy(values))
        return cls({"columns": columns, **_relations(values, deviations.numpy())}, schema)

    def values(self, samples: Split) -> np.ndarray:
        """(samples, columns): numbers with NaN for gaps, and categories as positions or −1."""
        if "estimator" not in self._schema:
            return np.array(samples.inputs, float)
        each = zip(_cells(samples, self._schema).items(), self.saved["columns"], strict=True)
        mark = samples.table.attrs.get("decimal")
        columns = [
            _as_numbers(cells, own["kind"], places, mark)
            for ((_, cells), own), places in zip(each, self._places, strict=True)
        ]
        return np.stack(columns, 1).clip(-1e100, 1e100)

    def _deviations(self, values: Tensor) -> Tensor:
        """Signed, from each column's median. 0 for a gap, a category and an ordinary zero."""
        unit, centre, below, above, zero = self._numbers[:5]
        offsets = (values / unit).asinh() - centre
        deviations = offsets * torch.where(offsets < 0, below, above)
        return deviations.masked_fill(values.isnan() | (values == 0) & (zero > 0), 0)

    def _distances(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Of each cell, (samples, columns): by itself, and also given the rest of its row."""
        deviations, (missing, fraction, new) = self._deviations(values), self._numbers[5:]
        events = missing * values.isnan() + fraction * (values % 1 > 0) + new * (values < 0)
        alone = deviations.abs().maximum(events)
        if not len(self._related):
            return alone, alone
        complete = (values[:, self._related].abs() > 0).all(1, keepdim=True)
        residuals = (deviations[:, self._related] @ self._residuals).abs() * complete
        return alone, alone.maximum(torch.zeros_like(alone).index_copy(1, self._related, residuals))

    def forward(self, values: Tensor) -> Tensor:
        """Each row's largest distance. It is rounded, so that no cell can be worked out from it."""
        return (self._distances(values.double())[1].amax(1) * 10).round() / 10

    def scores(self, samples: Split) -> np.ndarray:
        return np.concatenate([self(own).numpy() for own in self._blocks(samples)])

    def _blocks(self, samples: Split) -> Iterator[Tensor]:
        parts = samples.batches(1 + _CELLS_AT_ONCE // len(self.names))
        return (torch.from_numpy(self.values(part)) for part in parts)

    def causes(self, samples: Split) -> np.ndarray:
        """The name of each row's most unusual column."""
        alone, together = self._distances(torch.from_numpy(self.values(samples)))
        # Two columns that contradict each other are equally far off. Blame the odder one.
        return self.names[(together + alone / 2).argmax(1).numpy()]

    def counts(self, samples: Split) -> np.ndarray:
        """A histogram of each column, (columns, bins): gaps, then zeros or new categories, and then
        tenths of a standard deviation, or the categories in their order.
        """
        counts, width = np.zeros((len(self.names), 2 * _REACH + 3), int), len(self.names)
        categorical = self._numbers[-1] > 0
        for values in self._blocks(samples):
            steps = (10 * self._deviations(values)).round() + _REACH
            bins = 2 + torch.where(categorical, values, steps).clip(0, 2 * _REACH)
            bins[values == -1.0 * categorical], bins[values.isnan()] = 1, 0
            np.add.at(counts, (np.arange(width), bins.long().numpy()), 1)
        return counts


def _cells(samples: Split, schema: Schema) -> Any:
    found = input_columns(samples.table, schema, "The table")
    return samples.cells[found].set_axis(schema["columns"], axis=1)


def _spellings(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's position among the distinct values, and those as text, with '' for a gap."""
    which, distinct = pd.factorize(cells, use_na_sentinel=False)
    return which, ["" if pd.isna(value) else text_of(value).casefold() for value in distinct]


def _of_cells(
    name: str, cells: pd.Series, kind: Mapping[str, Any], coded: bool, fewest: int
) -> dict[str, Any]:
    """A column's `kind`, and those of its `categories` that at least `fewest` rows have."""
    if name == sparse.COLUMN:
        return {"name": name, "kind": "sparse"}
    if not (coded or kind.get("text") or kind["dtype"] == "category"):
        return {"name": name, "kind": "number"}
    which, spellings = _spellings(cells)
    counts = pd.Series(np.bincount(which), spellings).groupby(level=0).sum()
    counts = counts.drop("", errors="ignore").sort_values(ascending=False, kind="stable")
    if not coded and kind.get("text") and len(counts) > max(12, len(cells) / 2):
        return {"name": name, "kind": "text"}
    return {"name": name, "kind": "category", "categories": list(counts.index[counts >= fewest])}


def _as_numbers(cells: pd.Series, kind: str, places: Mapping[str, int], mark: Any) -> np.ndarray:
    """Free text counts by its length, and a row of a sparse matrix by its largest entry."""
    if kind == "sparse":
        return abs(sparse.from_cells(cells, None)).max(1).toarray().ravel()
    if kind == "text":
        return words_of(cells).map(len).to_numpy(float)
    if kind == "category":
        which, spellings = _spellings(cells)
        return np.array([places.get(own, -1) if own else np.nan for own in spellings], float)[which]
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    which, words = pd.factorize(words_of(cells))
    return np.array([number_of(word, mark) for word in words], float)[which]


def _statistics(values: np.ndarray, kind: str) -> dict[str, float]:
    """Of one column of the training rows. All are rounded, so that none is any row's value."""
    rows, present = len(values), values[~np.isnan(values)]
    never = round(math.sqrt(rows), 1)
    found = {"missing": never * (len(present) == rows)}
    if kind == "category":
        # Good and Turing: new categories will be as frequent as those that were seen only once.
        counts = np.bincount(present.astype(int) + 1, minlength=1)
        new = 1 + int(counts[0] + (counts[1:] == 1).sum())
        return found | {"new": max(0.1, round(math.sqrt((rows + 1) / new - 1), 1))}
    amounts = present[present != 0]
    found |= {"zero": len(amounts) < len(present), "fraction": never * (not (present % 1).any())}
    if len(amounts) < 4 * _FEWEST:
        unit = 10.0 ** round(math.log10(np.abs(amounts).max(initial=1e-9)))
        return found | {"unit": unit, "below": 1, "above": 1}
    tail = min(0.25, max(_TAIL * rows, _FEWEST) / len(amounts))
    low, high = np.quantile(amounts, [tail, 1 - tail])
    # asinh is linear up to the unit and logarithmic beyond it.
    unit = max(-low, high) / 2 if low * high <= 0 else min(abs(low), abs(high)) / 100
    unit = float(f"{unit or 1:.1g}")
    low, centre, high = np.quantile(np.arcsinh(amounts / unit), [tail, 0.5, 1 - tail])
    sides = np.array([centre - low, high - centre]) / ndtri(1 - tail * len(amounts) / rows)
    sides = np.where(sides > 0, sides, sides.max() or 0.01)
    below, above = (float(f"{1 / side:.2g}") for side in sides)
    step = 0.1 / max(below, above)
    centre = round(centre / step) * step
    return found | {"unit": unit, "centre": centre, "below": below, "above": above}


def _relations(values: np.ndarray, deviations: np.ndarray) -> dict[str, Any]:
    """The columns of amounts that nearly every row has, and the matrix that turns their deviations
    into the residuals of regressing each on the others.
    """
    filled = np.abs(values) > 0
    varied = np.array([len(np.unique(own[:1000])) > 20 for own in deviations.T])
    related = np.flatnonzero(varied & (filled.mean(0) > 0.95))[:_MOST_RELATED]
    rows = deviations[np.ix_(filled[:, related].all(1), related)]
    if not 1 < len(related) <= len(rows) / 20:
        return {}
    bounded = rows.clip(-4, 4)
    precision = np.linalg.inv(bounded.T @ bounded / len(rows) + _RIDGE * np.eye(len(related)))
    residuals = precision / np.sqrt(precision.diagonal())
    residuals *= ndtri(1 - _TAIL / 2) / np.quantile(np.abs(rows @ residuals), 1 - _TAIL)
    return {"related": related.tolist(), "residuals": residuals.round(2).tolist()}


def write_profile(
    writer: RunWriter,
    splits: Mapping[str, Split | None],
    schema: Schema | None,
    encoder: Encoder | None,
    *,
    private: bool,
) -> None:
    """Add the profile of train and the other splits' scores to a run on a table that lacks them."""
    if not schema or schema["kind"] != "table" or (encoder and encoder.tokens):
        return
    given = {name: own for name, own in splits.items() if own is not None}
    if encoder and any(own.table is None for own in given.values()):
        return
    if (file := writer.root / layout.PROFILE).is_file():
        profile = Profile(read_json(file), schema)
    else:
        coded = encoder.categories(schema["columns"]) if encoder else ()
        profile = Profile.fitted(given["train"], schema, coded, private=private)
        counts = {name: profile.counts(given[name]).tolist() for name in ("val", "test")}
        writer.add_file(layout.PROFILE, json.dumps(profile.saved | {"counts": counts}).encode())
    for name in given.keys() - {"train"}:
        path = layout.column_scores_file(name, given[name].fingerprint if name == "ood" else None)
        if not (writer.root / path).is_file():
            writer.add_array(path, profile.scores(given[name]))


def read_profile(record: Record) -> tuple[Profile | None, Outcomes | None]:
    """A run's profile, and the scores of ordinary rows that it was not fitted on.

    In a run that stored none, half of the stored test rows stand in for train, and half for val.
    """
    schema = record.about.model.schema_ or {}
    if (scores := record.column_scores("val")) is not None:
        profile = Profile(read_json(record.root / layout.PROFILE), schema)
        return profile, Outcomes(scores, None, record.outcomes("val").clusters)
    if not record.judges_columns or (cells := record.cells("test")) is None:
        return None, None
    rows = np.arange(len(cells))
    inputs = rows if "estimator" in schema else matrix(cells, schema, "The run")[0]
    test = Split(inputs, rows, "test", rows, table=cells)
    profile, other = Profile.fitted(test.take(rows[::2]), schema), rows[1::2]
    profile.saved["counts"] = dict.fromkeys(("val", "test"), profile.counts(test))
    clusters = record.outcomes("test").take(other).clusters
    return profile, Outcomes(profile.scores(test.take(other)), None, clusters)
