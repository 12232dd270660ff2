"""Two contenders' trials, made ready for a defense, and the reasons to doubt them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.defense import Matchup
from rayx.analysis.ranges import Parameters, best_edge
from rayx.core.errors import InputError, listing, nearest, plural
from rayx.core.feedback import notice
from rayx.tables.names import short_name
from rayx.trials.log import TrialLog
from rayx.trials.subsets import matches


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    log: TrialLog
    metric: str
    named_parameters: tuple[str, ...] | None = None

    @cached_property
    def values(self) -> np.ndarray:
        """NaN for a trial that failed, diverged or reported nothing."""
        values = self.log.numbers(self.log.column(self.metric, "metric"))
        sound = np.isfinite(values) & (self.log.table["status"] != "failed").to_numpy()
        return np.where(sound, values, np.nan)

    @cached_property
    def parameters(self) -> Parameters:
        if self.named_parameters:
            columns = [self.log.column(name) for name in self.named_parameters]
        else:
            columns = self.log.parameters((self.log.column(self.metric, "metric"),))
        cells = {short_name(column): self.log.table[column] for column in columns}
        return {
            name: column.to_numpy(dtype=float, na_value=np.nan)
            if pd.api.types.is_numeric_dtype(column)
            else np.array([str(cell) for cell in column])
            for name, column in cells.items()
        }

    def ended(self, *, or_reported: bool) -> "Contender":
        """Without the trials that still run. With `or_reported`, or if none has ended, those stay
        that have a value.
        """
        running = (self.log.table["status"] == "running").to_numpy()
        waiting = running & np.isnan(self.values) if or_reported or running.all() else running
        if not waiting.any():
            return self
        notice(f"{waiting.sum()} of {self.name}'s trials have not ended, and are left out.")
        return self.take(np.flatnonzero(~waiting))

    def take(self, rows: np.ndarray) -> "Contender":
        return replace(self, log=replace(self.log, table=self.log.table.iloc[rows]))


Pair = tuple[Contender, Contender]


def groups_of(log: TrialLog, group: str, names: tuple[Any, Any]) -> list[TrialLog]:
    column = log.column(group)
    cells = log.table[column]
    masks = [matches(cells, name) for name in names]
    if (masks[0] & masks[1]).any():  # They differ in letter case at most.
        masks = [(cells.astype(str) == str(name)).to_numpy() for name in names]
    for name, mask in zip(names, masks, strict=True):
        if not mask.any():
            known = map(str, cells.dropna().unique())
            raise InputError(
                f"No trial of {log.name} has {group} = {name}. {nearest(str(name), known)}"
            )
    others = cells[~(masks[0] | masks[1])]
    letters = {re.sub(r"[^\w+]", "", str(name)).casefold() for name in names}
    odd = others[
        others.isna()
        | others.map(lambda cell: re.sub(r"[^\w+]", "", str(cell)).casefold() in letters).astype(
            bool
        )
    ]
    if len(odd) and (odd.isna().all() or not pd.api.types.is_numeric_dtype(cells)):
        spellings = listing(repr(cell) for cell in odd.astype(object).fillna("").unique())
        notice(
            f"Neither contender has the {plural(len(odd), 'trial')} of {log.name} with {group} = "
            f"{spellings}."
        )
    sides = [log.table[mask] for mask in masks]
    return [replace(log, table=side.assign(**{column: side[column].iloc[0]})) for side in sides]


def named(
    logs: Sequence[TrialLog], compare: Sequence[Any] | None
) -> tuple[list[str], Sequence[TrialLog]]:
    """The names of two logs, and the logs in that order. `compare` may give them new names, or
    their own in either order.
    """
    check_compare(compare)
    names = [str(name) for name in compare or (log.name for log in logs)]
    crossed = zip(names, logs[::-1], strict=True)
    swapped = any(log.name in (name, PurePath(name).name) for name, log in crossed)
    return names, logs[::-1] if swapped else logs


def check_compare(compare: Sequence[Any] | None) -> None:
    if compare is not None and (
        isinstance(compare, str) or len(compare) != 2 or compare[0] == compare[1]
    ):
        raise InputError(f"--compare takes two different contenders, not {compare!r}.")


def paired_by(pair: Pair, columns: Sequence[str]) -> Pair:
    """The trials that have a partner with the same `columns`, in the same order on both sides."""
    places, by = [], ",".join(columns)
    for side in pair:
        cells = side.log.table[[side.log.column(column) for column in columns]]
        known = cells.reset_index(drop=True).dropna()
        keys = pd.MultiIndex.from_frame(known)
        if keys.has_duplicates:
            raise InputError(
                f"{side.name} has several trials with {by} = "
                f"{','.join(map(str, keys[keys.duplicated()][0]))}, so it cannot be paired by "
                "that. Give --pair-by a column that is unique for each contender, or several that "
                "are so together."
            )
        places.append(dict(zip(keys, known.index, strict=True)))
    if not (shared := [key for key in places[0] if key in places[1]]):
        raise InputError(f"{pair[0].name} and {pair[1].name} share no value of {by}.")
    a, b = (
        side.take(np.array([own[key] for key in shared]))
        for side, own in zip(pair, places, strict=True)
    )
    return a, b


def matchup_of(pair: Pair, mode: str, worst: float, *, paired: bool) -> Matchup:
    a, b = (np.nan_to_num(side.values, nan=worst) for side in pair)
    return Matchup(a, b, paired, mode)


def worst_value(pair: Pair, mode: str) -> float:
    seen = np.concatenate([side.values for side in pair])
    if np.isnan(seen).all():
        raise InputError(
            f"No trial of {pair[0].name} or {pair[1].name} has a value of {pair[0].metric}."
        )
    return float(np.nanmin(seen) if mode == "max" else np.nanmax(seen))


def other_units(pair: Pair) -> Iterator[str]:
    for side, other in (pair, pair[::-1]):
        percent, shares = (pd.Series(each.values).dropna() for each in (side, other))
        in_range = percent.between(1.5, 100).all() and shares.between(0, 1).all()
        if in_range and percent.median() > 20 * shares.median():
            said = f"{side.name}'s {side.metric} may be in percent, while the other's is at most 1."
            if re.search("acc|auc|auroc|f1|precision|recall", side.metric, re.I):
                raise InputError(f"{said} Write both in one unit.")
            yield said


def caveats(side: Contender, mode: str, worst: float) -> Iterator[str]:
    """What a reader of the verdict should know about one contender's trials."""
    table, failed = side.log.table, int(np.isnan(side.values).sum())
    scores = np.nan_to_num(side.values, nan=worst) * (1 if mode == "max" else -1)
    if failed:
        yield (
            f"{failed} of {side.name}'s {len(table)} trials failed or diverged, and count as the "
            f"worst value seen ({worst:.6g})."
        )
    if running := int((table["status"] == "running").sum()):
        yield (
            f"{running} of {side.name}'s trials have not ended, and count with their latest value."
        )
    for name, values in side.parameters.items():
        edge = best_edge(values, scores) if values.dtype.kind == "f" else None
        if edge:
            yield (
                f"{side.name}'s best trials sit at the {edge} edge of {name} "
                f"({np.nanmin(values):.3g} to {np.nanmax(values):.3g}). Widen that range before "
                "you trust the verdict."
            )
