"""When a candidate is to blame for the workers that died under it."""

from ray.exceptions import ActorUnavailableError

CRASHES_TO_FAIL = 3


def blame(error: object) -> float:
    """How many crashes an error counts as. A lost node is less, as spot machines go unprovoked."""
    return 0.25 if node_was_lost(error) else 1


def node_was_lost(error: object) -> bool:
    """Whether an error comes from the loss of a node, which Ray says only in words."""
    signs = ("node was terminated", "node has died", "node has been marked dead", "node died")
    told = any(sign in str(error).lower() for sign in signs)
    preempted = getattr(error, "preempted", False) is True
    return told or preempted or isinstance(error, ActorUnavailableError)
