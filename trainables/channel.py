"""Arrays from any node to the one writer, through Ray's object store and not a shared disk."""

from collections.abc import Hashable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


class _Mailbox:
    def __init__(self) -> None:
        self._held: dict[Hashable, Any] = {}

    def put(self, key: Hashable, payload: Any) -> None:
        self._held[key] = payload

    def take(self, key: Hashable) -> Any:
        return self._held.pop(key, None)


class Channel:
    """A mailbox on the node that creates it. It can be passed to any task, actor or trial."""

    def __init__(self) -> None:
        here: Any = ray.remote(_Mailbox).options(num_cpus=0, scheduling_strategy=this_node())
        self._mailbox = here.remote()

    def send(self, key: Hashable, payload: Any) -> None:
        """Returns once the payload has arrived, so the sender's node may then be lost."""
        ray.get(self._mailbox.put.remote(key, payload))

    def receive(self, key: Hashable) -> Any:
        """The payload that was sent under `key`, once; None if there is none."""
        return ray.get(self._mailbox.take.remote(key))

    def close(self) -> None:
        ray.kill(self._mailbox)
