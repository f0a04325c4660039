"""The operators that add nodes, each wired so that it has an effect."""

import random
from collections.abc import Sequence
from typing import Any, TypeVar

from evoshard.search.mutations.draft import Draft, Gap, Impossible, note_of
from evoshard.search.proposal import Mutation, MutationSpace
from evoshard.search.repair import REVIEWING_ROLES, find_readers, takes_notes
from evoshard.workflows.nodes import AgentNode, FnNode, GateNode
from evoshard.workflows.roles import EDITING_ROLES, GATE_PROMPT, PROMPTS

Item = TypeVar("Item")


def one_of(choices: Sequence[Item], rng: random.Random) -> Item:
    if not choices:
        raise Impossible("there is nothing to choose from")
    return rng.choice(choices)


def insert(draft: Draft, space: MutationSpace, rng: random.Random) -> Mutation:
    choices: Sequence[str | None] = [*space.roles, None] if space.gates else space.roles
    if (role := one_of(choices, rng)) is not None:
        return insert_role(draft, role, space, rng)
    # Two gates in a row would judge the same change.
    gaps = [
        gap
        for gap in _gaps_after_an_edit(draft)
        if not any(isinstance(draft.nodes.get(end or ""), GateNode) for end in gap)
    ]
    gate = _add_gate(draft, one_of(gaps, rng))
    return Mutation(operator="insert", node=gate, detail="added a gate")


def insert_role(draft: Draft, role: str, space: MutationSpace, rng: random.Random) -> Mutation:
    if role in EDITING_ROLES or role in REVIEWING_ROLES:
        gaps = _gaps_after_an_edit(draft)
    else:
        gaps = [gap for gap in draft.gaps() if gap.target and _leads_to_an_edit(draft, gap.target)]
    gap = one_of(gaps, rng)
    node = new_agent(draft, role)
    draft.insert(node, gap)
    if node.edits_code:
        _brief(draft, node.id)
    elif not find_readers(draft, node.id):
        _add_reader(draft, node.id, space, rng)
    where = f"after {gap.source}" if gap.source else "at the start"
    return Mutation(operator="insert", node=node.id, detail=f"added a {role} {where}")


def parallelize(draft: Draft, space: MutationSpace, rng: random.Random) -> Mutation:
    """Run two neighbours at once, or give an agent a second one at its side. No node is lost."""
    pairs = [(a, b) for a, b in draft.gaps() if a and b and _are_independent(draft, a, b)]
    if pairs and rng.random() < 0.5:
        first, second = rng.choice(pairs)
        fork = draft.enclose([first, second], draft.after(second))
        return Mutation(
            operator="parallelize", node=fork, detail=f"{first} and {second} run at once"
        )
    choices = [
        (node, role)
        for node in draft.nodes.values()
        if isinstance(node, AgentNode) and node.blocking
        for role in space.roles
        if stage(role) == stage(node.role) and (role in EDITING_ROLES) == node.edits_code
    ]
    node, role = one_of(choices, rng)
    twin = new_agent(draft, role, node)
    draft.nodes[twin.id] = twin
    _put_beside(draft, node.id, twin.id)
    draft.give(twin.id, (path for path in node.reads if path not in node.writes))
    if not twin.edits_code:
        for name, reader in list(draft.nodes.items()):
            if name != node.id and takes_notes(draft, name) and {*node.writes} & {*reader.reads}:
                draft.give(name, twin.writes)
    return Mutation(operator="parallelize", node=twin.id, detail=f"added a {role} beside {node.id}")


def stage(role: str) -> int:
    """0 for a role that prepares a change, 1 for one that makes it and 2 for one that judges it."""
    return 1 if role in EDITING_ROLES else 2 if role in REVIEWING_ROLES else 0


def new_agent(draft: Draft, role: str, like: AgentNode | None = None) -> AgentNode:
    """An agent with the model and limits of `like`, or else of the parent's first that edits."""
    name = draft.new_name(role)
    return AgentNode(
        id=name,
        role=role,
        prompt_template=PROMPTS[role],
        writes=() if role in EDITING_ROLES else (note_of(name),),
        **_inherited(like or _example(draft), "model", "tools", "max_steps", "timeout"),
    )


