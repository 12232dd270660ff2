"""A table of methods × data sets × seeds. The test goes over data sets, as in Demšar (2006)."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rayx.analysis.conclusion import fewest_to_settle, weigh
from rayx.analysis.defense import Matchup
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.settings import DefendSettings
from rayx.tables.names import plain_name, short_name
from rayx.trials.defense.contenders import Pair, matchup_of, paired_by, worst_value

_DATA_SET = re.compile(r"(data(set)?|task|benchmark|corpus|problem|env(ironment)?|game)(name|id)?")
_REPEAT = re.compile(r".*seed|(fold|split|rep(eat|etition|licate)?|run|randomstate)(id)?")


def _is(kind: re.Pattern[str], column: str) -> bool:
    return bool(kind.fullmatch(plain_name(short_name(column))))


def data_set_columns(pair: Pair, settings: DefendSettings) -> list[str] | None:
    """The columns that pair trials, with that of the data sets first; None unless there are
    several data sets. It is known by its name, or is the first of several in --pair-by.
    """
    log, given = pair[0].log, settings.pairing
    stated = log.design or settings.repeat_by or settings.independent
    found = [] if stated else [c for c in log.table if c in pair[1].log.table]
    candidates = [c for c in (*given, *found) if _is(_DATA_SET, c)]
    candidates += [c for c in given if len(given) > 1 and not _is(_REPEAT, c)]
    column = next((c for c in candidates if log.table[log.column(c)].nunique() > 1), None)
    if column is None:
        return None
    others = given or [c for c in found if _is(_REPEAT, c) and not log.table[c].is_unique]
    columns = [column, *(c for c in others if c != column)]
    if column not in given:
        try:
            paired_by(pair, columns)
        except InputError as error:
            raise InputError(
                f"The trials are of several data sets, by {column}, so they are not one search. "
                f"{error} Or keep one data set with --where {column}=NAME."
            ) from None
        notice(f"The trials are of several data sets, so they are paired by {','.join(columns)}.")
    return columns


def by_data_set(
    whole: Pair, columns: list[str], mode: str, settings: DefendSettings, level: float
) -> dict[str, Any]:
    """A sign test of who has the better mean on each data set, which no scale can sway."""
    pair, rows, warnings = paired_by(whole, columns), [], []
    numbers, names = pd.factorize(pair[0].log.table[pair[0].log.column(columns[0])])
    for number, name in enumerate(names):
        a, b = (side.take(np.flatnonzero(numbers == number)) for side in pair)
        if failed := int(np.isnan([a.values, b.values]).sum()):
            warnings.append(f"On {name}, {failed} of the trials failed, and count as its worst.")
        if failed < 2 * len(a.values):
            matchup = matchup_of((a, b), mode, worst_value((a, b), mode), paired=True)
            rows.append({"data_set": str(name), **_of_one(matchup)})
    worst_value(pair, mode)  # It refuses a metric of which there is no value.
    first, second = np.transpose([row["means"] for row in rows])
    matchup, means = Matchup(first, second, True, mode), [float(first.mean()), float(second.mean())]
    evidence, lead = weigh(matchup, "paired", 1), np.subtract(*matchup.scores)
    leader = pair[evidence.t < 0].name if evidence.t else None
    if unmatched := sum(len(side.values) for side in whole) - 2 * len(numbers):
        warnings.append(f"{unmatched} of the trials have no partner, and are left out.")
    if lead.mean() * evidence.t < 0:
        warnings.append(f"{leader} wins more data sets, but is behind on their mean.")
    if settings.rule != "mean":
        warnings.append("Each data set is judged by its means, so --rule plays no part.")
    return {
        "a": pair[0].name,
        "b": pair[1].name,
        "metric": pair[0].metric,
        "mode": mode,
        "trials": [len(numbers)] * 2,
        "paired_by": columns,
        "unit": "data sets" if _is(_DATA_SET, columns[0]) else f"values of {columns[0]}",
        "means": means,
        "conclusion": {
            "winner": leader if evidence.p <= level else None,
            "leader": leader,
            "p": evidence.p,
            "level": level,
            "error_rate": settings.error_rate,
            "over": "data sets",
            "counts": [len(rows)] * 2,
            "means": means,
            "wins": [int(np.sum(lead > 0)), int(np.sum(lead < 0))],
            "fewest": fewest_to_settle(level, paired=True),
        },
        "data_sets": rows,
        "warnings": warnings,
    }


def _of_one(matchup: Matchup) -> dict[str, Any]:
    """The means on one data set, and a 95% paired t-interval of their difference."""
    gaps, count = matchup.a - matchup.b, matchup.size
    # Rounded, so that equal means tie in whatever order their values were summed.
    means = [float(f"{own.mean():.14g}") for own in (matchup.a, matchup.b)]
    lead = means[0] - means[1]
    reach = (
        float(stdtrit(count - 1, 0.975) * gaps.std() / np.sqrt(count - 1)) if count > 1 else None
    )
    interval = None if reach is None else [lead - reach, lead + reach]
    return {"pairs": count, "means": means, "difference": lead, "interval": interval}
