"""Forks that need a copy of the work for each branch."""

import networkx as nx

from evoshard.workflows.graph import Graph
from evoshard.workflows.nodes import ForkNode
from evoshard.workflows.workflow import Workflow


def rival_forks(workflow: Workflow) -> list[str]:
    """The forks with several branches that edit. The workflow has to be valid."""
    graph = Graph(workflow)
    return [
        node.id
        for node in workflow.nodes.values()
        if isinstance(node, ForkNode) and sum(edits(graph, each) for each in node.targets) > 1
    ]


def edits(graph: Graph, target: str) -> bool:
    """Whether any node edits in the branch that starts at a fork's target."""
    join = graph.closing(target)
    branch = graph.forward.subgraph(graph.workflow.nodes.keys() - {join})
    reached = {target, *nx.descendants(branch, target)} if target in branch else set()
    return any(graph.workflow.nodes[name].edits_code for name in reached)
