"""What an agent may ask of the provider: an answer of its model, and nothing from the network."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from evoshard.agents.gateway.apis import Api, Json
from evoshard.files.stored import digest
from evoshard.workflows.trace import Message

MAX_REQUEST_BYTES = 32 << 20

_OWN_TOOL = re.compile(
    r"function|custom|namespace|(local_)?shell|apply_patch"
    r"|(bash|text_editor|computer|memory|tool_search)(_\w+)?"
)
_WEB_TOOL = re.compile(r"web_(search|fetch)\w*")
_WEB_FIELDS = frozenset({"web_search_options", "search_parameters", "enable_search", "plugins"})
_CLOSED_FIELDS = frozenset(
    # They name another model or host, run tools at the provider, or hide the call's usage.
    {"models", "fallbacks", "preset", "api_base", "base_url", "custom_llm_provider", "extra_body"}
    | {"mcp_servers", "container", "prompt", "background"}
)
_NESTED_FIELDS = frozenset(
    {"messages", "input", "system", "content", "output", "tools", "source", "file"}
)
_CALLER_FIELDS = frozenset(
    {"metadata", "client_metadata", "user", "prompt_cache_key", "safety_identifier"}
)
_PASSING = (
    # Codex gives each item a random id, and each command's output another, with its duration.
    re.compile(r'"id": "[a-z]+_[0-9a-f-]{36}"'),
    re.compile(r"Chunk ID: \w+\\nWall time: [\d.]+"),
    # Claude Code lists the last commits, and a suite makes this one anew for each sandbox.
    re.compile(r"Recent commits:\\n\w+ Start of the task"),
)


class Denied(Exception):
    """An HTTP error for the agent, and for it alone."""

    def __init__(self, status: int, message: str, body: bytes | None = None) -> None:
        super().__init__(message)
        self.status = status
        error = {"type": "invalid_request_error", "message": message}
        self.body = body or json.dumps({"type": "error", "error": error}).encode()


class Request(NamedTuple):
    api: Api
    fields: Json
    body: bytes
    """As it came."""
    headers: Mapping[str, str]
    """Those that are passed on."""
    conversation: list[Message]

    @property
    def key(self) -> str:
        """The same for a request that asks the same in another session."""
        asked = {k: v for k, v in self.fields.items() if k not in _CALLER_FIELDS}
        text = json.dumps(asked, sort_keys=True)
        for pattern in _PASSING:
            text = pattern.sub("", text)
        return digest(self.api.path, text.encode())[:24]


def checked(
    api: Api, body: bytes, headers: Mapping[str, str], models: Collection[str], *, web: bool
) -> Request:
    """Raises Denied unless the request is well formed and allowed."""
    try:
        fields = json.loads(body, object_pairs_hook=_object)
        if not isinstance(fields[api.conversation_field], list | str):
            raise TypeError
        request = Request(api, fields, body, headers, list(api.conversation(fields)))
        model, parts = str(fields["model"]), list(_parts(fields))
        tools = [tool for part in parts for tool in part.get("tools") or ()]
        closed = [_tool_kind(tool) for tool in tools if not _OWN_TOOL.fullmatch(_tool_kind(tool))]
        closed += [name for name in _CLOSED_FIELDS if fields.get(name)]
        closed += [name for name in _WEB_FIELDS if fields.get(name) not in (None, False)]
        fetches = any(map(_is_fetched, parts))
        if not isinstance(fields.get("stream_options") or {}, dict):
            raise TypeError
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Denied(
            400, f"The body has to be a JSON object with model and {api.conversation_field}."
        ) from None
    if model not in models:
        raise Denied(400, f"Only {min(models, key=len)} is served, and not {model[:80]}.")
    for name in closed:
        is_web = name in _WEB_FIELDS or _WEB_TOOL.fullmatch(name)
        if not (is_web and web):
            remedy = " Set web_search: true in the agent's file to allow it." if is_web else ""
            raise Denied(400, f"{name[:80]} is not allowed in a request.{remedy}")
    if fetches:
        raise Denied(400, "An image or a file has to be sent as data, and not as a URL.")
    return request


def _object(pairs: list[tuple[str, object]]) -> Json:
    """The body is passed on as it came, and the provider might read the other of two values."""
    if len(made := dict(pairs)) < len(pairs):
        raise ValueError
    return made


def _parts(part: Json) -> Iterator[Json]:
    """The request, and all messages, blocks and tools in it."""
    yield part
    for key in part.keys() & _NESTED_FIELDS:
        inner = part[key]
        if key == "input" and not isinstance(inner, list):  # The arguments of a tool call.
            continue
        for each in inner if isinstance(inner, list) else [inner]:
            if isinstance(each, dict):
                yield from _parts(each)


def _tool_kind(tool: Json) -> str:
    is_hosted = (tool.get("environment") or {}).get("type", "local") != "local"
    usual = "custom" if "name" in tool or "function" in tool else next(iter(tool), "")
    kind = str(tool.get("type") or usual)
    return f"hosted {kind}" if is_hosted else kind


def _is_fetched(part: Json) -> bool:
    """Whether the provider, or litellm on this machine, would download something for it."""
    for key, value in part.items():
        if value and (key.endswith("_url") or key == "url" == part.get("type")):
            address = value.get("url") if isinstance(value, dict) else value
            if not str(address).startswith("data:"):
                return True
        elif key in ("file_id", "file_data", "data") and "://" in str(value)[:200]:
            return True
    return False
