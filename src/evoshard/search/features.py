"""The shape and size of a workflow, in numbers."""

from functools import cache
from typing import NamedTuple

from evoshard.workflows.graph import Graph
from evoshard.workflows.nodes import AgentNode, ForkNode, GateNode
from evoshard.workflows.workflow import Workflow

HALF_COMPLEX = 20
"""The number of parts, beyond the first node, at which complexity is one half."""


class Features(NamedTuple):
    """A cell of the archive."""

    depth: int
    """The nodes on the longest way through, with no loop taken."""
    fork_degree: int
    """The branches of the widest fork, or 0."""
    agents: int
    gates: int


def features(workflow: Workflow) -> Features:
    forward, nodes = Graph(workflow).forward, workflow.nodes.values()

    @cache
    def depth(name: str) -> int:
        return 1 + max(map(depth, forward[name]), default=0)

    return Features(
        depth=depth(workflow.start_node),
        fork_degree=max((len(n.targets) for n in nodes if isinstance(n, ForkNode)), default=0),
        agents=sum(isinstance(node, AgentNode) for node in nodes),
        gates=sum(isinstance(node, GateNode) for node in nodes),
    )


def complexity(workflow: Workflow) -> float:
    """0 for one node. Each further node, reloop edge and halt edge brings it nearer to 1."""
    turns = {(e.source, e.condition) for e in workflow.edges if e.condition in ("reloop", "halt")}
    parts = len(workflow.nodes) - 1 + len(turns)
    return parts / (parts + HALF_COMPLEX)
