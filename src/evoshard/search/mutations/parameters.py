"""The operator that changes one field of one node."""

import random
from collections.abc import Callable, Sequence

from evoshard.search.mutations.draft import Draft, Impossible
from evoshard.search.mutations.growth import stage
from evoshard.search.proposal import Mutation, MutationSpace
from evoshard.search.repair import is_agent
from evoshard.workflows.canonical import model_of, prompt_of
from evoshard.workflows.nodes import AgentNode, GateNode, JoinNode, Node
from evoshard.workflows.roles import EDITING_ROLES, PROMPTS

EDITOR_WEIGHT = 3
"""A node that edits is chosen this many times as often as another, since the patch is its work."""

ADVICE = (
    "Read the code around a line before you draw a conclusion from it.",
    "Search for other places that have the same fault.",
    "Run the code where you would otherwise guess what it does.",
    "Hold each sentence of the issue against the result.",
    "Think of empty, missing and boundary values.",
    "Prefer the simplest explanation that fits all that you have seen.",
    "If two attempts fail in the same way, try another approach.",
    "Look at how the existing tests use the code.",
    "Keep the output of your commands short.",
    "Stop as soon as you have what was asked for.",
)
"""Sentences that a blind mutation adds to a prompt, or takes out again."""


def parameter(draft: Draft, space: MutationSpace, rng: random.Random) -> Mutation:
    """Draw the kind of parameter first, so that one with many values does not crowd out others."""
    nodes = [node for name, node in draft.nodes.items() if name not in draft.frozen]
    for field in rng.sample(list(_CHOICES), len(_CHOICES)):
        offers = [
            (node, values) for node in nodes if (values := _CHOICES[field](draft, node, space))
        ]
        if offers:
            weights = [EDITOR_WEIGHT if node.edits_code else 1 for node, _ in offers]
            [(node, values)] = rng.choices(offers, weights)
            value = rng.choice(values)
            if field == "prompt":
                return _advise(draft, node, str(value))
            return set_field(draft, node.id, field, value)
    raise Impossible("no parameter can change")


def set_field(draft: Draft, name: str, field: str, value: object) -> Mutation:
    node = draft.nodes[name]
    draft.change(name, **{field: value})
    if field == "role" and isinstance(node, AgentNode) and node.prompt_template:
        draft.change(name, prompt_template=PROMPTS[str(value)])
    detail = f"{field}: {_shown(getattr(node, field))} -> {_shown(value)}"
    return Mutation(operator="parameter", node=name, detail=detail)


def set_prompt(draft: Draft, name: str, prompt: str, detail: str) -> Mutation:
    field = "gate_prompt" if isinstance(draft.nodes[name], GateNode) else "prompt_template"
    draft.change(name, **{field: prompt})
    return Mutation(operator="parameter", node=name, detail=f"prompt: {detail}")


def _advise(draft: Draft, node: Node, sentence: str) -> Mutation:
    assert isinstance(node, AgentNode | GateNode)
    prompt = prompt_of(node)
    if f" {sentence}" in prompt:
        return set_prompt(draft, node.id, prompt.replace(f" {sentence}", ""), f'cut "{sentence}"')
    return set_prompt(draft, node.id, f"{prompt} {sentence}", f'added "{sentence}"')


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "all"
    return f"{value:g}" if isinstance(value, float) else str(value or "default")


def _models(draft: Draft, node: Node, space: MutationSpace) -> Sequence[object]:
    if not (isinstance(node, AgentNode | GateNode) and is_agent(node)):
        return ()
    current = model_of(draft.parent, node.model)
    return [model for model in space.models if model_of(draft.parent, model) != current]


def _roles(draft: Draft, node: Node, space: MutationSpace) -> Sequence[object]:
    """Another of the same stage. A prompt that was written for the node is not thrown away."""
    if not isinstance(node, AgentNode) or prompt_of(node) != PROMPTS.get(node.role):
        return ()
    return [
        role
        for role in space.roles
        if role != node.role
        and stage(role) == stage(node.role)
        and (role in EDITING_ROLES) == node.edits_code
    ]


def _tools(draft: Draft, node: Node, space: MutationSpace) -> Sequence[object]:
    """One more, one fewer, or all. Never none, which would mean all."""
    if not (isinstance(node, AgentNode) and space.tools):
        return ()
    held = set(node.tools or space.tools)
    sets = [*(held ^ {tool} for tool in space.tools), held | set(space.tools)]
    return list(dict.fromkeys(tuple(sorted(each)) for each in sets if each and each != held))


def _max_steps(draft: Draft, node: Node, space: MutationSpace) -> Sequence[object]:
    if not isinstance(node, AgentNode):
        return ()
    return [steps for steps in space.max_steps if steps != node.max_steps]


def _timeouts(draft: Draft, node: Node, space: MutationSpace) -> Sequence[object]:
    if not (isinstance(node, AgentNode | GateNode) and is_agent(node)):
        return ()
    return [seconds for seconds in space.timeouts if seconds != node.timeout]


def _max_reloops(draft: Draft, node: Node, space: MutationSpace) -> Sequence[object]:
    if not (isinstance(node, GateNode) and (node.id, "reloop") in draft.edges):
        return ()
    return [most for most in space.max_reloops if most != node.max_reloops]


def _strategies(draft: Draft, node: Node, space: MutationSpace) -> Sequence[object]:
    """The two differ only where several branches edit."""
    if not isinstance(node, JoinNode):
        return ()
    fork = next(fork for fork, join in draft.joins.items() if join == node.id)
    lines = (draft.line(target) for target in draft.branches[fork])
    if sum(any(draft.nodes[name].edits_code for name in line) for line in lines) < 2:
        return ()
    return ["pick" if node.strategy == "combine" else "combine"]


def _advice(draft: Draft, node: Node, space: MutationSpace) -> Sequence[object]:
    return ADVICE if space.prompts and is_agent(node) else ()


_CHOICES: dict[str, Callable[[Draft, Node, MutationSpace], Sequence[object]]] = {
    "model": _models,
    "role": _roles,
    "tools": _tools,
    "max_steps": _max_steps,
    "timeout": _timeouts,
    "max_reloops": _max_reloops,
    "strategy": _strategies,
    "prompt": _advice,
}
