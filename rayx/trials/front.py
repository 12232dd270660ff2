"""Which trials of a log meet the constraints, and which of those no other beats on every metric."""

from typing import Any

import numpy as np
import pandas as pd

from rayx.core.objectives import Objectives, as_costs, undominated
from rayx.tables.names import short_name
from rayx.trials.choosing import ranked, standings
from rayx.trials.log import TrialLog


def in_columns(log: TrialLog, objectives: Objectives) -> Objectives:
    """With each metric spelt as its column is. The other functions here take them so."""
    return objectives.renamed(lambda name: log.column(name, "metric"))


def feasible(log: TrialLog, objectives: Objectives) -> np.ndarray:
    """(trials,). Under a constraint, a trial that failed does not count."""
    sound = (log.table["status"] != "failed").to_numpy()
    kept = [own.holds(log.numbers(own.metric)) & sound for own in objectives.constraints]
    return np.all([np.ones(len(sound), bool), *kept], axis=0)


def best_rows(log: TrialLog, objectives: Objectives) -> np.ndarray:
    """The feasible trials, `ranked` by the first metric."""
    order = ranked(log, *objectives.first)
    return order[feasible(log, objectives)[order]]


def front_rows(log: TrialLog, objectives: Objectives) -> np.ndarray:
    """The Pareto front of the feasible trials that finished, or of the others if none did."""
    aims = objectives.measured[: len(objectives.metrics)]
    costs = np.column_stack([as_costs(log.numbers(metric), mode) for metric, mode in aims])
    standing = standings(log, *objectives.first)
    valid = feasible(log, objectives) & np.isfinite(costs).all(1)
    return undominated(costs, np.flatnonzero(valid & (standing == standing[valid].min(initial=2))))


def nearest_row(log: TrialLog, objectives: Objectives) -> int | None:
    """The trial that breaks the constraints least, each measured in its own spread."""
    gaps = pd.DataFrame(
        {str(c): as_costs(log.numbers(c.metric) - c.limit, c.mode) for c in objectives.constraints}
    )
    total = (gaps.clip(lower=0) / gaps.abs().median().replace(0, 1)).sum(axis=1, skipna=False)
    total = total.where((log.table["status"] != "failed").to_numpy()).dropna()
    return int(total.idxmin()) if len(total) else None


def described(log: TrialLog, objectives: Objectives, rows: Any) -> list[dict[str, Any]]:
    """For each row: the trial's id and status, its `value` of the first metric, its `values` of all
    that the objectives name, and the hyperparameters that vary in the log.
    """
    config = log.parameters(tuple(objectives.names), seeds=True)
    numbers = {name: log.numbers(name) for name in objectives.names}
    stopped = standings(log, *objectives.first) == 1
    return [
        {
            "trial": own["trial"],
            "value": float(numbers[objectives.metrics[0]][at]),
            "values": {name: float(values[at]) for name, values in numbers.items()},
            "status": "pruned" if stopped[at] and own["status"] == "finished" else own["status"],
            "config": {short_name(key): own[key] for key in config if not pd.isna(own[key])},
            **({"source": own["source"]} if "source" in own else {}),
        }
        for at, own in zip(rows, log.table.iloc[list(rows)].to_dict("records"), strict=True)
    ]


def outcome(log: TrialLog, objectives: Objectives) -> dict[str, Any]:
    """What a summary says of a search's result. `best` is None if no trial is feasible."""
    best = described(log, objectives, best_rows(log, objectives)[:1])
    metric, mode = objectives.first
    found: dict[str, Any] = {"metric": metric, "mode": mode, "best": best[0] if best else None}
    if len(objectives.metrics) > 1:
        found["objectives"] = dict(zip(objectives.metrics, objectives.modes, strict=True))
        found["front"] = described(log, objectives, front_rows(log, objectives))
    if objectives.constraints:
        found["constraints"] = list(map(str, objectives.constraints))
        found["feasible"] = int(feasible(log, objectives).sum())
        row = None if found["feasible"] else nearest_row(log, objectives)
        found["nearest"] = None if row is None else described(log, objectives, [row])[0]
    return found
