"""Mutations aimed at problems seen in a parent's training trials, such as timeouts."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from evoshard.search.mutations.draft import Draft
from evoshard.search.mutations.growth import insert_role
from evoshard.search.mutations.parameters import set_field
from evoshard.search.mutations.structure import remove_node
from evoshard.search.proposal import Evidence, Mutation, MutationSpace, Operator
from evoshard.workflows.canonical import model_of
from evoshard.workflows.nodes import AgentNode, ForkNode, JoinNode
from evoshard.workflows.trace import NodeRun
from evoshard.workflows.workflow import Workflow

FEWEST_TURNS = 3
FAILING_SHARE = 0.5
LIMITED_SHARE = 0.2
LOW_DIVERSITY = 0.4
"""Below it, the members of a population differ in little more than two parameters."""
LONGEST_TIMEOUT = 24 * 3600

_FAILURES = ("crashed", "check_failed", "no_answer")


class Remedy(NamedTuple):
    operator: Operator
    reason: str
    apply: Callable[[Draft], Mutation]


def remedies(
    parent: Workflow, evidence: Evidence, space: MutationSpace, rng: random.Random
) -> list[Remedy]:
    """All that the evidence calls for and the space allows. Constraints may still forbid one."""
    turns = defaultdict(list)
    for run in evidence.runs:
        turns[run.node].append(run)
    found = [
        remedy
        for name in parent.nodes
        if len(turns[name]) >= FEWEST_TURNS
        for remedy in _for_node(parent, name, turns[name], space)
    ]
    held = {node.role for node in parent.nodes.values() if isinstance(node, AgentNode)}
    lacking = [role for role in space.roles if role not in held]
    if evidence.diversity < LOW_DIVERSITY and lacking:
        add = partial(insert_role, role=rng.choice(lacking), space=space, rng=rng)
        found.append(Remedy("insert", f"diversity was {evidence.diversity:.2f}", add))
    return [remedy for remedy in found if space.weights.get(remedy.operator)]


def _for_node(
    parent: Workflow, name: str, turns: list[NodeRun], space: MutationSpace
) -> Iterator[Remedy]:
    node = parent.nodes[name]
    if isinstance(node, ForkNode | JoinNode):
        return

    def raising(field: str, value: float, what: str, count: int) -> Remedy:
        reason = f"it {what} in {count} of {len(turns)} turns"
        return Remedy("parameter", reason, partial(set_field, name=name, field=field, value=value))

    failed = sum(turn.outcome in _FAILURES for turn in turns)
    if failed / len(turns) >= FAILING_SHARE:
        reason = f"it failed in {failed} of {len(turns)} turns"
        yield Remedy("remove", reason, partial(remove_node, name=name))

    late = [turn.seconds for turn in turns if turn.outcome == "timeout"]
    if len(late) / len(turns) >= LIMITED_SHARE:
        seconds = _higher(node.timeout or max(1, math.ceil(max(late))), space.timeouts)
        if seconds and (space.timeouts or seconds <= LONGEST_TIMEOUT):
            yield raising("timeout", seconds, "timed out", len(late))

    limited = sum(turn.outcome == "limit" for turn in turns)
    if isinstance(node, AgentNode) and limited / len(turns) >= LIMITED_SHARE:
        current = node.max_steps or _steps_of_model(parent, node)
        if current and (steps := _higher(current, space.max_steps)):
            yield raising("max_steps", int(steps), "reached its limit", limited)


def _higher(current: float, allowed: Sequence[float]) -> float | None:
    """The least allowed value that doubles the limit, or failing that the highest above it."""
    if not allowed:
        return 2 * current
    above = sorted(value for value in allowed if value > current)
    return next((value for value in above if value >= 2 * current), max(above, default=None))


def _steps_of_model(parent: Workflow, node: AgentNode) -> int | None:
    """An agent's own default is not known here, and a guess might lower it."""
    model = model_of(parent, node.model)
    steps = str(model.get("max_steps")) if isinstance(model, dict) else ""
    return int(steps) if steps.isdecimal() else None
