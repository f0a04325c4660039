"""From what the user gives as `--agent` to an agent."""

from pathlib import Path

from evoshard.agents.base import Agent
from evoshard.agents.baselines import Empty, Gold
from evoshard.agents.predictions import Predictions
from evoshard.errors import Refused, suggestion

_BUILT_IN: dict[str, type[Agent]] = {"gold": Gold, "empty": Empty}


def is_file(agent: str) -> bool:
    """Whether `agent` is a path. Our names win over one; write `./gold` for a file."""
    return agent.lower() not in _BUILT_IN


def load_agent(agent: str) -> Agent:
    if not is_file(agent):
        return _BUILT_IN[agent.lower()]()
    if not Path(agent).exists():
        raise Refused(
            f"{agent} does not exist{suggestion(agent, _BUILT_IN)}. "
            "For --agent, give gold, empty or a predictions file."
        )
    return Predictions(Path(agent))