def new_gate(draft: Draft) -> GateNode:
    inherited = _inherited(_example(draft), "model", "timeout")
    return GateNode(id=draft.new_name("gate"), gate_prompt=GATE_PROMPT, **inherited)


def loop_starts(draft: Draft, gate: str) -> list[str]:
    """Where a gate may lead back to so that an edit is made again, the nearest first."""
    earlier = draft.earlier(gate)
    editors = {name for name in earlier if draft.nodes[name].edits_code}
    return [
        name
        for name in earlier
        if not isinstance(draft.nodes[name], GateNode)
        and gate in draft.line(name)
        and not editors.isdisjoint([name, *draft.later(name, loops=False)])
    ]


def recent_notes(draft: Draft, name: str) -> list[str]:
    """The notes that were written since the last edit before a node."""
    earlier = draft.earlier(name)
    stale = {n for each in earlier if draft.nodes[each].edits_code for n in draft.earlier(each)}
    return [path for each in earlier if each not in stale for path in draft.nodes[each].writes]


def _example(draft: Draft) -> AgentNode | None:
    agents = [node for node in draft.parent.nodes.values() if isinstance(node, AgentNode)]
    return max(agents, key=lambda node: node.edits_code, default=None)


def _inherited(example: AgentNode | None, *fields: str) -> dict[str, Any]:
    return {field: getattr(example, field) for field in fields} if example else {}


def _gaps_after_an_edit(draft: Draft) -> list[Gap]:
    editors = [name for name, node in draft.nodes.items() if node.edits_code]
    edited = {*editors, *(each for name in editors for each in draft.later(name, loops=False))}
    return [gap for gap in draft.gaps() if gap.source in edited]


def _leads_to_an_edit(draft: Draft, name: str) -> bool:
    return any(draft.nodes[each].edits_code for each in [name, *draft.later(name, loops=False)])


def _add_gate(draft: Draft, gap: Gap) -> str:
    gate = new_gate(draft)
    draft.insert(gate, gap)
    if not (starts := loop_starts(draft, gate.id)):
        raise Impossible("there is no edit to repeat")
    draft.edges[gate.id, "reloop"] = starts[0]
    draft.remarks.append(f"{gate.id} leads back to {starts[0]}")
    draft.give(gate.id, recent_notes(draft, gate.id))
    return gate.id


def _add_reader(draft: Draft, writer: str, space: MutationSpace, rng: random.Random) -> None:
    """A review that nothing follows needs a gate or another editor to act on it."""
    gap = Gap(writer, draft.after(writer))
    if space.gates:
        _add_gate(draft, gap)
        return
    editor = new_agent(draft, one_of([role for role in space.roles if stage(role) == 1], rng))
    draft.insert(editor, gap)
    draft.remarks.append(f"{editor.id} was added to act on it")
    _brief(draft, editor.id)


def _brief(draft: Draft, editor: str) -> None:
    """Tell a further editor what the last one was told, what it did, and what was said since."""
    earlier = draft.earlier(editor)
    last = next(name for name in earlier if draft.nodes[name].edits_code)
    if last not in draft.frozen:
        draft.notes(last)
    written = {path for name in earlier for path in draft.nodes[name].writes}
    told = [path for path in draft.nodes[last].reads if path in written]
    draft.give(editor, [*told, *recent_notes(draft, editor)])


def _are_independent(draft: Draft, first: str, second: str) -> bool:
    one, other = draft.nodes[first], draft.nodes[second]
    return (
        all(isinstance(node, AgentNode | FnNode) and node.blocking for node in (one, other))
        # A node after an edit looks at it, and a command may count on what ran before it.
        and one.edits_code == other.edits_code
        and not (one.edits_code and FnNode in (type(one), type(other)))
        and {*one.writes}.isdisjoint(other.reads + other.writes)
    )


def _put_beside(draft: Draft, name: str, twin: str) -> None:
    for fork, targets in draft.branches.items():
        if name in targets and draft.after(name) == draft.joins[fork]:
            targets.append(twin)
            draft.edges[twin, "proceed"] = draft.joins[fork]
            return
    draft.enclose([name, twin], draft.after(name))
