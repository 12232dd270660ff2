"""Anyone's Tune folders: moved, renamed, partial or still running. Nothing is unpickled.

Trials are found by their files and not by the experiment's state, which may be stale, cut or
missing. The state adds only what the files cannot say: statuses, and trials without a folder.
"""

import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from rayx.core.errors import InputError
from rayx.core.location import Location
from rayx.runs import layout
from rayx.tables.names import find_column
from rayx.trials import trainer_state
from rayx.trials.log import TrialLog
from rayx.trials.logged_predictions import gather_array, gather_predictions
from rayx.trials.other_formats import check_folder
from rayx.trials.tune_state import States, is_state, read_states
from rayx.trials.tune_trial import TRIAL_FILES, TuneTrial, is_lightning, read_lightning, read_trial

_STATUS = {"TERMINATED": "finished", "ERROR": "failed"}
_DEEPEST = 8
_RANDOM_SEARCH_ID = re.compile(r"[0-9a-f]{5}_\d{5,}")


@dataclass
class _Found:
    trials: list[TuneTrial] = field(default_factory=list)
    with_predictions: set[str] = field(default_factory=set)
    states: list[Location] = field(default_factory=list)
    trainer_states: list[Location] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """The names of the files and folders beside the trials."""
    skipped: Counter[str] = field(default_factory=Counter)


def read_tune_folder(
    root: Location, name: str, best_of: tuple[str, str] | None, state_file: str | None = None
) -> TrialLog:
    """A row for each trial: its latest values, or those at its `best_of` (metric, mode)."""
    found = _explore(root)
    states, of_other_runs = read_states(found.states, state_file, found.skipped)
    _keep_one_run(found, states, of_other_runs)
    by_folder = {state.get("relative_logdir"): state for state in states.values()}
    experiments = {trial.folder.parent.path for trial in found.trials}
    rows, trials = [], []
    for trial in found.trials:
        found.skipped += trial.skipped
        row = trial.row()
        state = states.get(row.get("trial_id")) or by_folder.get(trial.folder.name) or {}
        states.pop(state.get("trial_id"), None)
        if not trial.reports and not trial.config:  # It failed before Tune wrote params.json.
            trial.config = _config(state)
            row = trial.row()
        status = _status(trial, row, state)
        if not trial.reports and status != "failed":
            found.skipped["trials with no result yet"] += not trial.skipped["unreadable files"]
            continue
        identity = row.get("trial_id") or state.get("trial_id") or trial.folder.name
        own = {"trial": str(identity), "status": status}
        if len(experiments) > 1:
            own["experiment"] = trial.folder.parent.path.removeprefix(root.path).strip("/") or "."
        rows.append((row, {**own, **({"failure": trial.error} if status == "failed" else {})}))
        trials.append(trial)
    for state in states.values():
        if state.get("status") == "ERROR":
            lost = TuneTrial(root, config=_config(state))
            rows.append((lost.row(), {"trial": state["trial_id"], "status": "failed"}))
            trials.append(lost)
        else:
            found.skipped["trials that Tune lists but that have no folder"] += 1
    if not rows and found.trainer_states:
        return trainer_state.read_states(found.trainer_states, root, name, best_of)
    if not rows:
        check_folder(found.names, name)
        left = "".join(
            f" Skipped {kind}: {count}." for kind, count in found.skipped.items() if count
        )
        raise InputError(
            f"{name} holds no Tune trials: no result.json, progress.csv or Lightning metrics.csv "
            f"has a result.{left}"
        )
    table = _table(rows)
    dependence = list(_dependence(found, table))
    if best_of:
        metric = find_column(best_of[0], list(table.columns), "metric")
        best = (trial.row(trial.best_report(metric, best_of[1])) for trial in trials)
        last = table.get("training_iteration")
        table = _table([(row, own) for row, (_, own) in zip(best, rows, strict=True)])
        table = table if last is None else table.assign(last_iteration=last)
    by_id = dict(zip(table["trial"], trials, strict=True))
    logged = {
        identity: trial.folder
        for identity, trial in by_id.items()
        if trial.folder.path in found.with_predictions
    }
    return TrialLog(
        name,
        table,
        +found.skipped,
        dependence,
        lambda: gather_predictions(logged),
        arrays=lambda name: gather_array(logged, name),
        reports=lambda identity: by_id[identity].reports,
        tune_trials=by_id,
        not_adaptive=bool(table["trial"].str.match(_RANDOM_SEARCH_ID).all()),
    )


