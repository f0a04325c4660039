"""All that keeps a workflow from being run, each with its remedy."""

from collections.abc import Iterator

import networkx as nx

from evoshard.errors import Refused, listing, suggestion
from evoshard.workflows.graph import Graph
from evoshard.workflows.nodes import AgentNode, FnNode, ForkNode, GateNode, JoinNode, Node
from evoshard.workflows.roles import PROMPTS
from evoshard.workflows.workflow import Workflow

Branch = tuple[str, ...]
"""The first nodes of the branches that a node is in, from the outermost. Empty outside forks."""


def problems(workflow: Workflow) -> list[str]:
    """Empty if the workflow can be run. Checks that need a sound graph wait until it is one."""
    found = [each for key, node in workflow.nodes.items() for each in _node_problems(key, node)]
    if not any(node.edits_code for node in workflow.nodes.values()):
        found.append(
            "no node edits code, so every patch would be empty. Add a builder, or set edits: true."
        )
    if unknown := list(_unknown_ids(workflow)):
        return found + unknown
    graph = Graph(workflow)
    shape = [*_edge_problems(graph), *_cycles(graph)]
    shape = shape or list(_fork_problems(graph)) or list(_crossings(graph))
    return [*found, *shape, *_unreachable(graph), *_unwritten(graph)]


def check(workflow: Workflow, place: str) -> None:
    if found := problems(workflow):
        raise Refused(*(f"{place}: {problem}" for problem in found[:20]))


def _node_problems(key: str, node: Node) -> Iterator[str]:
    if node.id != key:
        yield f"the node under {key} has the id {node.id}. Make them the same."
    if not node.blocking and not isinstance(node, AgentNode | FnNode):
        yield f"{key} steers the workflow, so it has to be blocking. Remove blocking: false."
    if not node.blocking and node.edits_code:
        yield f"{key} edits code, so it has to be blocking. To edit in parallel, use a ForkNode."
    if isinstance(node, AgentNode) and node.role not in PROMPTS and not node.prompt_template:
        yield (
            f"{key} has the role {node.role}{suggestion(node.role, PROMPTS)}, which has no prompt "
            "of its own. Give a prompt_template."
        )
    if isinstance(node, FnNode) and bool(node.command.strip()) == bool(node.callable_name):
        yield f"{key} needs either a command or a callable_name. Give one of them."
    if isinstance(node, GateNode):
        if node.evaluator_type == "user":
            yield f"{key} waits for a person, and trials run unattended. Use an agent or fn gate."
        elif (node.evaluator_type == "fn") != bool(node.evaluator_command):
            yield f"{key}: evaluator_type fn and an evaluator_command go together. Give both."
        elif node.evaluator_type == "fn" and node.model:
            yield f"{key} runs a command, and a model is for agent gates. Remove it."


def _unknown_ids(workflow: Workflow) -> Iterator[str]:
    uses = [("start_node", workflow.start_node)]
    for edge in workflow.edges:
        label = f"the edge {edge.source} -> {edge.target}"
        uses += [(label, edge.source), (label, edge.target)]
    for key, node in workflow.nodes.items():
        if node.id != key:
            uses.append((key, node.id))
        if isinstance(node, ForkNode | JoinNode):
            uses += [
                (key, e) for e in (node.targets if isinstance(node, ForkNode) else node.sources)
            ]
    for user, name in uses:
        if name not in workflow.nodes:
            hint = suggestion(name, workflow.nodes)
            yield f"{user} names {name}, which is not a node{hint}. Correct it, or add the node."


def _edge_problems(graph: Graph) -> Iterator[str]:
    nodes = graph.workflow.nodes
    for source, condition in dict.fromkeys((link[0], link[2]) for link in graph.links):
        node, ways = nodes[source], graph.ways(source, condition)
        if condition != "proceed" and not isinstance(node, GateNode):
            yield f"{source} has a {condition} edge, but is not a gate. Put a GateNode after it."
        elif isinstance(node, ForkNode):
            if extra := [way for way in ways if way not in node.targets]:
                yield f"the fork {source} has an edge to {listing(extra)}. Add it to its targets."
        elif len(ways) > 1:
            yield f"{source} leads on to {listing(ways)}. Keep one, or use a ForkNode for all."


def _cycles(graph: Graph) -> Iterator[str]:
    if not nx.is_directed_acyclic_graph(graph.forward):
        names = [edge[0] for edge in nx.find_cycle(graph.forward)]
        yield (
            f"{' -> '.join([*names, names[0]])} is a cycle with no gate that ends it. "
            "Lead back only by a gate's reloop edge."
        )


def _fork_problems(graph: Graph) -> Iterator[str]:
    nodes = graph.workflow.nodes
    matched = set()
    for fork in (node for node in nodes.values() if isinstance(node, ForkNode)):
        joins = {graph.closing(target) for target in fork.targets}
        if len(set(fork.targets)) != len(fork.targets) or len(fork.targets) < 2:
            yield f"the fork {fork.id} needs two or more different targets. Add one, or remove it."
        elif None in joins or len(joins) > 1 or joins & set(fork.targets):
            yield f"the fork {fork.id} is unmatched. Lead all its branches to one JoinNode."
        matched |= joins
    for join in (node for node in nodes.values() if isinstance(node, JoinNode)):
        arriving = set(graph.whole.predecessors(join.id))
        if join.id not in matched:
            yield f"the join {join.id} is unmatched. Lead the branches of a ForkNode to it."
        elif arriving != set(join.sources):
            yield (
                f"the join {join.id} is reached from {listing(sorted(arriving))}, but its sources "
                f"are {listing(join.sources)}. Make them agree."
            )


def _crossings(graph: Graph) -> Iterator[str]:
    """Branches run apart, so no edge may lead into or out of one, but by its fork and join."""
    nodes = graph.workflow.nodes
    start = graph.workflow.start_node
    branch_of: dict[str, Branch] = {start: ()}
    if isinstance(nodes[start], JoinNode):
        yield f"the start_node {start} is a join. Start at or before its fork."
    for source, target in nx.edge_bfs(graph.whole, start):
        branch, strays = branch_of[source], False
        if isinstance(nodes[source], ForkNode):
            branch = (*branch, target)
        if isinstance(nodes[target], JoinNode):
            strays = not branch or graph.closing(branch[-1]) != target
            branch = branch[:-1]
        if strays or branch_of.setdefault(target, branch) != branch:
            yield (
                f"the edge {source} -> {target} crosses into or out of a fork's branch. "
                "Enter a branch only by its fork, and leave it only by its join."
            )
            return


def _unreachable(graph: Graph) -> Iterator[str]:
    start = graph.workflow.start_node
    reached = nx.descendants(graph.whole, start) | {start}
    if lost := [name for name in graph.workflow.nodes if name not in reached]:
        yield f"{listing(lost)}: unreachable from {start}. Add an edge, or remove the node."


def _unwritten(graph: Graph) -> Iterator[str]:
    nodes = graph.workflow.nodes
    for name, node in nodes.items():
        if not node.reads:
            continue
        earlier = nx.ancestors(graph.whole, name)
        if earlier & {name, *graph.whole.successors(name)}:
            earlier.add(name)
        written = {path for each in earlier for path in nodes[each].writes}
        for path in sorted(set(node.reads) - written):
            yield (
                f"{name} reads {path}, which nothing writes before it{suggestion(path, written)}. "
                "Add it to an earlier node's writes, or take it out of reads."
            )
