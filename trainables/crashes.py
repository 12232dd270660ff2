"""When a candidate is to blame for the workers that died under it."""

from ray.exceptions import ActorUnavailableError

CRASHES_TO_FAIL = 3


def blame(error: object) -> float:
    """In crashes. The loss of a whole node counts for less, since spot machines go unprovoked."""
    return 0.25 if node_was_lost(error) else 1


def node_was_lost(error: object) -> bool:
    """Ray says so only in words."""
    signs = ("node was terminated", "node has died", "node has been marked dead", "node died")
    told = any(sign in str(error).lower() for sign in signs)
    return (
        told
        or isinstance(error, ActorUnavailableError)
        or getattr(error, "preempted", False) is True
    )
