"""Who wins, from a test over what is independent in the logs: trials, configs or whole searches."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rayx.analysis.conclusion import Evidence, fewest_to_settle, weigh
from rayx.analysis.defense import Matchup, Rule
from rayx.settings import DefendSettings
from rayx.tables.names import plain_name
from rayx.trials.choosing import ranked
from rayx.trials.defense.contenders import Contender, Pair
from rayx.trials.defense.independence import dependence, is_a_grid, repeated_configs

_SEARCHES = ("search", "searchid", "study", "studyname", "sweep", "sweepid", "experiment", "source")
_SHORTEST = 10
"""A column that makes smaller parts than so many trials is not taken to name searches."""
Levels = tuple[float, float]
"""The p-value that settles this look at the logs, and the one for the next."""


def conclude(
    given: Pair,
    pair: Pair,
    matchup: Matchup,
    rule: Rule,
    worst: float,
    settings: DefendSettings,
    levels: Levels,
) -> dict[str, Any]:
    """`given` are the trials as they were logged, `pair` the same at equal budgets, and `matchup`
    those of their values that the `rule` compares.
    """
    mode, searches = matchup.mode, [_searches(side, settings.repeat_by) for side in given]
    each = list(zip(*searches, strict=False)) if min(map(len, searches)) > 1 else [pair]
    reasons = [] if settings.independent else _of_half(each, mode, worst)
    if reasons or settings.repeat_by:
        a, b = (np.array([_best_of(own, mode, worst) for own in side]) for side in searches)
        return over_searches(pair, Matchup(a, b, False, mode), reasons, settings, levels)
    if (by_config := _by_config(pair, mode, worst)) is not None:
        evidence = weigh(by_config, "mean" if rule == "paired" else rule, settings.kappa)
        return _conclusion(pair, by_config, evidence, "configs", settings, levels)
    evidence = weigh(matchup, rule, settings.kappa, settings.seed)
    found = _conclusion(pair, matchup, evidence, "trials", settings, levels)
    if found["winner"] and (shared := _in_shared_ranges(pair, mode, worst)) is not None:
        again = shared.size > 1 and weigh(
            shared, "mean" if rule == "paired" else rule, settings.kappa
        )
        if not again or again.p > levels[0] or again.t * evidence.t <= 0:
            found |= {"winner": None, "rests_on_ranges": True}
    return found


def over_searches(
    pair: Pair, bests: Matchup, reasons: Sequence[str], settings: DefendSettings, levels: Levels
) -> dict[str, Any]:
    """From the best result of each search. With too few searches no test is made, so no part of
    the error rate is spent.
    """
    lacking = fewest_to_settle(levels[0], paired=bests.paired) - bests.size
    evidence = Evidence(0, 1, bests.size) if lacking > 0 else weigh(bests, "mean", 1, settings.seed)
    found = _conclusion(pair, bests, evidence, "searches", settings, levels)
    found |= {"independent": not reasons, "dependence": list(reasons), "more_trials": None}
    if lacking > 0:
        return found | {"p": None, "more_searches": lacking}
    return found | {"more_searches": None if found["winner"] else evidence.more_trials(levels[1])}


def _of_half(searches: Sequence[Any], mode: str, worst: float) -> list[str]:
    """The reasons for dependence, if at least half of these pairs of searches have some."""
    found = filter(None, (dependence(pair, mode, worst) for pair in searches))
    return next(islice(found, (len(searches) - 1) // 2, None), [])


def _best_of(search: Contender, mode: str, worst: float) -> float:
    order = ranked(search.log, search.log.column(search.metric, "metric"), mode)
    return float(np.nan_to_num(search.values[order[0]], nan=worst)) if len(order) else worst


def _conclusion(
    pair: Pair,
    matchup: Matchup,
    evidence: Evidence,
    unit: str,
    settings: DefendSettings,
    levels: Levels,
) -> dict[str, Any]:
    settled, leader = evidence.p <= levels[0], pair[evidence.t < 0].name
    return {
        "winner": leader if settled else None,
        "leader": leader if evidence.t else None,
        "p": evidence.p,
        "level": levels[0],
        "error_rate": settings.error_rate,
        "over": unit,
        "counts": [len(matchup.a), len(matchup.b)],
        "means": [float(matchup.a.mean()), float(matchup.b.mean())],
        "independent": True,
        "more_trials": None if settled else evidence.more_trials(levels[1]),
    }


def _searches(side: Contender, column: str | None) -> list[Contender]:
    """Its trials, search by search."""
    table = side.log.table
    usual = (c for name in _SEARCHES for c in table if plain_name(c) == name)
    column = (
        side.log.column(column)
        if column
        else next((c for c in usual if 1 < table[c].nunique() <= len(table) / _SHORTEST), None)
    )
    if column is None:
        return [side]
    numbers = pd.factorize(table[column], use_na_sentinel=False)[0]
    return [side.take(np.flatnonzero(numbers == number)) for number in np.unique(numbers)]


def _by_config(pair: Pair, mode: str, worst: float) -> Matchup | None:
    """The mean of each config, if configs were drawn and then each run under several seeds."""
    numbers = [repeated_configs(side) for side in pair]
    configs = [
        set(pd.DataFrame(dict(side.parameters)).map(str).itertuples(index=False, name=None))
        for side, own in zip(pair, numbers, strict=True)
        if own is not None
    ]
    designed = (own is None or is_a_grid(side) for side, own in zip(pair, numbers, strict=True))
    if all(designed) or (len(configs) == 2 and configs[0] == configs[1]):
        return None
    a, b = (
        values if own is None else np.bincount(own, values) / np.bincount(own)
        for side, own in zip(pair, numbers, strict=True)
        for values in [np.nan_to_num(side.values, nan=worst)]
    )
    return Matchup(a, b, False, mode)


def _in_shared_ranges(pair: Pair, mode: str, worst: float) -> Matchup | None:
    """A sweep's coarse stage may widen equal ranges unequally by luck. Of a sweep that has one,
    these are the trials in the parts of such ranges that both contenders searched.
    """
    records = [side.log.record for side in pair]
    design = records[0].about.settings if records[0] and records[0] is records[1] else {}
    spaces = [design.get("contenders", {}).get(side.name) for side in pair]
    if not design.get("coarse") or not all(spaces):
        return None
    kept = [np.ones(len(side.values), bool) for side in pair]
    for name in spaces[0]:
        both = [side.parameters.get(name) for side in pair]
        known = [own for own in both if own is not None and own.dtype.kind == "f"]
        if len(known) == 2 and spaces[0][name] == spaces[1].get(name):
            low, high = max(map(np.min, known)), min(map(np.max, known))
            kept = [k & (own >= low) & (own <= high) for k, own in zip(kept, known, strict=True)]
    if all(own.mean() > 0.9 for own in kept):
        return None
    a, b = (
        np.nan_to_num(side.values, nan=worst)[own] for side, own in zip(pair, kept, strict=True)
    )
    return Matchup(a, b, False, mode)
