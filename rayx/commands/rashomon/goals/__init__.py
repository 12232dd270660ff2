"""The goals that `--goal` can name."""

from rayx.commands.rashomon.goals.disagreement import Disagreement
from rayx.commands.rashomon.goals.flips import Flips
from rayx.commands.rashomon.goals.goal import Goal
from rayx.core.errors import InputError, nearest

GOALS: dict[str, type[Goal]] = {
    "disagreement": Disagreement,
    "flips": Flips,
}


def goal_named(name: str) -> type[Goal]:
    if name not in GOALS:
        raise InputError(f"There is no goal {name!r}. {nearest(name, GOALS)}")
    return GOALS[name]
