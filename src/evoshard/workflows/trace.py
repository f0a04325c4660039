"""What happened in a rollout, node by node."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from evoshard.files.stored import Stored

AgentExit = Literal["finished", "timeout", "limit", "crashed"]
NodeOutcome = Literal[AgentExit, "check_failed", "proceed", "reloop", "halt", "no_answer"]


class NodeRun(BaseModel):
    """One turn of a node. A node in a loop, or with several attempts, has one for each."""

    model_config = ConfigDict(frozen=True)

    node: str
    outcome: NodeOutcome
    seconds: float
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    detail: str | None = None


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    node: str = ""
    role: str
    """system, user, assistant or tool."""
    text: str


class Trajectory(Stored):
    """The content of `trajectory.json`."""

    messages: tuple[Message, ...]
