"""A workflow, and its form in JSON and YAML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, Strict, model_validator

from evoshard.errors import suggestion
from evoshard.files import atomic
from evoshard.files.settings import read_yaml, typed, unstamped, validated, yaml_bytes
from evoshard.files.text import plain_name
from evoshard.workflows.nodes import LISTED, NODE_TYPES, Id, Node, Part

MAX_NODES = 200
MAX_EDGES = 1000

Condition = Literal["proceed", "reloop", "halt"]
CONDITIONS: tuple[Condition, ...] = ("proceed", "reloop", "halt")

_SPELLED = ("arguments", "command", "env", "model", "program")
_NOT_RUN = {
    "Study": "an AgentNode with the role researcher",
    "LLMNode": "an AgentNode",
    "SubgraphForkNode": "a ForkNode with a branch for each copy",
    "SelectionNode": "a JoinNode with strategy: pick",
}

DEFAULT_MODEL = "default"
"""The key in `models` for the nodes that name none."""


def _agents(models: object) -> object:
    """Settings get their types, but for those that reach a command line, where 3.10 is not 3.1."""
    if not isinstance(models, dict):
        return {} if models is None else models
    return {
        name: {
            str(key): typed(value, exact=plain_name(str(key)) in _SPELLED)
            for key, value in agent.items()
        }
        if isinstance(agent, dict)
        else agent
        for name, agent in models.items()
    }


class Edge(Part):
    source: Id
    """The node that has ended."""
    target: Id
    """The node that follows."""
    condition: Condition | None = None
    """The answer of a gate that takes this edge. None is the same as proceed."""


class Workflow(Part):
    """Well formed, but not yet known to be runnable; `validation.problems` tells that."""

    own_fields = ("models",)

    name: str = Field(min_length=1)
    """The agent's name in records."""
    start_node: Id
    """The id of the first node."""
    nodes: dict[Id, Node] = Field(min_length=1)
    """By id. Each has a `_type`."""
    edges: Annotated[tuple[Edge, ...], Strict(False), LISTED] = ()
    """What follows what."""
    terminal: bool = False
    """remote-factory's mark for a workflow that starts no other. Ours never do."""
    models: Annotated[dict[str, str | dict[str, Any]], BeforeValidator(_agents)] = Field({})
    """Agents by the names that nodes use: a short form, or what an agent file would hold."""

    @model_validator(mode="before")
    @classmethod
    def _is_of_known_parts(cls, values: object) -> object:
        if not isinstance(values, Mapping) or not isinstance(values.get("nodes"), Mapping):
            return values
        edges = values.get("edges")
        if len(values["nodes"]) > MAX_NODES or (isinstance(edges, list) and len(edges) > MAX_EDGES):
            raise ValueError(f"the limit is {MAX_NODES} nodes and {MAX_EDGES} edges. Use fewer.")
        nodes = {key: _known(str(key), node) for key, node in values["nodes"].items()}
        return {**values, "nodes": nodes}

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], place: str = "workflow") -> Self:
        """The reverse of `to_dict`. Raises Refused, with every field that is wrong."""
        return validated(cls, unstamped(values, place), place)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a YAML or JSON file."""
        return cls.from_text_values(read_yaml(path), str(path))

    @classmethod
    def from_text_values(cls, values: Mapping[str, Any], place: str) -> Self:
        """As `from_dict`, for what `read_yaml` gives: numbers and truth values are still text."""
        return validated(cls, unstamped(values, place), place, strict=False)

    def save(self, path: Path) -> None:
        atomic.write(path, yaml_bytes(self.to_dict()))


def _known(key: str, node: object) -> object:
    if not isinstance(node, Mapping):
        return node
    kind, names = str(node.get("_type", "FnNode")), [each.__name__ for each in NODE_TYPES]
    if kind in _NOT_RUN:
        raise ValueError(f"{key} is a {kind}, which evoshard does not run. Use {_NOT_RUN[kind]}.")
    if kind not in names:
        hint = suggestion(kind, names)
        raise ValueError(f"{key} has the _type {kind}{hint}. Use one of {', '.join(names)}.")
    if "_type" not in node and (near := [k for k in node if suggestion(str(k), ["_type"])]):
        raise ValueError(f"{key} has {near[0]} (did you mean _type?). Correct it.")
    if "_type" not in node and "role" in node:
        raise ValueError(f"{key} has a role but no _type. Add `_type: AgentNode`.")
    return {"id": key, **node}