def _keep_one_run(found: _Found, states: States, others: States) -> None:
    """A trial that no state lists yet goes with those whose ids start alike."""
    if any(trial.from_tune for trial in found.trials):
        lightning = sum(not trial.from_tune for trial in found.trials)
        found.skipped["Lightning logs beside Tune's trials"] += lightning
        found.trials = [trial for trial in found.trials if trial.from_tune]
    if not others:
        return
    stems = {key[:5] for key in others if _RANDOM_SEARCH_ID.fullmatch(key)}
    stems -= {key[:5] for key in states}
    folders = {state.get("relative_logdir") for state in others.values()}

    def is_other(trial: TuneTrial) -> bool:
        key = str(trial.reports[0].get("trial_id")) if trial.reports else ""
        return key not in states and (
            key in others or key.partition("_")[0] in stems or trial.folder.name in folders
        )

    found.skipped["trials of other runs"] += sum(map(is_other, found.trials))
    found.trials = [trial for trial in found.trials if not is_other(trial)]


def _config(state: dict[str, Any]) -> dict[str, Any]:
    return state["config"] if isinstance(state.get("config"), dict) else {}


def _table(rows: list[tuple[dict[str, Any], dict[str, Any]]]) -> pd.DataFrame:
    for row, own in rows:
        for key in own.keys() & row.keys():  # A user's metric of that name keeps its values.
            row[f"reported_{key}"] = row.pop(key)
    table = pd.DataFrame([{**own, **row} for row, own in rows])
    if "timestamp" in table and "time_total_s" in table:
        ended = pd.to_numeric(table["timestamp"], errors="coerce")
        table["started"] = ended - pd.to_numeric(table["time_total_s"], errors="coerce")
    repeat = table.groupby("trial").cumcount()  # Copies of a folder share their ids.
    numbered = table["trial"] + "#" + (repeat + 1).astype(str)
    table["trial"] = table["trial"].where(repeat == 0, numbered)
    return table


def _status(trial: TuneTrial, row: dict[str, Any], state: dict[str, Any]) -> str:
    """The state may lag behind the files, and a trial that failed may have been retried."""
    known = _STATUS.get(str(state.get("status")))
    if known:
        return known
    if row.get("done") is True:
        return "finished"
    if trial.error:
        return "failed"
    return "running" if state else "unknown"


def _explore(root: Location) -> _Found:
    found, level, seen = _Found(), [root], set()
    # Threads hide the latency of remote storage; on a local disk they only cost.
    with ThreadPoolExecutor(32) as threads:
        each = threads.map if root.filesystem else map
        for _ in range(_DEEPEST):
            deeper = []
            for folder, (trial, folders, files) in zip(level, each(_visit, level), strict=True):
                linked = not root.filesystem and Path(folder.path).is_symlink()
                real = str(Path(folder.path).resolve()) if linked else folder.path
                if real in seen:
                    continue
                seen.add(real)
                if trial:
                    found.trials.append(trial)
                    if layout.PREDICTIONS in folders:
                        found.with_predictions.add(folder.path)
                elif layout.MANIFEST in files:
                    found.skipped["rayx runs further down (name them to read them)"] += 1
                else:
                    found.names.update(files, folders)
                    found.trainer_states += [
                        folder / f for f in files if f == trainer_state.TRAINER_STATE
                    ]
                    found.states += [folder / f for f in files if is_state(f)]
                    deeper += [folder / f for f in folders if not f.startswith((".", "__MACOSX"))]
            level = deeper
    return found


def _visit(folder: Location) -> tuple[TuneTrial | None, list[str], list[str]]:
    try:
        folders, files = folder.entries()
    except PermissionError:
        return TuneTrial(folder, skipped=Counter({"unreadable folders": 1})), [], []
    if is_lightning(folder, files) and not TRIAL_FILES & set(files):
        return read_lightning(folder, files), folders, files
    if not (TRIAL_FILES | {"error.txt"}) & set(files) or any(map(is_state, files)):
        return None, folders, files
    trial = read_trial(folder, files)
    # A user's own result.json or params.json may lie beside the trials.
    reported = any("training_iteration" in r or "trial_id" in r for r in trial.reports[:1])
    holds_others = any(not f.startswith("checkpoint") and f != layout.PREDICTIONS for f in folders)
    return trial if reported or trial.error or not holds_others else None, folders, files


def _dependence(found: _Found, table: pd.DataFrame) -> Iterator[str]:
    searcher_state = any(n.startswith(("searcher-state", "search_gen_state")) for n in found.names)
    # Since Ray 1.0, only random and grid search number their trials.
    modern = "checkpoint_dir_name" in table or "warmup_time" in table
    numbered = table["trial"].str.match(_RANDOM_SEARCH_ID).any()
    if searcher_state or (modern and not numbered):
        yield "they come from a searcher, which may adapt to earlier results"
    if "pbt_global.txt" in found.names or any(trial.mutated for trial in found.trials):
        yield "their configs changed as they ran, as under PBT"
