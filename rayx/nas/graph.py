"""An architecture as a DAG whose nodes are operations, in a form that equivalent cells share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rayx.core.errors import InputError

NONE, IDENTITY = "none", "identity"


@dataclass(frozen=True)
class Graph:
    """A node sums what its edges bring, and applies its operation. An edge may be repeated.

    >>> Graph.of(["input", "conv", "identity", "output"], [(0, 1), (1, 2), (2, 3)]).operations
    ('input', 'conv', 'output')
    """

    operations: tuple[str, ...]
    edges: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, operations: Sequence[str], edges: Sequence[tuple[int, int]]) -> "Graph":
        """The graph without what cannot change the result.

        Names that start with 'input' and 'output' are the ends, and edges lead from lower to higher
        nodes. An 'identity' becomes an edge. A 'none' is dropped, and so is every node that then
        lies on no path from an input to an output.
        """
        sources: list[list[int]] = [[] for _ in operations]
        for start, end in edges:
            if not 0 <= start < end < len(operations):
                raise InputError(
                    f"The edge {(start, end)} must lead from a lower to a higher one of the "
                    f"{len(operations)} nodes."
                )
            sources[end].append(start)
        gives: list[list[int]] = []
        for node, name in enumerate(operations):
            sources[node] = [giver for source in sources[node] for giver in gives[source]]
            alive = name != NONE and (sources[node] or name.startswith("input"))
            gives.append([] if not alive else sources[node] if name == IDENTITY else [node])
        kept = {n for n, name in enumerate(operations) if name.startswith(("input", "output"))}
        for node in reversed(range(len(operations))):
            if node in kept:
                kept.update(sources[node])
        place = {node: at for at, node in enumerate(sorted(kept))}
        return cls(
            tuple(operations[node] for node in place),
            tuple((place[source], at) for node, at in place.items() for source in sources[node]),
        )

    @property
    def connected(self) -> bool:
        """Whether anything reaches every output."""
        fed = {end for _, end in self.edges}
        outputs = (n for n, name in enumerate(self.operations) if name.startswith("output"))
        return all(node in fed for node in outputs)

    @cached_property
    def key(self) -> str:
        """The same for graphs that differ only in how their nodes are numbered.

        Each node is named by all that leads to it, then by all that it leads to, then once more
        by its sources, which tells a shared operation from two alike.
        """
        before: list[list[int]] = [[] for _ in self.operations]
        after: list[list[int]] = [[] for _ in self.operations]
        for start, end in self.edges:
            before[end].append(start)
            after[start].append(end)
        names, nodes = list(self.operations), range(len(self.operations))
        for neighbours, order in ((before, nodes), (after, nodes[::-1]), (before, nodes)):
            for node in order:
                names[node] = _digest(names[node], [names[other] for other in neighbours[node]])
        return _digest("", names)


def _digest(own: str, others: list[str]) -> str:
    text = f"{own}({','.join(sorted(others))})"
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
