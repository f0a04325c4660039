"""What happened in a rollout, node by node."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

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


class ToolCall(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    arguments: str
    """As the model wrote them, which is mostly JSON."""

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


class Usage(BaseModel):
    """Of one model call. What is not known is None."""

    model_config = ConfigDict(frozen=True)

    model: str
    cost_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    """Those of the input that were read from the provider's cache."""


class Message(BaseModel):
    """The fields after `text` are known for calls through the gateway, and stored only then."""

    model_config = ConfigDict(frozen=True)

    node: str = ""
    role: str
    """system, user, assistant or tool."""
    text: str
    """With a line for each tool call at its end."""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    """The call whose result this is."""
    usage: Usage | None = None

    @model_serializer(mode="wrap")
    def _without_blanks(self, usual: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in usual(self).items() if value or value == ""}


class Trajectory(Stored):
    """The content of `trajectory.json`."""

    messages: tuple[Message, ...]
