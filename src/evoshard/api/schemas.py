"""JSON Schemas of users' YAML files, made from the models that read those files."""

import ast
import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from evoshard import plugins
from evoshard.agents.names import BASELINES
from evoshard.flows.service.config import ServeConfig
from evoshard.runs.config import RunConfig
from evoshard.studies.config import SPLITS, StudyConfig
from evoshard.suites.task_file import TaskEntry
from evoshard.workflows.nodes import NODE_TYPES
from evoshard.workflows.workflow import Workflow

Schema = dict[str, Any]

AGENT_TYPES: dict[str, type[BaseModel]] = {
    name: plugins.load_class("agents", name)
    for name in plugins.BUILT_IN["agents"]
    if name not in (*BASELINES, "function")
}
_TEXT = {"type": "string"}
_STAMP = {"format_version": {"type": "integer", "description": "Written by evoshard."}}


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """What each field means, by its key: its `description`, or else the docstring under it.

    pydantic can collect these itself, but only while it builds a class, at every command's start.
    """
    written: dict[str, str] = {}
    for owner in reversed(model.__mro__):
        if issubclass(owner, BaseModel) and owner is not BaseModel:
            written |= _docstrings(owner)
    return {
        field.alias or name: field.description or written.get(name, "")
        for name, field in model.model_fields.items()
    }


@functools.cache
def _docstrings(owner: type) -> dict[str, str]:
    [definition] = ast.parse(inspect.getsource(owner)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


class _AsWritten(GenerateJsonSchema):
    """Describes a model as people write it in a file."""

    def model_schema(self, schema: Any) -> Schema:
        described = super().model_schema(schema)
        for key, text in descriptions(schema["cls"]).items():
            if text and key in described["properties"]:
                described["properties"][key]["description"] = text
        return described

    def function_before_schema(self, schema: Any) -> Schema:
        """A field that is converted first also takes text, such as 4g for a number of bytes."""
        described = super().function_before_schema(schema)
        is_model = "properties" in described or "$ref" in described
        return described if is_model else {"anyOf": [described, _TEXT]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _of(model: Any) -> Schema:
    return TypeAdapter(model).json_schema(schema_generator=_AsWritten)


def _also(field: Schema, *types: str) -> Schema:
    return {"description": field.get("description", ""), "anyOf": [field, {"type": list(types)}]}


def _run() -> Schema:
    return _of(RunConfig) | {"required": []}  # Flags can give what the file leaves out.


def _study() -> Schema:
    study: Schema = _of(StudyConfig) | {"required": []}
    keys = study["properties"]
    keys["budget"] = _also(keys["budget"], "string", "integer")
    keys |= {name: _also(keys[name], "string") for name in SPLITS}
    return study


def _agent() -> Schema:
    """The `type` selects the settings. Those of a user's own class are not checked."""
    shared = _STAMP | {"name": _TEXT | {"description": "The agent's name in records."}}
    definitions: Schema = {}
    cases = []
    for name, model in AGENT_TYPES.items():
        agent = _of(model)
        definitions |= agent.pop("$defs", {})
        agent["properties"] |= shared
        if name == "python":
            agent["properties"]["folder"] = _TEXT | {"description": "Where its module lies."}
        case = {"properties": {"type": {"const": name}}, "required": ["type"]}
        cases.append({"if": case, "then": agent})
    kind = _TEXT | {
        "description": "The kind of agent, or module:Class.",
        "examples": [*AGENT_TYPES],
    }
    return {
        "type": "object",
        "properties": {"type": kind},
        "required": ["type"],
        "allOf": cases,
        "$defs": definitions,
    }


def _workflow() -> Schema:
    workflow = _of(Workflow)
    workflow["properties"] |= _STAMP
    for kind in NODE_TYPES:
        node = workflow["$defs"][kind.__name__]
        node["properties"]["_type"] = {"const": kind.__name__}
        node["required"].remove("id")
        if kind.__name__ != "FnNode":
            node["required"].append("_type")
    return workflow


def _tasks() -> Schema:
    """A setting at the top of the file holds for each task."""
    task: Schema = _of(TaskEntry) | {"required": []}
    definitions = task.pop("$defs", {})
    listed = {"tasks": {"type": "array", "items": task | {"required": ["id"]}}}
    keys = task["properties"] | listed | _STAMP
    return task | {"properties": keys, "required": ["tasks"], "$defs": definitions}


SCHEMAS: dict[str, Callable[[], Schema]] = {
    "run": _run,
    "study": _study,
    "agent": _agent,
    "workflow": _workflow,
    "tasks": _tasks,
    "serve": lambda: _of(ServeConfig),
}
