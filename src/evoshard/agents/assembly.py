"""From short forms, agent files and workflows to agents that work in a sandbox."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoshard.agents.command import Command, Repair, Step
from evoshard.agents.executor import in_project
from evoshard.agents.function import Function
from evoshard.agents.live import LiveAgent
from evoshard.agents.mini import Mini
from evoshard.agents.names import SOLVERS, is_model_file, short_form
from evoshard.agents.presets import ClaudeCode, Codex
from evoshard.agents.solver import Solver
from evoshard.errors import Refused, suggestion
from evoshard.files.settings import plain_keys, read_yaml, unstamped, validated
from evoshard.workflows import validation
from evoshard.workflows.nodes import AgentNode, FnNode, GateNode, Node
from evoshard.workflows.workflow import Workflow

DEFAULT_MODEL = "default"
_LONGEST_NAME = 80
_TYPES: dict[str, type[Solver]] = {
    "mini": Mini,
    "command": Command,
    "python": Function,
    "claude-code": ClaudeCode,
    "codex": Codex,
    "repair": Repair,
}

Settings = str | Mapping[str, Any]
"""A short form, or the content of an agent file."""


def assemble(given: Settings, model: str | None, folder: Path, place: str) -> LiveAgent:
    """The agent of a short form or of a file's content, whose paths start at `folder`."""
    name = None
    if not isinstance(given, str):
        if given.keys() & {"nodes", "start_node"}:
            workflow = Workflow.from_text_values(given, place)
            if model and DEFAULT_MODEL not in map(_model_key, workflow.nodes.values()):
                raise Refused(
                    f"Every node of {place} names its own model, so --model would change nothing. "
                    "Leave it out, or take `model` off the nodes that should use it."
                )
            return workflow_agent(workflow, model, folder, place)
        given = unstamped(plain_keys(given, place), place)
        name = given.pop("name", None)
    if model:
        raise Refused(f"--model is for workflows, and {place} is a single agent. Leave it out.")
    solver = load_solver(given, folder, place)
    name = str(name or _name(solver))
    prompt = "" if solver.needs_instructions else "{issue}"
    alone = AgentNode(id="agent", role="builder", prompt_template=prompt)
    workflow = Workflow(name=name, start_node=alone.id, nodes={alone.id: alone})
    return LiveAgent(name, workflow, {alone.id: solver}, {"name": name} | _settings(solver))


def workflow_agent(
    workflow: Workflow, model: str | None = None, folder: Path = Path(), place: str = ""
) -> LiveAgent:
    """Raises Refused unless the workflow is valid and each of its nodes has an agent."""
    place = place or f"workflow {workflow.name}"
    validation.check(workflow, place)
    keys = {name: key for name, node in workflow.nodes.items() if (key := _model_key(node))}
    unnamed = [name for name, key in keys.items() if key == DEFAULT_MODEL]
    if unnamed and not model and DEFAULT_MODEL not in workflow.models:
        raise Refused(
            f"{place}: {unnamed[0]} names no model. Give --model, such as mini:MODEL or repair, "
            "or set `default` under the workflow's `models`."
        )
    loaded = {
        key: load_solver(workflow.models.get(key, key), folder, f"{place}, model {key}")
        for key in dict.fromkeys(keys.values())
        if not (model and key == DEFAULT_MODEL)
    }
    if model and unnamed:
        loaded[DEFAULT_MODEL] = _given_model(model, workflow, folder)
    solvers = {name: loaded[key] for name, key in keys.items()}
    for name, node in workflow.nodes.items():
        if command := _command(node):
            solvers[name] = Step(command=in_project(command))
    models = {key: _settings(solver) for key, solver in loaded.items()}
    label = f"{workflow.name} ({_name(loaded[DEFAULT_MODEL])})" if unnamed else workflow.name
    return LiveAgent(label, workflow, solvers, workflow.to_dict() | {"models": models})


def load_solver(given: Settings, folder: Path, place: str) -> Solver:
    """Text that is no short form is taken for the name of a model."""
    values = _spelled_out(given, place) if isinstance(given, str) else plain_keys(given, place)
    kind = str(values.get("type", "")).strip().lower().replace("_", "-")
    if kind not in _TYPES:
        told = (
            f"the type {kind}{suggestion(kind, _TYPES)} is unknown" if kind else "type is missing"
        )
        raise Refused(f"{place}: {told}. Set it to one of {', '.join(_TYPES)}.")
    return validated(_TYPES[kind], values | {"type": kind}, place).located(folder)


def _given_model(model: str, workflow: Workflow, folder: Path) -> Solver:
    if model in workflow.models:
        return load_solver(workflow.models[model], folder, "--model")
    if not is_model_file(model):
        return load_solver(model, Path(), "--model")
    settings = unstamped(plain_keys(read_yaml(Path(model)), model), model)
    settings.pop("name", None)
    return load_solver(settings, Path(model).parent, model)


def _spelled_out(text: str, place: str) -> dict[str, Any]:
    kind, argument = short_form(text) or ("mini", text)
    setting = SOLVERS[kind]
    if argument and not setting:
        raise Refused(f"{place}: {kind} takes nothing after a colon. Write just {kind}.")
    if not argument and setting and kind not in ("claude-code", "codex"):
        raise Refused(f"{place}: {kind} needs a {setting}. Write {kind}:{setting.upper()}.")
    kinds = {"cmd": {"type": "command"}, "host": {"type": "command", "where": "host"}}
    return kinds.get(kind, {"type": kind}) | ({setting: argument} if setting and argument else {})


def _model_key(node: Node) -> str | None:
    if isinstance(node, FnNode):
        return f"python:{node.callable_name}" if node.callable_name else None
    if isinstance(node, AgentNode) or (isinstance(node, GateNode) and not node.evaluator_command):
        return node.model or DEFAULT_MODEL
    return None


def _command(node: Node) -> str | None:
    if isinstance(node, FnNode):
        return node.command.strip()
    return node.evaluator_command if isinstance(node, GateNode) else None


def _settings(solver: Solver) -> dict[str, Any]:
    everything = solver.model_dump(mode="json")
    return {"type": everything["type"]} | solver.model_dump(mode="json", exclude_defaults=True)


def _name(solver: Solver) -> str:
    label = " ".join(solver.label.split())
    return label if len(label) <= _LONGEST_NAME else label[: _LONGEST_NAME - 3] + "..."
