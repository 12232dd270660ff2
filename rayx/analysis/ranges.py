"""What the choice of hyperparameter ranges does to a conclusion."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from rayx.analysis.conclusion import chance_of_lead
from rayx.analysis.defense import Matchup, Rule, beats

Parameters = Mapping[str, np.ndarray]
"""Each hyperparameter's value in each trial: floats with NaN for none, or text."""

_MOST_EDGES = 21
_MOST_CATEGORIES = 12


def reversing_ranges(
    matchup: Matchup,
    rule: Rule,
    parameters: tuple[Parameters, Parameters],
    least: int,
    error_rate: float = 0.05,
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Searches within the log from which the naive rule concludes the opposite.

    For each contender (`side` 0 or 1) and hyperparameter, the widest range that does so with at
    least `least` trials. Among so many ranges some reverse by luck, so a second list has those
    that are beyond chance, at `error_rate` over all that were tried. The widest come first.
    """
    naive, tried = bool(beats(matchup, rule)), 0
    reversing = []
    for side, columns in enumerate(parameters):
        for name, values in columns.items():
            for limits, inside in _windows(values):
                if inside.sum() < least:
                    continue
                tried += 1
                narrow = _within(matchup, rule, side, inside)
                if bool(beats(narrow, rule)) != naive:
                    upset = replace(narrow, a=narrow.b, b=narrow.a) if naive else narrow
                    entry = {"side": side, "parameter": name, **limits, "trials": int(inside.sum())}
                    reversing.append((entry, chance_of_lead(upset, rule)))
    clear = [entry for entry, chance in reversing if chance * tried <= error_rate]
    return _widest([entry for entry, _ in reversing]), _widest(clear)


def _widest(ranges: list[dict[str, Any]]) -> list[dict[str, Any]]:
    first: dict[Any, dict[str, Any]] = {}
    for entry in sorted(ranges, key=lambda own: (-own["trials"], own["side"], own["parameter"])):
        first.setdefault((entry["side"], entry["parameter"]), dict(entry))
    return list(first.values())


def _within(matchup: Matchup, rule: Rule, side: int, inside: np.ndarray) -> Matchup:
    if rule == "paired" or (callable(rule) and matchup.paired):
        return matchup.sample(lambda _: inside)
    return replace(matchup, b=matchup.b[inside]) if side else replace(matchup, a=matchup.a[inside])


def _windows(values: np.ndarray) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    if values.dtype.kind != "f":
        categories = np.unique(values)
        for category in categories if len(categories) <= _MOST_CATEGORIES else []:
            yield {"value": str(category)}, values == category
        return
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) > _MOST_EDGES:
        distinct = distinct[np.linspace(0, len(distinct) - 1, _MOST_EDGES).round().astype(int)]
    for low, high in combinations_with_replacement(distinct.tolist(), 2):
        yield {"low": low, "high": high}, (low <= values) & (values <= high)


def best_edge(values: np.ndarray, scores: np.ndarray, margin: float = 0.1) -> str | None:
    """'low' or 'high', if the best tenth of the trials centre within `margin` of that end.

    Positions are ranks among the distinct values, so a log scale needs no telling.
    """
    known = ~np.isnan(values)
    distinct, ranks = np.unique(values[known], return_inverse=True)
    if len(distinct) < 3 or known.sum() < 6:
        return None
    cutoff = np.sort(scores[known])[-max(3, int(known.sum()) // 10)]
    position = np.median(ranks[scores[known] >= cutoff]) / (len(distinct) - 1)
    return "low" if position <= margin else "high" if position >= 1 - margin else None
