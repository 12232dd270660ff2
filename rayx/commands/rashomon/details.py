"""The sections for an auditor: groups, a few telling members, sites, and a grid of settings."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rayx.analysis.multiplicity import multiplicity, witnesses
from rayx.commands.rashomon.results import RashomonSet
from rayx.core.errors import plural
from rayx.core.summary import amount
from rayx.report.groups import difference_sentence
from rayx.report.section import Chart, Section, Table

_SHARE, _MOST_WITNESSES, _MOST_BARS = 0.8, 100, 20


def witnesses_of(found: RashomonSet) -> dict[str, Any]:
    chosen, reached = witnesses(found.changed, _SHARE, _MOST_WITNESSES, found.weights)
    # With --where, `found` has only some of the members that `--member` counts.
    every = RashomonSet(found.record).members["trial"]
    numbers = every.searchsorted(found.members["trial"].iloc[chosen]).tolist()
    return {"members": numbers, "share_of_ambiguity": reached}


def detail_sections(
    found: RashomonSet, few: Mapping[str, Any], groups: Sequence[Mapping[str, Any]] | None
) -> list[Section]:
    sites = (found.record.summary or {}).get("sensitivity")
    variants = found.record.about.search.get("variants")
    sections = [
        groups and _groups(groups),
        few["members"] and _witnesses(few),
        sites and _sites(sites),
        variants and _grid(found, variants),
    ]
    return [section for section in sections if isinstance(section, Section)]


def _bars(names: list[str], values: list[float], label: str, ax: Any, errors: Any = None) -> None:
    ax.barh(range(len(names)), values, xerr=errors)
    ax.set_yticks(range(len(names)), [name[-28:] for name in names])
    ax.invert_yaxis()
    ax.set_xlabel(label)
    ax.locator_params(axis="x", nbins=5)
    ax.xaxis.set_major_formatter("{x:.1%}")


def _groups(groups: Sequence[Mapping[str, Any]]) -> Section:
    shown = groups[:_MOST_BARS]
    errors = np.abs([np.subtract(g["interval"], g["ambiguity"]) for g in shown]).T
    names, values = [g["group"] for g in shown], [g["ambiguity"] for g in shown]
    caption = "Ambiguity, with 95% intervals for the sampling of the test data."
    chart = Chart(caption, partial(_bars, names, values, "ambiguity", errors=errors))
    rows = []
    for g in groups:
        ambiguity, discrepancy = f"{g['ambiguity']:.1%}", f"{g['discrepancy']:.1%}"
        interval = "{:.1%} to {:.1%}".format(*g["interval"])
        rows.append((g["group"], g["samples"], ambiguity, interval, discrepancy, amount(g["vpr"])))
    header = ["group", "samples", "ambiguity", "95% interval", "discrepancy", "viable range"]
    table = Table("On test data.", header, rows, in_terminal=True)
    finding = difference_sentence(groups, "ambiguity", "ambiguity")
    return Section("By group", [finding], parts=[chart, table])


def _witnesses(few: Mapping[str, Any]) -> Section:
    members, reached = few["members"], few["share_of_ambiguity"]

    def curve(ax: Any) -> None:
        ax.plot(range(len(reached) + 1), [0, *reached], ".-", markersize=3)
        ax.set(xlabel="members", ylabel="share of the ambiguity", ylim=(0, 1))
        ax.locator_params(axis="x", integer=True)
        ax.yaxis.set_major_formatter("{x:.0%}")

    caption = (
        "Chosen greedily on the test samples, to show and not to judge. The first are "
        f"--member {','.join(map(str, members[:10]))}."
    )
    these = plural(len(members), "member is", "members are")
    finding = f"{these} enough to show {reached[-1]:.0%} of the ambiguity."
    return Section("A few members that show most", [finding], parts=[Chart(caption, curve)])


def _sites(sites: Sequence[Mapping[str, Any]]) -> Section:
    top = sorted(sites, key=lambda site: -site["tvd"])[:_MOST_BARS]
    names = [f"layer {s['site']}" if s["site"][:1].isdecimal() else s["site"] for s in top]
    tvd = partial(_bars, names, [site["tvd"] for site in top], "drop in TVD")
    changed = partial(_bars, names, [site["disagreement"] for site in top], "drop in disagreement")
    caption = (
        "The drop in TVD from the reference, on validation data, when one site is switched off. "
        "--top-sites searches only the most sensitive."
    )
    charts = [Chart(caption, tvd), Chart("Likewise, the drop in changed decisions.", changed)]
    return Section("Where the members differ", parts=[*charts])


def _grid(found: RashomonSet, variants: Sequence[Mapping[str, Any]]) -> Section:
    rows = []
    for number, variant in enumerate(variants):
        own = np.zeros(0, bool)
        if len(found.members):
            within = found.members["val_loss"] <= found.limit("val", variant["epsilon"])
            own = ((found.members["variant"] == number) & within).to_numpy()
        measures = multiplicity(found.changed[own], found.weights)
        shares = (f"{share:.1%}" for share in measures.values())
        settings = (variant[key] for key in ("epsilon", "dim", "sigma", "lambda_", "start"))
        tried = int((found.trials["variant"] == number).sum()) if len(found.trials) else 0
        rows.append((*settings, tried, int(own.sum()), *shares))
    header = ["ε", "d", "σ₀", "λ", "start", "evaluations", "members", "ambiguity", "discrepancy"]
    table = Table("Each setting by itself, at its own ε.", header, rows, in_terminal=True)
    return Section("The grid", parts=[table])
