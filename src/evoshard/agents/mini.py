"""mini-swe-agent's loop on this machine, with its commands in the sandbox."""

import importlib.util
from typing import Literal

from pydantic import Field

from evoshard.agents.base import Agent
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import ChatModel
from evoshard.errors import Refused


class Mini(Agent, ChatModel):
    needs_instructions = True
    is_user_code = False
    not_behaviour = frozenset({"api_base", "api_key_env", "patience", "prices"})

    type: Literal["mini"] = "mini"
    max_steps: int = Field(250, ge=1)
    """Model calls in one turn, unless the node sets its own."""
    max_cost: float = Field(3, gt=0)
    """Dollars in one turn. The call that passes the limit is the last."""
    command_timeout: float = Field(60, gt=0)
    tool_calls: bool = True
    """If false, the model writes its commands in fenced blocks."""

    @property
    def label(self) -> str:
        return f"mini:{self.model}"

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (self.api_key_env,) if self.api_key_env else ()

    def check(self) -> list[str]:
        if not importlib.util.find_spec("minisweagent"):
            raise Refused(f"{self.label} needs mini-swe-agent. Install evoshard[mini].")
        self.check_access()
        if self.is_priced:
            return []
        return [
            f"No price is known for {self.model}, so its cost stays null and dollar limits cannot "
            "hold. Give `prices` in an agent file."
        ]

    def run(self, job: Job) -> AgentResult:
        from evoshard.agents.mini_loop import run_loop

        return run_loop(self, job)
