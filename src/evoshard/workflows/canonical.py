"""A workflow with its names and its order of writing taken out, and the hash of that.

The form holds everything that a run depends on, so two behaviours never share one. Where a name
or an order might matter, it is kept: a needless rollout costs less than a wrong score.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from evoshard.files.stored import digest
from evoshard.workflows.graph import Graph
from evoshard.workflows.nodes import AgentNode, FnNode, ForkNode, GateNode, JoinNode, Node
from evoshard.workflows.roles import GATE_PROMPT, PROMPTS
from evoshard.workflows.workflow import CONDITIONS, DEFAULT_MODEL, Condition, Workflow

Traits = dict[str, Any]

_WIRING = frozenset({"id", "reads", "writes", "post_checks", "targets", "sources"})


class Note(NamedTuple):
    path: str
    """Empty unless the path itself matters."""
    uses: list[tuple[str, int]]
    """How each node uses it: "reads", "writes" or a post check."""


class Form(NamedTuple):
    """Nodes are numbered as a walk from the start meets them, a fork's branches in their order."""

    nodes: list[Traits]
    links: list[tuple[int, int, Condition]]
    notes: list[Note]


def behaviour(workflow: Workflow) -> str:
    """The SHA-256 of what a valid workflow does. It is the same in every process."""
    return digest(*form(workflow))


def form(workflow: Workflow) -> Form:
    graph = Graph(workflow)
    traits = {name: _traits(graph, node) for name, node in workflow.nodes.items()}
    uses: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, node in workflow.nodes.items():
        for use, path in _uses(node):
            uses[path].append((use, name))
    text = "\n".join(_text(each) for each in traits.values())
    notes = [
        (path if _path_matters(workflow, path, users, text) else "", users)
        for path, users in uses.items()
    ]
    number = {name: index for index, name in enumerate(_Walk(graph, traits, notes))}
    return Form(
        [traits[name] for name in number],
        sorted((number[s], number[t], condition) for s, t, condition in graph.links),
        sorted(Note(path, sorted((use, number[n]) for use, n in users)) for path, users in notes),
    )


def model_of(workflow: Workflow, model: str) -> str | dict[str, Any]:
    """What a node's `model` stands for. Empty means the run's own."""
    return workflow.models.get(model or DEFAULT_MODEL, model)


def prompt_of(node: AgentNode | GateNode) -> str:
    if isinstance(node, GateNode):
        return node.gate_prompt or GATE_PROMPT
    return node.prompt_template or PROMPTS.get(node.role, "")


def mentions(text: str, path: str) -> bool:
    """Whether the text names a note's file, or one of the folders that it is in."""
    *folders, file = path.split("/")
    return any(f"{folder}/" in text for folder in folders) or (
        file in text and re.search(rf"(?<!\w){re.escape(file)}(?!\w)", text) is not None
    )


def runs_a_program(node: Node) -> bool:
    """Such a node may open its notes by path, in code that the workflow does not show."""
    return (
        isinstance(node, FnNode)
        or (isinstance(node, GateNode) and node.evaluator_type == "fn")
        or (isinstance(node, JoinNode) and bool(node.check_command))
    )


def _traits(graph: Graph, node: Node) -> Traits:
    # Fields are left out by name, so that one which is added later counts as behaviour.
    traits = {field: value for field, value in vars(node).items() if field not in _WIRING}
    traits |= {"type": type(node).__name__, "edits": node.edits_code}
    if isinstance(node, AgentNode):
        traits["prompt_template"] = prompt_of(node)
        traits["tools"] = sorted(set(node.tools))
    if isinstance(node, GateNode):
        if node.evaluator_type == "agent":
            traits["gate_prompt"] = prompt_of(node)
        if not graph.ways(node.id, "reloop"):
            del traits["max_reloops"]
    if isinstance(node, AgentNode | GateNode):
        model = "" if runs_a_program(node) else model_of(graph.workflow, node.model)
        traits["model"] = model if isinstance(model, str) else [_json(model)]
    if traits.get("timeout"):
        traits["timeout"] = float(traits["timeout"])
    return traits


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=repr)


def _text(traits: Traits) -> str:
    words = [value for value in traits.values() if isinstance(value, str)]
    if isinstance(traits.get("model"), list):
        words += traits["model"]
    return "\n".join(words)


