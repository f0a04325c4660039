"""How control moves through a workflow."""

from collections import defaultdict

import networkx as nx

from evoshard.workflows.nodes import ForkNode, JoinNode, Node
from evoshard.workflows.workflow import Condition, Edge, Workflow


class Graph:
    """A workflow's edges, with those that its forks and joins imply. Every id has to exist.

    A fork leads to its `targets`, and a join's `sources` lead to it, whether or not edges say so.
    An edge straight from a fork to a join only says that the two belong together.
    """

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        nodes = workflow.nodes
        links = [
            (edge.source, edge.target, edge.condition or "proceed")
            for edge in workflow.edges
            if not self._is_pairing(edge)
        ]
        leading_on = {source for source, _, condition in links if condition == "proceed"}
        for node in nodes.values():
            if isinstance(node, ForkNode):
                links = [(node.id, target, "proceed") for target in node.targets] + links
            elif isinstance(node, JoinNode):
                links += [(s, node.id, "proceed") for s in node.sources if s not in leading_on]
        self.links: list[tuple[str, str, Condition]] = list(dict.fromkeys(links))
        """Source, target and condition."""

        self.whole: nx.DiGraph[str] = nx.DiGraph()
        self.whole.add_nodes_from(nodes)
        self.forward = self.whole.copy()
        """Without the reloop edges, so it has no cycle if the workflow is valid."""
        self._ways: defaultdict[tuple[str, Condition], list[str]] = defaultdict(list)
        for source, target, condition in self.links:
            self._ways[source, condition].append(target)
            self.whole.add_edge(source, target)
            if condition != "reloop":
                self.forward.add_edge(source, target)

    def ways(self, node: str, condition: Condition = "proceed") -> list[str]:
        return self._ways.get((node, condition), [])

    def after(self, node: str, condition: Condition = "proceed") -> str | None:
        """The next node, or None at an end."""
        return next(iter(self.ways(node, condition)), None)

    def closing(self, start: str) -> str | None:
        """The join at which the branch that goes on from `start` ends, if there is one.

        For the join of a fork, start at one of its targets. `forward` must have no cycle.
        """
        depth = 0
        node: str | None = start
        while node:
            kind = self.workflow.nodes[node]
            depth += isinstance(kind, ForkNode) - isinstance(kind, JoinNode)
            if depth < 0:
                return node
            node = self.after(node)
        return None

    def branch(self, target: str) -> list[Node]:
        """The nodes from a fork's target up to its join, with those that only a reloop leads to."""
        join, inside = self.closing(target), [target]
        for name in inside:
            inside += [each for each in self.whole[name] if each != join and each not in inside]
        return [self.workflow.nodes[name] for name in inside]

    def edits(self, target: str) -> bool:
        """Whether any node edits in the branch that starts at a fork's target."""
        return any(node.edits_code for node in self.branch(target))

    def _is_pairing(self, edge: Edge) -> bool:
        nodes = self.workflow.nodes
        return isinstance(nodes[edge.source], ForkNode) and isinstance(nodes[edge.target], JoinNode)


def forks_with_competing_edits(workflow: Workflow) -> list[str]:
    """The forks with several branches that edit. The workflow has to be valid."""
    graph = Graph(workflow)
    return [
        node.id
        for node in workflow.nodes.values()
        if isinstance(node, ForkNode) and sum(map(graph.edits, node.targets)) > 1
    ]
