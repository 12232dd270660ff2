"""The coarse stage of a sweep: a few trials at a time, until the ranges hold the best values."""

from typing import Any

import numpy as np

from rayx.analysis.ranges import best_edge
from rayx.commands.sweep.ranges import Range, Ranges, paired_configs
from rayx.commands.sweep.spec import Coarse, Spec
from rayx.core.errors import plural
from rayx.core.feedback import notice, progress_bar
from rayx.jobs.trials import TrialRows

# The coarse stage has few trials, so it widens on weaker evidence than `defend` warns on.
_COARSE_MARGIN = 0.25


def widen(
    runner: TrialRows, spaces: dict[str, Ranges], plan: Spec, coarse: Coarse, progress: bool
) -> dict[str, Ranges]:
    """Widen each range until the best trials lie inside it."""
    metric, mode = plan.coarse_goal()
    spaces = {name: dict(space) for name, space in spaces.items()}
    unsettled = [
        n for n, space in spaces.items() if any(isinstance(v, Range) for v in space.values())
    ]
    for number in range(1, coarse.rounds + 1):
        if not unsettled:
            break
        ranges = {name: spaces[name] for name in unsettled}
        configs = paired_configs(ranges, coarse.trials, (plan.seed, number), spread=True)
        with progress_bar(f"Coarse round {number}", len(configs), show=progress) as advance:
            values = np.array(runner.run(configs, "coarse", metric, advance), dtype=float)
        scores = np.where(np.isfinite(values), values if mode == "max" else -values, -np.inf)
        step = len(unsettled)
        unsettled = [
            name
            for at, name in enumerate(unsettled)
            if _widen_one(name, spaces[name], configs[at::step], scores[at::step])
        ]
    if unsettled:
        notice(
            f"After {plural(coarse.rounds, 'coarse round')}, the ranges of {', '.join(unsettled)} "
            "were still being widened."
        )
    return spaces


def _widen_one(name: str, space: Ranges, configs: list[dict[str, Any]], scores: np.ndarray) -> bool:
    """Whether `space` was changed."""
    changed = False
    for key, before in space.items():
        if not isinstance(before, Range):
            continue
        edge = best_edge(
            np.array([config[key] for config in configs], float), scores, _COARSE_MARGIN
        )
        if edge and (after := before.widened(edge)) != before:
            space[key], changed = after, True
            notice(
                f"{name} did best at the {edge} edge of {key}, which now runs from "
                f"{after.low:.3g} to {after.high:.3g}."
            )
    return changed
