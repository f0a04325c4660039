"""From what the user gives as `--agent` to an agent."""

import os
import re
from pathlib import Path

from evoshard.agents.base import Agent
from evoshard.agents.baselines import Empty, Gold, NoOp
from evoshard.agents.names import CHOICES, NAMES, is_file
from evoshard.agents.predictions import Predictions
from evoshard.data import SEED_WORKFLOW
from evoshard.errors import Refused, suggestion
from evoshard.files.settings import read_yaml
from evoshard.files.text import read_text

_BASELINES: dict[str, type[Agent]] = {"gold": Gold, "empty": Empty, "noop": NoOp}


def load_agent(agent: str, model: str | None = None) -> Agent:
    """`model` is the agent of a workflow's nodes that name none."""
    path = SEED_WORKFLOW if agent.lower() == "seed" else Path(agent) if is_file(agent) else None
    if path and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name.)
        hint = suggestion(agent.partition(":")[0], NAMES)
        raise Refused(f"{agent} does not exist{hint}. For --agent, give {CHOICES}.")
    if agent.lower() in _BASELINES:
        loaded = _BASELINES[agent.lower()]()
    elif path and not _holds_settings(path):
        loaded = Predictions(path)
    else:
        # Workflows bring networkx, which commands that run no agent should not wait for.
        from evoshard.agents.assembly import assemble

        if path:
            return assemble(read_yaml(path), model, path.parent, agent)
        return assemble(agent, model, Path(), "--agent")
    if model:
        raise Refused(f"--model is for workflows, and {agent} is not one. Leave it out.")
    return loaded


def _holds_settings(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        # Inside a patch these quotes would be escaped.
        text = read_text(path)
        return '"model_patch"' not in text and bool(re.search(r'"(nodes|type)"\s*:', text))
    return path.suffix.lower() in (".yaml", ".yml")
