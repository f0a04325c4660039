"""The graph itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


class Graph:
    """A directed graph with named nodes, built from (source, target, cost) edges."""

    def __init__(self, edges: Iterable[tuple[str, str, int]] = ()) -> None:
        self._out: dict[str, dict[str, int]] = {}
        for source, target, cost in edges:
            self.add_edge(source, target, cost)

    def add_node(self, node: str) -> None:
        """Add a node unless it is already there."""
        self._out.setdefault(node, {})

    def add_edge(self, source: str, target: str, cost: int = 1) -> None:
        """Add an edge and its ends. Of two parallel edges, the cheaper is kept.

        A negative cost raises ValueError.
        """
        if cost < 0:
            raise ValueError("cost must not be negative")
        self.add_node(source)
        self.add_node(target)
        self._out[source][target] = min(cost, self._out[source].get(target, cost))

    def remove_node(self, node: str) -> None:
        """Remove a node and every edge that touches it."""
        del self._out[node]
        for targets in self._out.values():
            targets.pop(node, None)

    def nodes(self) -> list[str]:
        """All nodes, sorted."""
        return sorted(self._out)

    def edges_from(self, node: str) -> list[tuple[str, int]]:
        """The (target, cost) pairs that leave a node, sorted."""
        return sorted(self._out[node].items())

    def sinks(self) -> list[str]:
        """The nodes that no edge leaves, sorted."""
        return [node for node in self.nodes() if not self._out[node]]

    def reverse(self) -> Graph:
        """A new graph with the same nodes and every edge turned round."""
        result = Graph()
        for source in self.nodes():
            result.add_node(source)
            for target, cost in self.edges_from(source):
                result.add_edge(target, source, cost)
        return result

    def path_cost(self, path: Sequence[str]) -> int:
        """The total cost along a path. A missing edge raises KeyError."""
        total = 0
        for index in range(len(path) - 1):
            total += self._out[path[index]][path[index + 1]]
        return total
