"""The sections that any log of trials supports: the best, the progress, groups and failures."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import listing, plural
from rayx.core.objectives import Objectives
from rayx.report.section import Chart, Section, Table, cell
from rayx.tables.names import short_name
from rayx.trials.choosing import standings
from rayx.trials.front import best_rows, described, feasible
from rayx.trials.log import TrialLog

_MOST_ROWS = 10
_MOST_FAILURES = 50
_MOST_PARAMETERS, _MOST_NAMED = 6, 24
_UNFINISHED = ("failed", "pruned", "running")


def by_group(log: TrialLog, column: str, objectives: Objectives) -> list[dict[str, Any]]:
    """The statistics are of the trials that did not fail, and `best` of the feasible ones that
    finished.
    """
    (metric, mode), kept = objectives.first, feasible(log, objectives)
    values = pd.Series(_finite(log, metric)).where((log.table["status"] != "failed").to_numpy())
    finished = (standings(log, metric, mode) == 0) & values.notna() & kept
    return [
        {
            "group": name,
            "trials": len(part),
            "failed": int(part.isna().sum()),
            "best": part[finished if finished[part.index].any() else kept[part.index]].agg(mode),
            "median": part.median(),
            "mean": part.mean(),
        }
        for name, part in values.groupby([cell(name) for name in log.table[column]], sort=False)
    ]


def search_section(
    log: TrialLog, objectives: Objectives | None, group: str | None, scope: str
) -> Section:
    counts = log.table["status"].value_counts()
    states = [f"{counts[state]:,} {state}" for state in _UNFINISHED if state in counts]
    unit = "config" if "seeds" in log.table else "trial"
    read = f"The log {log.name} has {plural(len(log.table), unit)}"
    section = Section("The search", [f"{read} ({', '.join(states)})." if states else f"{read}."])
    if objectives is None:
        if log.record is None:
            section.findings.append(f"To rank them, name a --metric: {listing(log.metrics, 12)}.")
        section.needs = "Name a --metric to see the best trials and the progress of the search."
        return section
    (metric, mode), order = objectives.first, best_rows(log, objectives)
    within = " within the constraints" * bool(objectives.constraints)
    if not len(order):
        section.findings.append(f"No trial{within} has a value of {metric}.")
        return section
    (best,) = described(log, objectives, order[:1])
    varying = log.parameters(tuple(objectives.names), seeds=True)
    shown = varying[:_MOST_PARAMETERS]
    config = [f"{name} = {cell(value)}" for name, value in best["config"].items()]
    overtaken = best["value"] != pd.Series(log.numbers(metric)[order]).agg(mode)
    among = " of a finished trial" * bool(overtaken and best["status"] not in _UNFINISHED)
    section.findings.append(
        f"The {'lowest' if mode == 'min' else 'highest'} {metric}{among}{within} is "
        f"{best['value']:.6g}{' at any iteration' if scope == 'best' else ''}, in trial "
        f"{best['trial']}"
        + (f" of {best['source']}" if "source" in best else "")
        + (f" ({listing(config, _MOST_NAMED)})." if config else ".")
    )
    if best["status"] in _UNFINISHED:
        section.findings.append(
            f"No trial finished with a value, and this one is {best['status']}."
        )
    more = len(varying) - len(shown)
    cut = (
        f" {plural(more, 'more hyperparameter varies', 'more hyperparameters vary')}; "
        "--export-trials has all."
        if more
        else ""
    )
    wanted = ("trial", "source", *objectives.names, f"{metric}_std", "seeds", *shown)
    columns = [column for column in wanted if column in log.table]
    top = list(log.table.iloc[order[:_MOST_ROWS]][columns].itertuples(index=False))
    caption = "Each trial in order, and the best so far."
    section.parts.append(Chart(caption, lambda ax: _progress(ax, log, objectives)))
    for column in log.parameters(tuple(objectives.names))[:_MOST_PARAMETERS]:
        if pd.api.types.is_numeric_dtype(log.table[column]) and log.table[column].nunique() > 2:
            caption = f"{metric} against {short_name(column)}."
            section.parts.append(Chart(caption, partial(_effect, log, column, metric, group)))
    section.parts.append(Table(f"The best trials.{cut}", list(map(short_name, columns)), top))
    if group:
        rows = [list(row.values()) for row in by_group(log, group, objectives)]
        header = [short_name(group), "trials", "failed", "best", "median", "mean"]
        caption = f"{metric} by {header[0]}."
        section.parts.append(Table(caption, header, rows[:50], in_terminal=True))
    return section


def failures_section(log: TrialLog, metric: str | None) -> Section | None:
    table = log.table
    failed = (table["status"] == "failed").to_numpy()
    diverged = ~failed & ~np.isfinite(log.numbers(metric)) if metric else np.zeros_like(failed)
    if not (failed | diverged).any():
        return None
    shown = log.parameters((metric,), seeds=True)[:_MOST_PARAMETERS]
    messages = table["failure"].fillna("failed") if "failure" in table else "failed"
    causes = np.where(failed, messages, f"no finite {metric}")
    listed = table[["trial", *shown]].assign(cause=causes)[failed | diverged]
    cause, count = next(iter(listed["cause"].value_counts().items()))
    finding = f"{plural(len(listed), 'trial')} failed or diverged; {count:,} with: {cause}"
    caption = f"The first {_MOST_FAILURES}." if len(listed) > _MOST_FAILURES else ""
    header = list(map(short_name, listed.columns))
    rows = list(listed.head(_MOST_FAILURES).itertuples(index=False))
    return Section("Failed trials", [finding], parts=[Table(caption, header, rows)])


def _finite(log: TrialLog, metric: str) -> np.ndarray:
    values = log.numbers(metric)
    return np.where(np.isfinite(values), values, np.nan)


def _label_metric(ax: Any, values: np.ndarray, metric: str) -> None:
    ax.set_ylabel(metric.rpartition("/")[2])
    ax.set_yscale(scale_of(values))


def scale_of(values: np.ndarray) -> str:
    """For an axis: 'log' if the values span decades."""
    known = values[np.isfinite(values)]
    return "log" if len(known) and known.min() > 0 and known.max() > 50 * known.min() else "linear"


def _progress(ax: Any, log: TrialLog, objectives: Objectives) -> None:
    (metric, mode), kept = objectives.first, feasible(log, objectives)
    values = _finite(log, metric)
    counted = np.where((standings(log, metric, mode) == 0) & kept, values, np.nan)
    if "started" in log.table and log.record is None:
        order = np.argsort(log.numbers("started"), kind="stable")
        values, counted = values[order], counted[order]
    count = np.arange(1, len(values) + 1)
    ax.scatter(count, values, s=12, alpha=0.5, rasterized=True, label="trial")
    best = (np.fmin if mode == "min" else np.fmax).accumulate(counted)
    ax.step(count, best, "C1", where="post", label="best so far")
    ax.set_xlabel("trials")
    ax.xaxis.get_major_locator().set_params(integer=True)
    _label_metric(ax, values, metric)
    ax.legend()


def _effect(log: TrialLog, column: str, metric: str, group: str | None, ax: Any) -> None:
    x, y = log.numbers(column), _finite(log, metric)
    names = np.array([cell(name) for name in log.table[group]] if group else [""] * len(x))
    names = names if len(set(names)) <= 8 else np.full(len(x), "")
    drawn = {}
    for at, name in enumerate(dict.fromkeys(names)):
        own = names == name
        if np.isfinite(x[own]).any():
            drawn[name] = ax.scatter(x[own], y[own], s=12, alpha=0.6, c=f"C{at}", rasterized=True)
    if any(drawn):
        ax.legend(drawn.values(), drawn.keys())
    ax.set(xlabel=short_name(column), xscale=scale_of(x))
    _label_metric(ax, y, metric)
