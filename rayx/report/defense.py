"""The section on whether "A beats B" holds up. `rayx defend` prints the same one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from rayx.core.errors import plural
from rayx.core.summary import amount
from rayx.report.paired import paired_answer, paired_details
from rayx.report.section import Chart, Section, Table, sentence_list

_WORDS = {"better": "better", "not-better": "not better", "undecided": "undecided"}
_UNEQUAL = 1.5


def defense_section(found: Mapping[str, Any] | None) -> Section:
    if found is None:
        return Section(
            "Does one contender beat another?",
            needs="Log which contender each trial belongs to, and add --metric NAME --group COLUMN "
            "--compare A B. `rayx sweep` runs such an experiment.",
        )
    if paired_answer(found):
        return paired_details(found)
    a, b = found["a"], found["b"]
    section = Section(f"Does {a} beat {b}?", warnings=list(found["warnings"]))
    section.findings += [" ".join(conclusion_of(found)), *more_trials(found)]
    if not found.get("conclusion", {}).get("independent", True):
        return section  # The vote, the split and the ranges all take the trials as independent.
    section.findings += _at_equal_cost(found)
    if "logs" in found:
        agree = f"There are {len(found['logs'])} logs, which must all agree."
        section.findings.append(f"{agree} {_verdicts(found)}")
        section.parts.append(_by_log(found))
    else:
        section.findings += [f"{_verdicts(found)} {_evidence(found)}"]
    at_kappa = [row for row in found["sensitivity"] if row["kappa"] == found["kappa"]]
    verdicts = {verdict for row in at_kappa for verdict in row["verdicts"].values()}
    if {"better", "not-better"} <= verdicts:
        shares = sentence_list(f"{row['share']:.0%} by {row['rule']}" for row in at_kappa)
        section.findings.append(f"The rule alone can reverse this: {a} wins {shares}.")
    section.findings += _deceivability(found)
    for curve in found.get("budgets", ()):
        caption = (
            f"The best {found['metric']} that a search finds for its {curve['unit']}: the median "
            "and the middle 80% of searches drawn from these trials."
        )
        section.parts.append(Chart(caption, partial(_best_by_budget, found=found, curve=curve)))
    caption = f"The share of subsamples in which {a} beats {b}."
    section.parts += [Chart(caption, lambda ax: _shares(ax, found)), _sensitivity(found)]
    if reversals := found.get("clear_reversals"):
        rows = [(r["contender"], _range(r), r["trials"]) for r in reversals]
        caption = (
            "Narrower searches, within this log, from which the naive rule concludes the opposite."
        )
        section.parts.append(Table(caption, ["contender", "searched only", "trials"], rows))
    return section


def _by_log(found: Mapping[str, Any]) -> Table:
    rows = []
    for log in found["logs"]:
        winner, naive = log["conclusion"]["winner"] or "none", _WORDS[log["naive"]]
        vote, split = _WORDS[log["verdict"]], _WORDS[log["split"]["verdict"]]
        rows.append((log["log"], winner, naive, f"{log['share']:.3f}", vote, split))
    header = ["log", "winner", "naive", "share", "vote", "split"]
    return Table(f"What follows is of the least decisive, {found['log']}.", header, rows, True)


def conclusion_of(found: Mapping[str, Any]) -> tuple[str, str]:
    """Two texts: which contender wins, if either does, and how sure that is."""
    a, b, own = found["a"], found["b"], found.get("conclusion")
    if own is None:
        return f"This summary of {a} against {b} has no conclusion.", "`rayx defend` gives one."
    searches = own.get("over") == "searches"
    measure = found["metric"] + (f" after {found['at']}" if found["at"] and not searches else "")
    first, second = map(amount, own.get("means", found["means"]))
    means = f"means {first} for {a} and {second} for {b}"
    if searches and max(own["counts"]) == 1:
        means = f"at best {first} for {a} and {second} for {b}"
    elif searches:
        means = "{}, of the best trials of {} and {} searches".format(means, *own["counts"])
    unsettled = f"It is not settled whether {a} or {b} is better on {measure} ({means})."
    if own["p"] is None:
        why = f"The trials are not independent: {sentence_list(own['dependence'])}. "
        return unsettled, (
            f"{why * bool(own['dependence'])}A whole search can be lucky, and these are too few "
            "searches to tell."
        )
    if own.get("rests_on_ranges"):
        return unsettled, (
            f"{own['leader']} leads, but not clearly where both were searched. The coarse stage "
            "widened their ranges unequally, which may have been luck."
        )
    chance = "less than 0.1%" if own["p"] < 0.001 else f"{own['p']:.{int(own['p'] < 0.1)}%}"
    luck = f"Between identical contenders, luck gives so large a lead {chance} of the time."
    if own["winner"] is None:
        return unsettled, luck
    promise = f"rayx names a false winner at most {100 * own['error_rate']:g}% of the time."
    loser = b if own["winner"] == a else a
    return f"{own['winner']} beats {loser} on {measure} ({means}).", f"{luck} {promise}"


def more_trials(found: Mapping[str, Any]) -> list[str]:
    """What to run, if there is no winner."""
    own = found.get("conclusion")
    if not own or own["winner"]:
        return []
    if own["p"] is None:
        return [
            f"Repeat each contender's search at least {plural(own['more_searches'], 'more time')} "
            "with other seeds, and give all the trials, with a column `search` that tells the "
            "searches apart. Or compare random searches, which `rayx sweep` runs. If these "
            "trials were drawn at random, say so with --independent."
        ]
    if own.get("rests_on_ranges"):
        return ["Put the ranges that you mean into the spec, and sweep again without `coarse`."]
    if "logs" in found and own.get("over") != "searches":
        return []
    unit, more = own.get("over", "trials"), own["more_trials"] or own.get("more_searches")
    if not more:
        return [f"Neither has a lead that more {unit} are likely to confirm."]
    how = "Add them, and raise --look by one."
    if unit == "trials":
        how = (
            "Extend a sweep of these two with `rayx resume DIR --budget "
            f"{2 * (min(found['trials']) + more)}`. For any other log, add the trials and raise "
            "--look by one."
        )
    return [
        f"If {own['leader']}'s lead is as large as it seems, about {more:,} more {unit} of each "
        f"would settle it. {how}"
    ]


def _at_equal_cost(found: Mapping[str, Any]) -> list[str]:
    """A comparison at equal cost, if the contenders' costs differ or trials were stopped."""
    for curve in found.get("budgets", ()):
        if found["at"] or max(curve["spent"]) > _UNEQUAL * min(curve["spent"]):
            a, b = (amount(best[1][-1]) for best in curve["best"])
            return [
                f"{found['a']} spent {amount(curve['spent'][0])} {curve['unit']} and {found['b']} "
                f"{amount(curve['spent'][1])}. With {amount(curve['budget'][-1])} each, their best "
                f"results are typically {a} and {b}, and {found['a']} is ahead in "
                f"{curve['share'][-1]:.0%} of searches drawn from these trials."
            ]
    return []


