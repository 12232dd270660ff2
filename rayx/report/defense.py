"""The section on whether "A beats B" holds up. `rayx defend` prints the same one."""

from collections.abc import Mapping
from typing import Any

from rayx.report.section import Chart, Section, Table, sentence_list

_WORDS = {"better": "better", "not-better": "not better", "undecided": "undecided"}


def defense_section(found: Mapping[str, Any] | None) -> Section:
    if found is None:
        return Section(
            "Does one contender beat another?",
            needs="Log which contender each trial belongs to, and add --metric NAME --group COLUMN "
            "--compare A B. `rayx sweep` runs such an experiment.",
        )
    a, b = found["a"], found["b"]
    section = Section(f"Does {a} beat {b}?", warnings=list(found["warnings"]))
    if "logs" in found:
        section.findings.append(
            f"There are {len(found['logs'])} logs, which must all agree. {_conclusion(found)}"
        )
        rows = [
            (
                log["log"],
                _WORDS[log["naive"]],
                f"{log['share']:.3f}",
                _WORDS[log["verdict"]],
                _WORDS[log["split"]["verdict"]],
            )
            for log in found["logs"]
        ]
        header = ["log", "naive", "share", "vote", "split"]
        section.parts.append(
            Table(f"What follows is of the least decisive, {found['log']}.", header, rows, True)
        )
    else:
        section.findings += [_conclusion(found), _evidence(found)]
    at_kappa = [row for row in found["sensitivity"] if row["kappa"] == found["kappa"]]
    if {"better", "not-better"} <= {
        verdict for row in at_kappa for verdict in row["verdicts"].values()
    }:
        shares = sentence_list(f"{row['share']:.0%} by {row['rule']}" for row in at_kappa)
        section.findings.append(f"The rule alone can reverse this: {a} wins {shares}.")
    section.findings += _deceivability(found)
    section.parts += [
        Chart(f"The share of subsamples in which {a} beats {b}.", lambda ax: _shares(ax, found)),
        _sensitivity(found),
    ]
    if found["reversals"]:
        rows = [(r["contender"], _range(r), r["trials"]) for r in found["reversals"]]  # type: ignore[misc]
        caption = (
            "Narrower searches, within this log, from which the naive rule concludes the opposite."
        )
        section.parts.append(Table(caption, ["contender", "searched only", "trials"], rows))
    return section


def _conclusion(found: Mapping[str, Any]) -> str:
    a, b, metric = found["a"], found["b"], found["metric"]
    said = {
        "better": f"{a} beats {b} on {metric}",
        "not-better": f"{a} does not beat {b} on {metric}",
        "undecided": f"It is not settled whether {a} beats {b} on {metric}",
    }[found["verdict"]]
    split = found["split"]["verdict"]
    if split == found["verdict"]:
        return f"{said}, by both the vote and the (K, R) split."
    return f"{said}, by the vote; the (K, R) split says {_WORDS[split]}."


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
    naive = f"Taken naively, the whole log says that {found['a']} is {_WORDS[found['naive']]}"
    if not found["reversals"]:
        return [f"{naive}, and no range of one hyperparameter was found that says otherwise."]
    first = found["reversals"][0]
    return [
        f"{naive}; searching {first['contender']} only with {_range(first)} "
        f"({first['trials']} trials) says the opposite."
    ]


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
