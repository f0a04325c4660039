"""The operators that take nodes out or lead edges elsewhere."""

import random
from itertools import pairwise

from evoshard.search import repair
from evoshard.search.mutations.draft import Draft, Gap, Impossible
from evoshard.search.mutations.growth import loop_starts, one_of
from evoshard.search.proposal import Mutation, MutationSpace
from evoshard.workflows.nodes import AgentNode, FnNode, ForkNode, GateNode, JoinNode


def remove(draft: Draft, space: MutationSpace, rng: random.Random) -> Mutation:
    return remove_node(draft, one_of([n for n in draft.nodes if _is_spare(draft, n)], rng))


def remove_node(draft: Draft, name: str) -> Mutation:
    if not _is_spare(draft, name):
        raise Impossible(f"{name} has to stay")
    repair.remove(draft, name)
    return Mutation(operator="remove", node=name, detail=f"removed {name}")


def serialize(draft: Draft, space: MutationSpace, rng: random.Random) -> Mutation:
    """Run a fork's branches in turn, each with the notes of the one before."""
    fork = one_of(list(draft.branches), rng)
    targets = list(draft.branches[fork])
    notes = [[p for name in draft.line(t) for p in draft.nodes[name].writes] for t in targets]
    repair.unfork(draft, fork)
    for (_, following), written in zip(pairwise(targets), notes, strict=False):
        if repair.takes_notes(draft, following):
            draft.give(following, written)
    return Mutation(operator="serialize", node=fork, detail=f"{', '.join(targets)} run in turn")


def redirect(draft: Draft, space: MutationSpace, rng: random.Random) -> Mutation:
    """Move one edge: of a gate, of the way forward, or of a note."""
    moves = [_move_loop, _move_halt, _swap, _move_note]
    rng.shuffle(moves)
    for move in moves:
        if made := move(draft, rng):
            return Mutation(operator="redirect", node=made[0], detail=made[1])
    raise Impossible("no edge can lead elsewhere")


def _is_spare(draft: Draft, name: str) -> bool:
    node = draft.nodes[name]
    # A command counts as editing unless it says otherwise, and may do no more than run tests.
    editors = [each for each in draft.nodes.values() if each.edits_code]
    builders = [each for each in editors if isinstance(each, AgentNode)] or editors
    return not (name in draft.frozen or isinstance(node, ForkNode | JoinNode) or builders == [node])


def _gates(draft: Draft) -> list[str]:
    return [name for name, node in draft.nodes.items() if isinstance(node, GateNode)]


def _move_loop(draft: Draft, rng: random.Random) -> tuple[str, str] | None:
    choices = [
        (gate, target)
        for gate in _gates(draft)
        for target in loop_starts(draft, gate)
        if target != draft.edges.get((gate, "reloop"))
    ]
    if not choices:
        return None
    gate, target = rng.choice(choices)
    draft.edges[gate, "reloop"] = target
    return gate, f"{gate} leads back to {target}"


def _move_halt(draft: Draft, rng: random.Random) -> tuple[str, str] | None:
    choices = [
        (gate, target)
        for gate in _gates(draft)
        for target in [None, *draft.line(gate)[1:]]
        if target != draft.edges.get((gate, "halt"))
    ]
    if not choices:
        return None
    gate, target = rng.choice(choices)
    if target:
        draft.edges[gate, "halt"] = target
    else:
        del draft.edges[gate, "halt"]
    return gate, f"a halt of {gate} leads to {target or 'the end'}"


def _swap(draft: Draft, rng: random.Random) -> tuple[str, str] | None:
    pairs = [(a, b) for a, b in draft.gaps() if a and b and _can_swap(draft, a, b)]
    if not pairs:
        return None
    first, second = rng.choice(pairs)
    successor = draft.after(second)
    draft.reroute(first, second)
    draft.insert(draft.nodes[first], Gap(second, successor))
    if successor is None:
        del draft.edges[first, "proceed"]
    return second, f"{second} runs before {first}"


def _can_swap(draft: Draft, first: str, second: str) -> bool:
    one, other = draft.nodes[first], draft.nodes[second]
    return (
        isinstance(one, AgentNode | FnNode)
        and isinstance(other, AgentNode | FnNode)
        # Between two that only look, the order makes no difference.
        and (one.edits_code or other.edits_code)
        and {*one.writes}.isdisjoint(other.reads)
    )


def _move_note(draft: Draft, rng: random.Random) -> tuple[str, str] | None:
    """Give a node one more note, or take one from it that has another reader."""
    choices = [
        (reader, path)
        for writer, node in draft.nodes.items()
        for path in node.writes
        for reader in draft.later(writer)
        if repair.takes_notes(draft, reader) and path not in draft.nodes[reader].writes
        if path not in draft.nodes[reader].reads
        or sum(path in each.reads for each in draft.nodes.values()) > 1
    ]
    if not choices:
        return None
    reader, path = rng.choice(choices)
    (draft.take if path in draft.nodes[reader].reads else draft.give)(reader, [path])
    return reader, draft.remarks.pop()