def _uses(node: Node) -> Iterator[tuple[str, str]]:
    yield from (("reads", path) for path in node.reads)
    yield from (("writes", path) for path in node.writes)
    for check in node.post_checks if isinstance(node, AgentNode) else ():
        wanted = vars(check) | {"path": "", "must_contain": sorted(set(check.must_contain))}
        yield _json(wanted), check.path


def _path_matters(workflow: Workflow, path: str, users: list[tuple[str, str]], text: str) -> bool:
    # An agent that is checked on a file which it is not told to write has to know the path.
    checked = {name for use, name in users if use not in ("reads", "writes")}
    return (
        any(("writes", name) not in users for name in checked)
        or any(runs_a_program(workflow.nodes[name]) for _, name in users)
        or mentions(text, path)
    )


class _Walk:
    """The nodes in an order that does not depend on names. Only a fork leaves a choice."""

    def __init__(
        self,
        graph: Graph,
        traits: dict[str, Traits],
        notes: list[tuple[str, list[tuple[str, str]]]],
    ) -> None:
        self._graph, self._traits, self._notes = graph, traits, notes
        self._colours: dict[str, int] = {}

    def __iter__(self) -> Iterator[str]:
        nodes, seen = self._graph.workflow.nodes, set()
        waiting = [self._graph.workflow.start_node]
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            yield name
            node = nodes[name]
            if isinstance(node, ForkNode):
                waiting += reversed(self._branches(node))
            else:
                ahead = [way for each in CONDITIONS for way in self._graph.ways(name, each)]
                waiting += reversed(ahead)

    def _branches(self, fork: ForkNode) -> list[str]:
        """First those whose order is behaviour, as they are written. Then the rest, sorted."""
        ordered = self._ordered(fork)
        free = [target for target in fork.targets if target not in ordered]
        if len(free) > 1:
            # All that the walk has settled so far has to bear on the choices that follow.
            self._colours = self._colours or self._refined(self._first_colours())
        while len(free) > 1:
            first = min(free, key=self._colours.__getitem__)
            free.remove(first)
            ordered.append(first)
            if any(self._colours[other] == self._colours[first] for other in free):
                self._colours = self._refined(self._colours | {first: -1})
        return ordered + free

    def _ordered(self, fork: ForkNode) -> list[str]:
        """The branches that edit code or write the same note, or all if the join picks one."""
        graph, nodes = self._graph, self._graph.workflow.nodes
        join = nodes[graph.closing(fork.targets[0]) or fork.id]
        if not isinstance(join, JoinNode) or join.strategy != "combine":
            return list(fork.targets)
        written = {
            target: {path for node in graph.branch(target) for path in node.writes}
            for target in fork.targets
        }
        writers = Counter(path for paths in written.values() for path in paths)
        return [
            t for t in fork.targets if graph.edits(t) or any(writers[p] > 1 for p in written[t])
        ]

    def _first_colours(self) -> dict[str, int]:
        workflow = self._graph.workflow
        place = {
            target: index
            for node in workflow.nodes.values()
            if isinstance(node, ForkNode)
            for index, target in enumerate(self._ordered(node))
        }
        return _ranks(
            {
                name: (name == workflow.start_node, place.get(name, -1), _json(traits))
                for name, traits in self._traits.items()
            }
        )

    def _refined(self, colours: dict[str, int]) -> dict[str, int]:
        """Colour refinement: tell nodes apart by their neighbours, until nothing more splits."""
        while len(set(colours.values())) < len(colours):
            around: dict[str, list[str]] = {name: [] for name in colours}
            for source, target, condition in self._graph.links:
                around[source].append(f"{condition} to {colours[target]}")
                around[target].append(f"{condition} from {colours[source]}")
            for path, users in self._notes:
                note = sorted((use, colours[name]) for use, name in users)
                for use, name in users:
                    around[name].append(f"{use} {path} {note}")
            finer = _ranks({name: (colours[name], *sorted(around[name])) for name in colours})
            if len(set(finer.values())) == len(set(colours.values())):
                return finer
            colours = finer
        return colours


def _ranks(keys: dict[str, tuple[Any, ...]]) -> dict[str, int]:
    rank = {key: index for index, key in enumerate(sorted(set(keys.values())))}
    return {name: rank[key] for name, key in keys.items()}
