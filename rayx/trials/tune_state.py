"""Tune's state files: what it last knew of each trial, and which trials were one run."""

import json
from collections import Counter, defaultdict
from typing import Any

from rayx.core.feedback import notice
from rayx.core.location import Location

States = dict[Any, dict[str, Any]]


def is_state(name: str) -> bool:
    return name.startswith("experiment_state") and name.endswith(".json")


def read_states(
    files: list[Location], chosen: str | None, skipped: Counter[str]
) -> tuple[States, States]:
    """The states of the trials to be read, and those of other runs that had the same name.

    A folder's run is that of the state file `chosen`, or else its latest. A restored run has
    several files, which share trials. Later files come later by name.
    """
    runs: dict[str, list[tuple[list[Location], States]]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.path):
        try:
            states = _states_in(file)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            skipped["unreadable state files"] += 1
            continue
        own = runs[file.parent.path]
        earlier = next((run for run in own if run[1].keys() & states.keys()), ([], {}))
        if states:
            own[:] = [run for run in own if run is not earlier]
            own.append(([*earlier[0], file], earlier[1] | states))
    kept: States = {}
    others: States = {}
    for own in filter(None, runs.values()):
        named = (run for run in own if chosen in [file.name for file in run[0]])
        wanted = next(named, own[-1])
        kept |= wanted[1]
        for run in own:
            others |= {} if run is wanted else run[1]
        if len(own) > 1 and not chosen:
            notice(
                f"{wanted[0][0].parent.name} holds {len(own)} runs under one name, and only the "
                f"latest is read. For another, name its state file, such as {own[0][0][-1]}."
            )
    return kept, others


def _states_in(file: Location) -> States:
    content, states = json.loads(file.read()), {}
    for entry in content.get("trial_data") or content.get("checkpoints") or []:
        entry = entry[0] if isinstance(entry, list) else entry
        state = json.loads(entry) if isinstance(entry, str) else entry
        wanted = ("status", "config", "relative_logdir")
        own = {key: state[key] for key in wanted if isinstance(state.get(key), str | dict)}
        states[str(state["trial_id"])] = {"trial_id": str(state["trial_id"]), **own}
    return states
