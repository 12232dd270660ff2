"""From logs of trials to a verdict on "A beats B"."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rayx.analysis import defense
from rayx.analysis.conclusion import level
from rayx.analysis.defense import RULES, Matchup, Rule
from rayx.analysis.ranges import reversing_ranges
from rayx.core.errors import InputError, nearest, plural
from rayx.core.feedback import notice
from rayx.core.summary import Summary
from rayx.core.user_code import call, load_function, names_a_function
from rayx.settings import DefendSettings
from rayx.trials.defense.budget import Progress, at_progress, budget_curves, common_progress
from rayx.trials.defense.concluding import Levels, conclude, over_searches
from rayx.trials.defense.contenders import (
    Contender,
    Pair,
    caveats,
    check_compare,
    groups_of,
    matchup_of,
    named,
    other_units,
    paired_by,
    worst_value,
)
from rayx.trials.defense.data_sets import by_data_set, data_set_columns
from rayx.trials.log import TrialLog

_KAPPAS = (1, 3, 5, 11, 21, 51)
_DELTAS = (0.05, 0.1, 0.2, 0.25)
_GROUPS = 5
_AMPLE = 10
"""A log of this many times κ is large enough for the vote."""


class TooFewTrials(InputError):
    """The log cannot be defended until it has grown."""


def defend_logs(
    logs: Sequence[TrialLog],
    compare: Sequence[Any] | None,
    goal: tuple[str, str],
    settings: DefendSettings,
) -> Summary:
    settings = _with_design(logs, settings) if compare else settings
    rule = load_rule(settings.rule)
    levels = _levels(logs, settings)
    pairs = _pairs(logs, compare, goal[0], settings)
    for name, pair in pairs:
        if columns := data_set_columns(pair, settings):
            if len(pairs) > 1:
                raise InputError(f"{name} has several data sets. Give it alone, or join the logs.")
            a, b = (side.ended(or_reported=settings.at is not None) for side in pair)
            whole, _, warnings = _on_equal_terms((a, b), goal[1], settings)
            found = by_data_set(whole, columns, goal[1], settings, levels[0])
            return Summary(found, warnings=[*warnings, *other_units(whole), *found["warnings"]])
    each = [
        Summary(log=name, **_defend_pair(pair, rule, goal[1], settings, levels))
        for name, pair in pairs
    ]
    weakest = min(each, key=lambda own: abs(own.share - 0.5))
    overall = Summary(weakest, verdict=defense.unanimous(found.verdict for found in each))
    overall["split"] = {
        **weakest.split,
        "verdict": defense.unanimous(f.split["verdict"] for f in each),
    }
    if len(each) > 1:
        conclusions = [found.conclusion for found in each]
        overall["conclusion"] = _of_all(pairs[0][1], conclusions, goal[1], settings, levels)
        warnings = [f"{found.log}: {warning}" for found in each for warning in found.warnings]
        overall.update(logs=each, warnings=warnings)
    return overall


def _of_all(
    pair: Pair, each: list[dict[str, Any]], mode: str, settings: DefendSettings, levels: Levels
) -> dict[str, Any]:
    """Logs must all agree, unless each is one search of both contenders and so a pair of values."""
    if all(own["over"] == "searches" and own["counts"] == [1, 1] for own in each):
        first, second = np.transpose([own["means"] for own in each])
        bests = Matchup(first, second, True, mode)
        return over_searches(pair, bests, each[0]["dependence"], settings, levels)
    weakest = max(each, key=lambda own: 2 if own["p"] is None else own["p"])
    return weakest | ({"winner": None} if len({own["winner"] for own in each}) > 1 else {})


def _levels(logs: Sequence[TrialLog], settings: DefendSettings) -> Levels:
    designs = [log.design for log in logs if log.design]
    planned = max((design.settings.get("looks", 1) for design in designs), default=1)
    extensions = max([settings.look - 1, *(design.extensions for design in designs)])
    now, following = (level(settings.error_rate, planned, extensions + more) for more in (0, 1))
    return now, following


def _with_design(logs: Sequence[TrialLog], settings: DefendSettings) -> DefendSettings:
    """Sweeps know their own columns, rule, κ and δ. What the user gave goes first."""
    designs = [log.design for log in logs if log.design]
    if len(designs) < len(logs):
        return settings
    design, given = designs[0].settings, settings.model_fields_set
    keys = ["kappa", "delta", "seed", *(["rule"] if design["rule"] in RULES else [])]
    keys += ["error_rate"] * ("error_rate" in design)
    if all(each.whole for each in designs) and not given & {"k", "r", "where", "at"}:
        keys += ["k", "r"]
    own = {"group": "contender", "pair_by": "seed", **{key: design[key] for key in keys}}
    if "rule" not in {*keys, *given}:
        notice(f"This sweep had its own rule, {design['rule']}. Without --rule, the mean is used.")
    return settings.model_copy(
        update={key: value for key, value in own.items() if key not in given}
    )


def load_rule(given: Any) -> Rule:
    if given in RULES:
        return str(given)
    if not callable(given) and not names_a_function(given):
        raise InputError(
            f"There is no rule {given!r}. {nearest(str(given), RULES)} Or give file.py:function."
        )
    function = given if callable(given) else load_function(given)

    def rule(a: np.ndarray, b: np.ndarray) -> bool:
        said = call(function, a, b)
        if not isinstance(said, bool | np.bool_):
            raise InputError(
                f"The rule must return whether A beats B, not a {type(said).__name__}."
            )
        return bool(said)

    rule.__name__ = getattr(function, "__name__", "own")
    return rule


def _pairs(
    logs: Sequence[TrialLog], compare: Sequence[Any] | None, metric: str, settings: DefendSettings
) -> list[tuple[str, Pair]]:
    check_compare(compare)
    if settings.group and compare:
        names = list(compare)
        sides = [(log.name, groups_of(log, settings.group, (names[0], names[1]))) for log in logs]
    elif not settings.group and len(logs) == 2:
        names, logs = named(logs, compare)
        sides = [(f"{logs[0].name} and {logs[1].name}", list(logs))]
    else:
        raise InputError(
            "Say who the contenders are: --group COLUMN --compare A B, or two folders."
        )
    pairs = []
    for name, (first, second) in sides:
        a = Contender(str(names[0]), first, metric, settings.params)
        pairs.append((name, (a, replace(a, name=str(names[1]), log=second))))
    return pairs


def _on_equal_terms(
    pair: Pair, mode: str, settings: DefendSettings
) -> tuple[Pair, Progress | None, list[str]]:
    """The trials at one point of their training, that point, and warnings about it."""
    if settings.at is None:
        at = common_progress(pair)
    else:
        at = None if settings.at.strip().lower() == "last" else Progress.parse(settings.at)
    if at is None:
        return pair, None, []
    a, b = (at_progress(side, at, best=mode if settings.scope == "best" else None) for side in pair)
    warnings = [
        f"{len(before.values) - len(after.values)} of {before.name}'s {len(before.values)} trials "
        f"were stopped before {at}, and are left out."
        for before, after in zip(pair, (a, b), strict=True)
        if len(after.values) < len(before.values)
    ]
    if settings.at is None:
        warnings.append(
            "Trials ended at different points, as under an early-stopping scheduler. So all are "
            f"compared after {at}, as far as "
            "every one got. A slow starter may still win later: --at N compares those that reached "
            "N iterations."
        )
    return (a, b), at, warnings


def _defend_pair(
    given: Pair, rule: Rule, mode: str, settings: DefendSettings, levels: Levels
) -> dict[str, Any]:
    kappa, delta, seed = settings.kappa, settings.delta, settings.seed
    first, second = (side.ended(or_reported=settings.at is not None) for side in given)
    given = first, second
    whole, at, warnings = _on_equal_terms(given, mode, settings)
    worst = worst_value(whole, mode)
    warnings += [caveat for side in whole for caveat in caveats(side, mode, worst)]
    warnings += other_units(whole)
    matched = _matched(whole, rule, settings.pairing)
    paired = bool(settings.pair_by) or rule == "paired"
    pair = matched if paired and matched else whole
    matchup = matchup_of(pair, mode, worst, paired=paired)
    if unmatched := sum(len(side.values) for side in whole) - len(matchup.a) - len(matchup.b):
        warnings.append(
            f"{plural(unmatched, 'trial has', 'trials have')} no partner, and will not count."
        )
    k, r = _groups(pair, matchup.size, settings)
    conclusion = conclude(given, whole, matchup, rule, worst, settings, levels)
    if not conclusion["independent"]:
        warnings.append("The trials are not independent, so the vote and the split do not hold.")
    elif matchup.size < _AMPLE * kappa:
        warnings.append(
            f"The log is small beside κ = {kappa}: with {plural(matchup.size, 'trial')} the vote "
            f"can declare a winner by luck. Aim for {_AMPLE * kappa} of each contender, or lower "
            "--kappa."
        )
    share = defense.share(matchup, rule, kappa, seed)
    low, high = defense.share_interval(matchup, rule, kappa, seed)
    groups = defense.split(matchup, rule, k, r, seed)
    ranges, clear = reversing_ranges(
        matchup,
        rule,
        (pair[0].parameters, pair[1].parameters),
        least=max(3, min(kappa, matchup.size // 4)),
        error_rate=settings.error_rate,
    )
    clear = clear if conclusion["independent"] else []
    matchups = {name: matchup for name in dict.fromkeys([*RULES[:2], rule]) if name != "paired"}
    # Pairing is the paired rule's own, so it is shown even where the verdict does not use it.
    if not settings.pair_by:
        matchups = dict.fromkeys(matchups, matchup_of(whole, mode, worst, paired=False))
    if matched:
        matchups["paired"] = matchup_of(matched, mode, worst, paired=True)
    return {
        "a": pair[0].name,
        "b": pair[1].name,
        "metric": pair[0].metric,
        "mode": mode,
        "trials": [len(matchup.a), len(matchup.b)],
        "failed": [int(np.isnan(side.values).sum()) for side in pair],
        "means": [float(matchup.a.mean()), float(matchup.b.mean())],
        "rule": _name(rule),
        "paired": paired,
        "kappa": kappa,
        "delta": delta,
        "at": at and str(at),
        "conclusion": conclusion,
        "budgets": list(budget_curves(given, mode, worst_value(given, mode), seed)),
        "naive": defense.verdict_of(bool(defense.beats(matchup, rule))),
        "share": share,
        "exact": defense.is_exact(rule),
        "interval": [min(low, share), max(high, share)],
        "verdict": defense.vote(share, delta),
        "split": {
            "k": k,
            "r": r,
            "wins": int(groups.sum()),
            "verdict": defense.unanimous(map(defense.verdict_of, groups)),
        },
        "sensitivity": _sensitivity(matchups, settings),
        "reversals": [{"contender": pair[entry.pop("side")].name, **entry} for entry in ranges],
        "clear_reversals": [{"contender": pair[own.pop("side")].name, **own} for own in clear],
        "warnings": warnings,
    }


def _name(rule: Rule) -> str:
    return rule if isinstance(rule, str) else rule.__name__


def _matched(pair: Pair, rule: Rule, columns: Sequence[str]) -> Pair | None:
    """The trials in pairs: by `columns`, or else by a seed if they have one."""
    if columns:
        return paired_by(pair, columns)
    with suppress(InputError):
        return paired_by(pair, ["seed"])
    if rule == "paired":
        raise InputError(
            "The paired rule needs --pair-by: a column whose values each pair one trial of "
            "A with one of B."
        )
    return None


def _groups(pair: Pair, size: int, settings: DefendSettings) -> tuple[int, int]:
    """K and R. By default there are 5 groups, as large as the log allows."""
    r = settings.r or (max(2, size // settings.k) if settings.k else _GROUPS)
    k = settings.k or max(1, size // r)
    needed = max(k * r, settings.kappa)
    if size < needed:
        have = " and ".join(f"{side.name} has {len(side.values)}" for side in pair)
        raise TooFewTrials(
            f"Too few trials: {have}, but K·R = {k}·{r} and κ = {settings.kappa} need {needed} of "
            f"each. Run {needed - size} more, or lower --k, --r or --kappa."
        )
    return k, r


def _sensitivity(matchups: dict[Any, Matchup], settings: DefendSettings) -> list[dict[str, Any]]:
    deltas = sorted({*_DELTAS, settings.delta})
    return [
        {
            "rule": _name(rule),
            "kappa": kappa,
            "share": (share := defense.share(matchup, rule, kappa, settings.seed)),
            "verdicts": {f"{delta:g}": defense.vote(share, delta) for delta in deltas},
        }
        for rule, matchup in matchups.items()
        for kappa in sorted({*_KAPPAS, settings.kappa})
        if kappa <= matchup.size
    ]
