"""From what the user gives as `--agent` to an agent."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from evoshard import plugins
from evoshard.agents.base import Agent
from evoshard.agents.baselines import Gold
from evoshard.agents.names import (
    AGENT_FILE,
    BASELINES,
    CHOICES,
    NAMES,
    SOLVERS,
    is_class,
    is_file,
    short_form,
)
from evoshard.agents.predictions import Predictions
from evoshard.agents.snapshot import Code, Snapshot
from evoshard.data import SEED_WORKFLOW
from evoshard.errors import Refused, listing, suggestion
from evoshard.files.settings import plain_keys, read_yaml, unstamped, validated
from evoshard.files.text import anchored, read_text
from evoshard.redaction import typed_keys
from evoshard.suites.base import Suite

Settings = str | Mapping[str, Any]
"""A short form, or the content of an agent file."""
SomeAgent = TypeVar("SomeAgent", bound=Agent)

_TYPES = [name for name in plugins.BUILT_IN["agents"] if name not in BASELINES]


def load_agent(agent: Settings, model: str | None = None, suite: Suite | None = None) -> Agent:
    """`model` is the agent of a workflow's nodes that name none. `gold` solves by the `suite`."""
    if not isinstance(agent, str):
        return _from_settings(agent, model, Path(), "the agent")
    path = Path(agent) if is_file(agent) else None
    if agent.lower() == "seed":
        path = SEED_WORKFLOW
    if path and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name.)
        hint = suggestion(agent.partition(":")[0], NAMES)
        raise Refused(f"{agent} does not exist{hint}. For --agent, give {CHOICES}.")
    if path and os.path.isfile(path / AGENT_FILE):  # noqa: PTH113 (Such as a study's `best`.)
        path /= AGENT_FILE
    if path and _holds_settings(path):
        return _from_settings(read_yaml(path), model, path.parent, agent)
    if not path and agent.lower() not in BASELINES:
        return _from_settings(agent, model, Path(), "--agent")
    if model:
        raise Refused(f"--model is for workflows, and {agent} is not one. Leave it out.")
    if path:
        return Predictions(path)
    baseline: type[Agent] = plugins.load_class("agents", agent)
    return Gold(suite) if baseline is Gold else baseline()


def _from_settings(given: Settings, model: str | None, folder: Path, place: str) -> Agent:
    name = None
    if not isinstance(given, str):
        if given.keys() & {"nodes", "start_node"}:
            # Workflows bring networkx, which a single agent should not wait for.
            from evoshard.agents.workflow import load_workflow

            return load_workflow(given, model, folder, place)
        given = unstamped(plain_keys(given, place), place)
        name = given.pop("name", None)
    if model:
        raise Refused(f"--model is for workflows, and {place} is a single agent. Leave it out.")
    return named(single_agent(given, folder, place), name and str(name))


def single_agent(given: Settings, folder: Path, place: str) -> Agent:
    """Paths start at `folder`. Text that is no short form is taken for the name of a model."""
    values = _spelled_out(given, place) if isinstance(given, str) else plain_keys(given, place)
    kind = str(values.pop("type", "")).strip()
    ours = kind.lower().replace("_", "-")
    if ours in BASELINES or not (path := plugins.class_path("agents", kind)):
        types = [each for each in _TYPES if each != "function"]  # That one is made in Python.
        hint = suggestion(kind, types)
        told = f"the type {kind}{hint} is unknown" if kind else "type is missing"
        raise Refused(f"{place}: {told}. Set it to one of {', '.join(types)}, or module:Class.")
    code = None
    if ours == "python" or ours not in _TYPES:
        home, frozen = values.pop("folder", None) or ".", values.pop("frozen", None)
        code = Code(
            str(values.get("function", "")) if ours == "python" else path,
            anchored(folder, str(home)).resolve(),
            anchored(folder, str(frozen)).resolve() if frozen else None,
        )
    if ours in _TYPES:
        values["type"] = ours
    elif code:
        code.load()
    own: type[Agent] = plugins.load_class("agents", kind, code.folder if code else folder)
    agent = validated(own, values, place).located(folder)
    agent._type, agent._code = None if ours in _TYPES else kind, code
    return agent


def named(agent: SomeAgent, name: str | None) -> SomeAgent:
    """The last step of loading. Raises Refused if the settings, which are stored, hold a key."""
    agent._name = name
    if written := agent.redactor().found_in(str(agent.definition)):
        raise Refused(
            f"The agent's settings hold the value of {listing(written)}, and they are stored "
            "with the run. Pass the variable by its name: "
            "see `secrets` in docs/reference/agents.md."
        )
    return agent


def refuse_typed_keys(agent: Agent) -> None:
    """For a new run or study, which would store them."""
    if keys := typed_keys(str(agent.definition)):
        raise Refused(
            f"The agent's settings have a key written out ({listing(keys)}), and they are stored "
            "with the run. Export it instead, and name it under `secrets`: "
            "see docs/reference/agents.md."
        )

    def inspected(snapshot: Snapshot) -> str:
        if keys := snapshot.written_keys():
            raise Refused(
                f"The agent's files have a key written out ({listing(keys)}), and they are stored "
                "with the run. Export it instead, and read it from the environment: see `secrets` "
                "in docs/reference/agents.md."
            )
        return snapshot.file_name

    agent.frozen(inspected)


def refuse_unpriced(agent: Agent, cap: str) -> None:
    if cause := agent.unpriced():
        raise Refused(f"With this agent, {cap} could not hold. {cause}")


def _spelled_out(text: str, place: str) -> dict[str, Any]:
    if is_class(text):
        return {"type": text}
    kind, argument = short_form(text) or ("mini", text)
    setting = SOLVERS[kind]
    if argument and not setting:
        raise Refused(f"{place}: {kind} takes nothing after a colon. Write just {kind}.")
    if not argument and setting and kind not in ("claude-code", "codex"):
        raise Refused(f"{place}: {kind} needs a {setting}. Write {kind}:{setting.upper()}.")
    kinds = {"cmd": {"type": "command"}, "host": {"type": "command", "where": "host"}}
    return kinds.get(kind, {"type": kind}) | ({setting: argument} if setting and argument else {})


def _holds_settings(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        # Inside a patch these quotes would be escaped.
        text = read_text(path)
        return '"model_patch"' not in text and bool(re.search(r'"(nodes|type)"\s*:', text))
    return path.suffix.lower() in (".yaml", ".yml")
