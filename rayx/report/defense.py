"""The section on whether "A beats B" holds up. `rayx defend` prints the same one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from rayx.core.summary import amount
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
    a, b = found["a"], found["b"]
    section = Section(f"Does {a} beat {b}?", warnings=list(found["warnings"]))
    section.findings += [
        " ".join(conclusion_of(found)),
        *more_trials(found),
        *_at_equal_cost(found),
    ]
    if "logs" in found:
        section.findings.append(
            f"There are {len(found['logs'])} logs, which must all agree. {_verdicts(found)}"
        )
        rows = [
            (
                log["log"],
                log["conclusion"]["winner"] or "none",
                _WORDS[log["naive"]],
                f"{log['share']:.3f}",
                _WORDS[log["verdict"]],
                _WORDS[log["split"]["verdict"]],
            )
            for log in found["logs"]
        ]
        header = ["log", "winner", "naive", "share", "vote", "split"]
        section.parts.append(
            Table(f"What follows is of the least decisive, {found['log']}.", header, rows, True)
        )
    else:
        section.findings += [f"{_verdicts(found)} {_evidence(found)}"]
    at_kappa = [row for row in found["sensitivity"] if row["kappa"] == found["kappa"]]
    if {"better", "not-better"} <= {
        verdict for row in at_kappa for verdict in row["verdicts"].values()
    }:
        shares = sentence_list(f"{row['share']:.0%} by {row['rule']}" for row in at_kappa)
        section.findings.append(f"The rule alone can reverse this: {a} wins {shares}.")
    section.findings += _deceivability(found)
    section.parts += [
        *(
            Chart(
                f"The best {found['metric']} that a search finds for its {curve['unit']}: the "
                "median and the middle 80% of searches drawn from these trials.",
                partial(_best_by_budget, found=found, curve=curve),
            )
            for curve in found.get("budgets", ())
        ),
        Chart(f"The share of subsamples in which {a} beats {b}.", lambda ax: _shares(ax, found)),
        _sensitivity(found),
    ]
    if reversals := found.get("clear_reversals"):
        rows = [(r["contender"], _range(r), r["trials"]) for r in reversals]  # type: ignore[misc]
        caption = (
            "Narrower searches, within this log, from which the naive rule concludes the opposite."
        )
        section.parts.append(Table(caption, ["contender", "searched only", "trials"], rows))
    return section


def conclusion_of(found: Mapping[str, Any]) -> tuple[str, str]:
    """What it is, and how sure."""
    a, b, own = found["a"], found["b"], found.get("conclusion")
    if own is None:
        return f"This summary of {a} against {b} has no conclusion.", "`rayx defend` gives one."
    measure = found["metric"] + (f" after {found['at']}" if found["at"] else "")
    means = f"means {amount(found['means'][0])} for {a} and {amount(found['means'][1])} for {b}"
    chance = "less than 0.1%" if own["p"] < 0.001 else f"{own['p']:.{int(own['p'] < 0.1)}%}"
    luck = f"Between identical contenders, luck gives so large a lead {chance} of the time."
    if own["winner"] is None:
        return f"It is not settled whether {a} or {b} is better on {measure} ({means}).", luck
    rate = f"{100 * own['error_rate']:g}%"
    promise = (
        f"rayx names a false winner at most {rate} of the time."
        if own["independent"]
        else f"rayx's error rate of {rate} holds for independent trials, and these may not be."
    )
    loser = b if own["winner"] == a else a
    return f"{own['winner']} beats {loser} on {measure} ({means}).", f"{luck} {promise}"


def more_trials(found: Mapping[str, Any]) -> list[str]:
    own = found.get("conclusion")
    if not own or own["winner"] or "logs" in found:
        return []
    if not own["more_trials"]:
        return ["Neither has a lead that more trials are likely to confirm."]
    total = 2 * (min(found["trials"]) + own["more_trials"])
    return [
        f"If {own['leader']}'s lead is as large as it seems, about {own['more_trials']:,} more "
        f"trials of each would settle it. Extend a sweep of these two with `rayx resume DIR "
        f"--budget {total}`. For any other log, add the trials and raise --look by one."
    ]


def _at_equal_cost(found: Mapping[str, Any]) -> list[str]:
    """Said where the contenders' costs differ, or their trials were stopped."""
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
        f"searching {first['contender']} only with {_range(first)} ({first['trials']} trials) says "
        "the opposite, by more than chance."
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
        (
            entry["rule"],
            entry["kappa"],
            f"{entry['share']:.3f}",
            *map(_WORDS.get, entry["verdicts"].values()),
        )
        for entry in entries
        if entry["kappa"] in near
    ]
    header = ["rule", "κ", "share", *(f"δ = {delta}" for delta in entries[0]["verdicts"])]
    return Table(f'The vote on "{found["a"]} is better" under other choices.', header, rows)


def _shares(ax: Any, found: Mapping[str, Any]) -> None:
    entries, delta = found["sensitivity"], found["delta"]
    for rule in dict.fromkeys(entry["rule"] for entry in entries):
        own = [entry for entry in entries if entry["rule"] == rule]
        ax.plot(
            [entry["kappa"] for entry in own], [entry["share"] for entry in own], ".-", label=rule
        )
    ax.axhspan(delta, 1 - delta, color="0.93", zorder=0, label=f"undecided at δ = {delta:g}")
    ax.vlines(found["kappa"], *found["interval"], color="0.2", linewidth=1.2, label="95% interval")
    ax.set(xlabel="κ", ylabel="share", ylim=(-0.03, 1.03), xscale="log")
    kappas = sorted({entry["kappa"] for entry in entries})
    ax.set_xticks(kappas, list(map(str, kappas)))
    ax.minorticks_off()
    ax.legend()
