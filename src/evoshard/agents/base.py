"""The interface of an agent, and what one attempt of it yields."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

from evoshard.files.stored import Stored
from evoshard.suites.base import Instance, Suite

AgentExit = Literal["finished", "timeout", "limit", "crashed"]


class Rollout(Stored):
    """One attempt of an agent. What is not known is None."""

    patch: bytes
    agent_exit: AgentExit = "finished"
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    agent_seconds: float | None = None
    detail: str | None = None


class Identity(BaseModel):
    """What tells one agent from another, when a run is resumed or merged."""

    model_config = ConfigDict(frozen=True)

    name: str
    behaviour: str | None = None
    """A digest of all that shapes its work; None if unknown."""
    answers: dict[str, str] = {}
    """For predictions, a digest of each instance's patch."""


@dataclass(frozen=True)
class Assignment:
    instance: Instance
    repeat: int


class Agent(ABC):
    identity: Identity

    def check(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        """Before any work: raise Refused, or return what the user should know."""
        return []

    @abstractmethod
    def run(self, assignment: Assignment) -> Rollout:
        """Make one attempt. The agent's own failure is a rollout too; only ours raises Fault."""
