"""Taking nodes out, and mending what a mutation leaves behind.

Every consequence goes into the draft's remarks. Repair never hides a broken `reads` by deleting
it: a note goes only with the last node that wrote it, and any other break fails validation.
"""

from itertools import pairwise

from evoshard.search.mutations.draft import Draft, Impossible
from evoshard.workflows.canonical import runs_a_program
from evoshard.workflows.nodes import AgentNode, ForkNode, GateNode, JoinNode, Node
from evoshard.workflows.workflow import CONDITIONS

REVIEWING_ROLES = ("health_checker", "code_reviewer", "adversarial_tester", "skill_reviewer", "ceo")
"""They judge a change, so they belong after a node that edits."""


def repair(draft: Draft) -> None:
    """Leave no node without an effect, but for those that are frozen or had none in the parent."""
    tidy(draft)
    excused: set[str] | None = None
    while found := idle(draft):
        if excused is None:
            before = idle(Draft(draft.parent))
            excused = {n for n in before if draft.nodes.get(n) is draft.parent.nodes[n]}
            excused.update(draft.frozen)
        name = next((name for name in reversed(found) if name not in excused), None)
        if name is None:
            return
        if _is_misplaced(draft, name) or not find_readers(draft, name):
            draft.remarks.append(f"{name} had no effect left and went too")
            remove(draft, name)
            tidy(draft)


def idle(draft: Draft) -> list[str]:
    """The agents, commands and gates that can have no bearing on the patch."""
    nodes = draft.nodes
    useful = [name for name, node in nodes.items() if node.edits_code]
    for name, node in nodes.items():
        if isinstance(node, GateNode) and not _is_misplaced(draft, name):
            # Before a join, a gate can drop the edits of its branch.
            ahead = (nodes[each] for each in draft.later(name))
            if any(each.edits_code or isinstance(each, JoinNode) for each in ahead):
                useful.append(name)
    for reader in useful:
        if reads := set(nodes[reader].reads):
            useful += [
                name
                for name, node in nodes.items()
                if name not in useful
                and not reads.isdisjoint(node.writes)
                and reader in draft.later(name)
                and not _is_misplaced(draft, name)
            ]
    return [
        name
        for name, node in nodes.items()
        if name not in useful and not isinstance(node, ForkNode | JoinNode)
    ]


def find_readers(draft: Draft, writer: str) -> bool:
    """Give a node's notes to the next agents that edit or decide. False if that changes nothing."""

    def acts(name: str) -> bool:
        node = draft.nodes[name]
        return takes_notes(draft, name) and (node.edits_code or isinstance(node, GateNode))

    written = set(draft.nodes[writer].writes)
    readers = [
        name
        for name in draft.later(writer, until=acts)
        if name != writer and acts(name) and written.isdisjoint(draft.nodes[name].reads)
    ]
    for reader in readers:
        draft.give(reader, draft.notes(writer))
    return bool(readers)


def takes_notes(draft: Draft, name: str) -> bool:
    """Whether a node may be given more notes, and would heed them."""
    return is_agent(draft.nodes[name]) and name not in draft.frozen


def is_agent(node: Node) -> bool:
    return isinstance(node, AgentNode | GateNode) and not runs_a_program(node)


def remove(draft: Draft, name: str) -> None:
    """Remove a node and link its neighbours. Readers of its notes read what it read instead."""
    if name in draft.frozen:
        raise Impossible(f"{name} is frozen")
    successor = next(iter(draft.branches.pop(name, ())), None) or draft.after(name)
    draft.joins.pop(name, None)
    for condition in CONDITIONS:
        draft.edges.pop((name, condition), None)
    draft.reroute(name, successor)
    gone = draft.nodes.pop(name)
    written = {path for node in draft.nodes.values() for path in node.writes}
    for reader, node in list(draft.nodes.items()):
        if lost := [path for path in node.reads if path in gone.writes and path not in written]:
            draft.take(reader, lost)
            draft.give(reader, (p for p in gone.reads if p in written and p not in node.writes))


def unfork(draft: Draft, fork: str) -> None:
    """Run a fork's branches one after another, in their order."""
    join, targets = draft.joins[fork], draft.branches[fork]
    for first, following in pairwise(targets):
        inside = {first, *draft.later(first, until=lambda name: name == join)}
        for way, target in draft.edges.items():
            if target == join and way[0] in inside:
                draft.edges[way] = following
    draft.branches[fork] = targets[:1] or [join]
    remove(draft, fork)
    remove(draft, join)


def tidy(draft: Draft) -> None:
    """Take out nodes that cannot be reached, forks with one branch and loops around nothing."""
    while draft.start:
        reached = {draft.start, *draft.later(draft.start)}
        thin = [fork for fork, targets in draft.branches.items() if len(targets) < 2]
        if thin:
            draft.remarks.append(f"{thin[0]} and {draft.joins[thin[0]]} had one branch left")
            unfork(draft, thin[0])
        elif lost := [name for name in draft.nodes if name not in reached]:
            draft.remarks.append(f"{lost[0]} could no longer be reached and went too")
            remove(draft, lost[0])
        else:
            break
    for (name, condition), target in list(draft.edges.items()):
        if target == name and draft.parent.nodes.get(name) and not _loops_on_itself(draft, name):
            draft.remarks.append(f"{name} has nothing left to repeat")
            del draft.edges[name, condition]


def _loops_on_itself(draft: Draft, name: str) -> bool:
    return any(edge.source == edge.target == name for edge in draft.parent.edges)


def _is_misplaced(draft: Draft, name: str) -> bool:
    """Whether a reviewer or gate comes before any node that edits."""
    node = draft.nodes[name]
    judges = isinstance(node, GateNode) or (
        isinstance(node, AgentNode) and node.role in REVIEWING_ROLES
    )
    return judges and not any(draft.nodes[each].edits_code for each in draft.earlier(name))
