"""The interface of an agent, and what one attempt of it yields."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from evoshard.errors import Refused, listing
from evoshard.files.stored import Stored
from evoshard.sandboxes.base import Provider, Spec
from evoshard.sandboxes.machine import Machine
from evoshard.suites.base import Instance, Suite
from evoshard.workflows.trace import AgentExit, Message, NodeRun


class Rollout(Stored):
    """One attempt of an agent. What is not known is None."""

    patch: bytes
    agent_exit: AgentExit = "finished"
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    agent_seconds: float | None = None
    nodes: tuple[NodeRun, ...] | None = None
    detail: str | None = None
    messages: tuple[Message, ...] = Field(default=(), exclude=True)
    """Stored in a file of their own."""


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
    sandboxes: Provider
    spec: Spec
    """The sandbox in which the instance is tested."""
    timeout: float
    charge: Callable[[float], None]
    """Told of dollars as they are spent, so that they count even if the attempt is lost."""
    notice: Callable[[str], None]
    journal: Path | None = None
    """A folder for what a later attempt at the same trial can take over."""
    machine: Machine | None = None
    """For an instance that is worked on in place. It is prepared, and is tested afterwards."""


class Agent(ABC):
    identity: Identity
    definition: dict[str, Any] | None = None
    """The content of a file from which the same agent loads, in any folder."""
    secret_names: tuple[str, ...] = ()
    """The variables of ours that it is given."""

    @property
    def source(self) -> str | dict[str, Any]:
        """What another process loads the same agent from: its definition, or an `--agent`."""
        return self.definition or self.identity.name

    def check(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        """Before any work: raise Refused, or return what the user should know."""
        return []

    def is_idle(self, instance: Instance) -> bool:
        """Whether its patch is known to be empty, so that no image is needed."""
        return False

    @abstractmethod
    def run(self, assignment: Assignment) -> Rollout:
        """Make one attempt. The agent's own failure is a rollout too; only ours raises Fault.

        Raises Refused if no other attempt could work either, as with a bad key.
        """


def refuse_in_place(instances: Sequence[Instance], reason: str, remedy: str = "") -> None:
    """For an agent that can deliver only a patch."""
    if ids := [instance.id for instance in instances if instance.in_place]:
        raise Refused(
            f"{reason}, but a Harbor task ({listing(ids, 3)}) is judged by the state of its one "
            f"container. {remedy or 'Give an agent that works in it, such as mini: or cmd:.'}"
        )
