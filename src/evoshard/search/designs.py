"""Workflows that are made from scratch, to start a search far from its seed."""

import contextlib
import random
from collections.abc import Sequence
from typing import Literal, NamedTuple

from evoshard.search import repair
from evoshard.search.constraints import Constraints, is_a
from evoshard.search.mutations.draft import Draft, Gap, Impossible
from evoshard.search.mutations.growth import loop_starts, new_agent, new_gate, recent_notes, stage
from evoshard.search.proposal import MutationSpace
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.nodes import AgentNode, ForkNode, GateNode, JoinNode
from evoshard.workflows.roles import PROMPTS
from evoshard.workflows.validation import problems
from evoshard.workflows.workflow import Workflow

Kind = Literal["minimal", "thorough", "custom"]
Step = tuple[str, ...]
"""A role or GATE, or several roles that run at once."""

GATE = GateNode.__name__
ATTEMPTS = 30
"""For each custom design."""

_PLANS: dict[Kind, list[Step]] = {
    "minimal": [("researcher",), ("builder",), (GATE,)],
    "thorough": [
        ("researcher",),
        ("strategist",),
        ("builder",),
        ("health_checker", "code_reviewer", "adversarial_tester"),
        (GATE,),
        ("refiner",),
    ],
}


class Design(NamedTuple):
    kind: Kind
    workflow: Workflow


def designs(
    count: int, seed: Workflow, space: MutationSpace, constraints: Constraints, rng: random.Random
) -> list[Design]:
    """The minimal design, the thorough one, and then custom ones, all valid and all different.

    They take from the seed its `models`, its builder's model and limits, and the nodes that the
    constraints call for, which can make a design larger. One that cannot meet the constraints is
    passed over, so there are fewer than `count` if the space holds too few.
    """
    skeleton = _skeleton(seed, constraints)
    found: list[Design] = []
    known = {behaviour(seed)}
    kinds: list[Kind] = ["minimal", "thorough"]
    kinds += ["custom"] * (ATTEMPTS * count)
    for kind in kinds:
        if len(found) >= count:
            break
        plan = _PLANS.get(kind) or _custom_plan(space, rng)
        models = space.models if kind == "custom" else ()
        try:
            workflow = _build(skeleton.copy(), _with_mandatory(plan, constraints), models, rng)
        except Impossible:
            continue
        if problems(workflow) or constraints.violations(workflow, seed):
            continue
        if (key := behaviour(workflow)) not in known:
            known.add(key)
            found.append(Design(kind, workflow.changed(name=kind)))
    return found


def _custom_plan(space: MutationSpace, rng: random.Random) -> list[Step]:
    def some(wanted: int) -> list[Step]:
        roles = [role for role in dict.fromkeys(space.roles) if stage(role) == wanted]
        chosen = rng.sample(roles, rng.randint(0, min(3, len(roles))))
        return [tuple(chosen)] if chosen and rng.random() < 0.3 else [(role,) for role in chosen]

    plan = [*some(0), ("builder",)]
    endings = [GATE] if space.gates else []
    if "refiner" in space.roles:
        endings.append("refiner")
    if endings and rng.random() < 0.75:
        plan += [*some(2), (rng.choice(endings),)]
    return plan


def _with_mandatory(plan: list[Step], constraints: Constraints) -> list[Step]:
    planned = {part for step in plan for part in step}
    plan = plan + [
        (name,)
        for name in dict.fromkeys(constraints.mandatory)
        if name not in planned and (name in PROMPTS or name == GATE)
    ]
    forks = {ForkNode.__name__, JoinNode.__name__} & {*constraints.mandatory}
    if forks and all(len(step) == 1 for step in plan):
        pair = ("researcher", "strategist")
        plan = [pair, *(step for step in plan if step[0] not in pair)]
    ranks = [_rank(step[0]) for step in plan]
    if max(ranks) == 2:
        plan.append((GATE,))
    return sorted(plan, key=lambda step: _rank(step[0]))


def _rank(part: str) -> int:
    """The order of a design: advice, the builder, reviews, the gate, the refiner."""
    return {GATE: 3, "refiner": 4}.get(part, stage(part))


def _skeleton(seed: Workflow, constraints: Constraints) -> Draft:
    """What has to stay of the seed. With no constraints that is nothing."""
    kept = set(constraints.frozen)
    for name in constraints.mandatory:
        # A command or a role of the user's own cannot be made from scratch.
        if name == "FnNode" or not (name in PROMPTS or name.endswith("Node")):
            kept.add(next(key for key, node in seed.nodes.items() if is_a(node, name)))
    draft = Draft(seed, constraints.frozen)
    for name in reversed(draft.finish().nodes):
        if name in kept or isinstance(draft.nodes.get(name), ForkNode | JoinNode | None):
            continue
        # It stays if a node that is kept needs its notes, or is reached only through it.
        with contextlib.suppress(Impossible):
            smaller = draft.copy()
            repair.remove(smaller, name)
            repair.tidy(smaller)
            if smaller.start:
                smaller.finish()
            if kept <= smaller.nodes.keys():
                draft = smaller
    return draft


def _build(draft: Draft, plan: list[Step], models: Sequence[str], rng: random.Random) -> Workflow:
    kept = list(draft.nodes.values())
    ranks = _ranks_in_seed(draft)
    added = []
    for step in plan:
        parts = [part for part in step if not any(is_a(node, part) for node in kept)]
        if not parts:
            continue
        rank = _rank(parts[0])
        line = draft.line(draft.start)
        target = next((name for name in line if ranks[name] > rank), None)
        before = line[: line.index(target)] if target else line
        source = draft.joins.get(before[-1], before[-1]) if before else None
        names = []
        for part in parts:
            node = new_gate(draft) if part == GATE else new_agent(draft, part)
            draft.nodes[node.id] = node.changed(model=rng.choice(models)) if models else node
            names.append(node.id)
        draft.insert(draft.nodes[names[0]], Gap(source, target))
        ranks[draft.enclose(names, target) if len(names) > 1 else names[0]] = rank
        added += names
    for name in added:
        _wire(draft, name)
    for name, each in draft.nodes.items():
        loops = isinstance(each, GateNode) and (name in added or _lost_its_loop(draft, name, kept))
        if loops and (starts := loop_starts(draft, name)):
            draft.edges[name, "reloop"] = starts[0]
    repair.repair(draft)
    return draft.finish()


def _ranks_in_seed(skeleton: Draft) -> dict[str, int]:
    """Where each node that was kept belongs, by whether it ran before or after the builder."""
    seed = Draft(skeleton.parent)
    builders = {n for n, e in seed.nodes.items() if isinstance(e, AgentNode) and e.edits_code}
    ranks = {}
    for name, node in skeleton.nodes.items():
        if builders.isdisjoint(seed.earlier(name)):
            ranks[name] = int(name in builders)
        else:
            ranks[name] = 3 if isinstance(node, GateNode) else 4 if name in builders else 2
    return ranks


def _wire(draft: Draft, name: str) -> None:
    """Reviewers form their own view. All others read what was written since the last edit."""
    node = draft.nodes[name]
    if not (isinstance(node, AgentNode) and stage(node.role) == 2):
        draft.give(name, recent_notes(draft, name))


def _lost_its_loop(draft: Draft, gate: str, kept: Sequence[object]) -> bool:
    return any(
        edge.source == gate
        and edge.condition == "reloop"
        and not any(node is draft.nodes.get(edge.target) for node in kept)
        for edge in draft.parent.edges
    )
