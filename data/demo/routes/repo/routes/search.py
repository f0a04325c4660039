"""Algorithms on graphs. None of them changes its graph."""

from __future__ import annotations

import heapq
from collections import deque

from .graph import Graph


class CycleError(Exception):
    """The graph has a cycle, so its nodes cannot be ordered."""


def hops(graph: Graph, start: str) -> dict[str, int]:
    """The fewest edges from `start` to each node that it can reach."""
    depth = {start: 0}
    queue = deque([start])
    while queue:
        node = queue.popleft()
        for target, _ in graph.edges_from(node):
            if target not in depth:
                depth[target] = depth[node] + 1
                queue.append(target)
    return depth


def within(graph: Graph, start: str, limit: int) -> list[str]:
    """The other nodes at most `limit` edges from `start`, sorted."""
    depths = hops(graph, start)
    return sorted(node for node, depth in depths.items() if node != start and depth <= limit)


def cheapest(graph: Graph, start: str, goal: str) -> tuple[int, list[str]] | None:
    """The cost and nodes of a cheapest route, or None if there is no route."""
    heap = [(0, [start])]
    done = set()
    while heap:
        spent, path = heapq.heappop(heap)
        node = path[-1]
        if node == goal:
            return spent, path
        if node in done:
            continue
        done.add(node)
        for target, cost in graph.edges_from(node):
            heapq.heappush(heap, (spent + cost, [*path, target]))
    return None


def topological_order(graph: Graph) -> list[str]:
    """All nodes, ordered so that edges point forwards, or raise CycleError.

    Whenever several nodes could come next, the alphabetically first does.
    """
    waiting = dict.fromkeys(graph.nodes(), 0)
    for node in graph.nodes():
        for target, _ in graph.edges_from(node):
            waiting[target] += 1
    ready = [node for node in graph.nodes() if waiting[node] == 0]
    order = []
    while ready:
        node = heapq.heappop(ready)
        order.append(node)
        for target, _ in graph.edges_from(node):
            waiting[target] -= 1
            if waiting[target] == 0:
                heapq.heappush(ready, target)
    if len(order) < len(waiting):
        raise CycleError("the graph has a cycle")
    return order


def stages(graph: Graph) -> list[list[str]]:
    """Sorted groups of nodes, each node in the first group after all its predecessors."""
    level = dict.fromkeys(graph.nodes(), 0)
    for node in topological_order(graph):
        for target, _ in graph.edges_from(node):
            level[target] = max(level[target], level[node] + 1)
    return [[node for node in level if level[node] == n] for n in sorted(set(level.values()))]


def components(graph: Graph) -> list[list[str]]:
    """The sorted groups of nodes that are connected when direction is ignored, in order."""
    linked = graph.reverse()
    for node in graph.nodes():
        for target, cost in graph.edges_from(node):
            linked.add_edge(node, target, cost)
    groups = []
    seen: set[str] = set()
    for node in graph.nodes():
        if node not in seen:
            group = sorted(hops(linked, node))
            seen.update(group)
            groups.append(group)
    return groups
