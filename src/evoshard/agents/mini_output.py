"""What mini-swe-agent's own batch runs leave: `preds.json` and `ID/ID.traj.json`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from evoshard.agents.base import Rollout
from evoshard.errors import Refused, counted, listing
from evoshard.files.rows import read_json
from evoshard.workflows.trace import AgentExit, Message

PREDICTIONS = "preds.json"
TRAJECTORY = ".traj.json"

# Any other exit status is the name of an exception that came from outside the agent's loop.
_EXITS: dict[str, AgentExit] = {
    "Submitted": "finished",
    "LimitsExceeded": "limit",
    "ContextWindowExceededError": "limit",
    "TimeExceeded": "timeout",
    "RepeatedFormatError": "crashed",
}
_ENDED = "mini-swe-agent ended with "
_TOKENS = (("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens"))


def trajectory_paths(folder: Path) -> dict[str, Path]:
    """By instance id."""
    paths = folder.glob(f"*/*{TRAJECTORY}")
    return {p.parent.name: p for p in paths if p.name == p.parent.name + TRAJECTORY}


def read_trajectory(path: Path) -> Rollout:
    """The patch is what the agent submitted. The settings, which may hold keys, are left behind."""
    content = read_json(path)
    info, messages = _at(content, "info"), _at(content, "messages")
    if not isinstance(info, dict) or not isinstance(messages, list):
        raise Refused(f"{path} is not a trajectory of mini-swe-agent: it has no info or messages.")
    ending = _text(info.get("exit_status")) or "no exit status"
    cost = _at(info, "model_stats", "instance_cost")
    # For a model whose price it does not know, it counts $0.
    priced = isinstance(cost, int | float) and (
        0 < cost < math.inf or cost == _at(info, "model_stats", "api_calls") == 0
    )
    input_tokens, output_tokens = (_tokens(messages, names) for names in _TOKENS)
    return Rollout(
        patch=_text(info.get("submission")).encode(),
        agent_exit=_EXITS.get(ending, "crashed"),
        cost_usd=cost if priced else None,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        detail=None if ending == "Submitted" else f"{_ENDED}{ending:.80}.",
        messages=tuple(_messages(messages)),
    )


def exception_of(rollout: Rollout) -> str | None:
    """The exception that cut the attempt short, such as a provider's RateLimitError."""
    ending = (rollout.detail or "").removeprefix(_ENDED).removesuffix(".")
    return ending if rollout.agent_exit == "crashed" and ending not in _EXITS else None


def notices_of(exceptions: Iterable[str | None], unread: list[str]) -> Iterator[str]:
    """`unread` has the ids whose trajectory is missing or damaged."""
    if seen := Counter(filter(None, exceptions)):
        told = listing(f"{name} {count:,}" for name, count in seen.most_common())
        yield (
            f"An exception ended {counted(seen.total(), 'attempt')} of mini-swe-agent ({told}). "
            "Each counts against the agent, even if the provider or the engine was at fault."
        )
    if unread:
        yield (
            f"There is no readable trajectory, and so no cost, for {counted(len(unread), 'task')}: "
            f"{listing(unread)}. mini-swe-agent writes none if a container does not start."
        )


def _tokens(messages: list[Any], names: tuple[str, str]) -> int | None:
    """Of all replies, or None if one of them does not tell. The chat and responses APIs differ."""
    counts = []
    for message in messages:
        response = _at(message, "extra", "response")
        if response or _role(message) == "assistant":
            usage = _at(response or message, "usage")
            counts.append(next((n for name in names if (n := _at(usage, name)) is not None), None))
    known = [each for each in counts if isinstance(each, int) and 0 <= each < 1 << 32]
    return sum(known) if known and len(known) == len(counts) else None


def _messages(messages: list[Any]) -> Iterator[Message]:
    for message in messages:
        if (role := _role(message)) != "exit":
            parts = (_text(_at(message, key)) for key in ("content", "output", "tool_calls"))
            yield Message(role=role, text="\n".join(filter(None, parts)))


def _role(message: object) -> str:
    is_reply = _at(message, "object") == "response"
    return _text(_at(message, "role")) or ("assistant" if is_reply else "tool")


def _text(value: object, depth: int = 0) -> str:
    """Plain text from a string, a list of parts or a tool call."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, list) and depth < 6:
        return "\n".join(filter(None, (_text(each, depth + 1) for each in value)))
    if isinstance(value, dict) and depth < 6:
        call = value.get("function", value)
        if arguments := _at(call, "arguments"):
            return _text(f"{_at(call, 'name')}({arguments})")
        return _text(value.get("text") or value.get("content"), depth + 1)
    return ""


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