def _verdicts(found: Mapping[str, Any]) -> str:
    return (
        f'On "{found["a"]} is better", the vote of Cooper et al. says {_WORDS[found["verdict"]]}, '
        f"and their (K, R) split says {_WORDS[found['split']['verdict']]}."
    )


def _evidence(found: Mapping[str, Any]) -> str:
    a, split, (low, high) = found["a"], found["split"], found["interval"]
    return (
        f"By the {found['rule']} rule, {a} wins {found['share']:.1%} of subsamples of κ = "
        f"{found['kappa']} ({'exact; ' * found['exact']}95% interval {low:.1%} to {high:.1%}); a "
        f"verdict needs {1 - found['delta']:.0%} either way (δ = {found['delta']:g}). It wins "
        f"{split['wins']} of R = {split['r']} groups of K = {split['k']}."
    )


def _range(reversal: Mapping[str, Any]) -> str:
    if "value" in reversal:
        return f"{reversal['parameter']} = {reversal['value']}"
    return f"{reversal['parameter']} from {reversal['low']:.3g} to {reversal['high']:.3g}"


def _deceivability(found: Mapping[str, Any]) -> list[str]:
    if not (reversals := found.get("clear_reversals")):
        return ["No range of one hyperparameter reverses the comparison by more than chance would."]
    first = reversals[0]
    return [
        f"The ranges matter. Over the whole log {found['a']} is {_WORDS[found['naive']]}, but "
        f"searching {first['contender']} only with {_range(first)} "
        f"({plural(first['trials'], 'trial')}) says the opposite, by more than chance."
    ]


def _best_by_budget(ax: Any, found: Mapping[str, Any], curve: Mapping[str, Any]) -> None:
    for name, (low, median, high) in zip((found["a"], found["b"]), curve["best"], strict=True):
        ax.plot(curve["budget"], median, label=name)
        ax.fill_between(curve["budget"], low, high, alpha=0.2, linewidth=0)
    ax.set(xlabel=f"{curve['unit']} in all", ylabel=found["metric"], xscale="log")
    ticks = [float(f"{budget:.2g}") for budget in curve["budget"][::8]]
    ax.set_xticks(ticks, map(amount, ticks))
    ax.minorticks_off()
    ax.legend()


def _sensitivity(found: Mapping[str, Any]) -> Table:
    entries = found["sensitivity"]
    kappas = sorted({entry["kappa"] for entry in entries})
    near = kappas[max(0, kappas.index(found["kappa"]) - 1) :][:3]
    rows = [
        (e["rule"], e["kappa"], f"{e['share']:.3f}", *map(_WORDS.get, e["verdicts"].values()))
        for e in entries
        if e["kappa"] in near
    ]
    header = ["rule", "κ", "share", *(f"δ = {delta}" for delta in entries[0]["verdicts"])]
    return Table(f'The vote on "{found["a"]} is better" under other choices.', header, rows)


def _shares(ax: Any, found: Mapping[str, Any]) -> None:
    entries, delta = found["sensitivity"], found["delta"]
    for rule in dict.fromkeys(entry["rule"] for entry in entries):
        own = [entry for entry in entries if entry["rule"] == rule]
        ax.plot([e["kappa"] for e in own], [e["share"] for e in own], ".-", label=rule)
    ax.axhspan(delta, 1 - delta, color="0.93", zorder=0, label=f"undecided at δ = {delta:g}")
    ax.vlines(found["kappa"], *found["interval"], color="0.2", linewidth=1.2, label="95% interval")
    ax.set(xlabel="κ", ylabel="share", ylim=(-0.03, 1.03), xscale="log")
    kappas = sorted({entry["kappa"] for entry in entries})
    ax.set_xticks(kappas, list(map(str, kappas)))
    ax.minorticks_off()
    ax.legend()
