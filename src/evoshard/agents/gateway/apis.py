"""The three model APIs: what their requests and replies say, and how a reply is streamed."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from evoshard.agents.llm import PROBE
from evoshard.agents.prices import Tokens
from evoshard.workflows.trace import Message, ToolCall

Json = dict[str, Any]

DONE: Json = {"type": "[DONE]"}
"""Stands for the line that ends a stream of chat completions, which is not JSON."""


class Api(ABC):
    path: ClassVar[str]
    """After `/v1/`."""
    conversation_field: ClassVar[str] = "messages"
    translated_fields: ClassVar[str]
    """Those of a request that litellm is given. It would take others for settings of its own."""

    def probe(self, model: str) -> Json:
        return {"model": model, self.conversation_field: [{"role": "user", "content": PROBE}]}

    @abstractmethod
    def conversation(self, request: Json) -> Iterator[Message]: ...

    @abstractmethod
    def answer(self, reply: Json) -> Message: ...

    @abstractmethod
    def tokens(self, usage: Json) -> Tokens: ...

    @abstractmethod
    def is_preamble(self, event: Json) -> bool:
        """Whether an event holds nothing of the answer yet."""

    @abstractmethod
    def is_last(self, event: Json) -> bool: ...

    @abstractmethod
    def assembled(self, events: Iterable[Json]) -> Json:
        """The reply that a stream, or the start of one, amounts to."""

    @abstractmethod
    def events(self, reply: Json) -> Iterator[Json]:
        """A stream that amounts to this reply."""

    def streamed(self, reply: Json) -> bytes:
        return "".join(map(self._event_text, self.events(reply))).encode()

    def _event_text(self, event: Json) -> str:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


class Chat(Api):
    path = "chat/completions"
    translated_fields = (
        "messages tools tool_choice parallel_tool_calls temperature top_p stop seed n max_tokens "
        "max_completion_tokens response_format reasoning_effort thinking presence_penalty "
        "frequency_penalty web_search_options"
    )

    def conversation(self, request: Json) -> Iterator[Message]:
        return map(self._message, request["messages"])

    def answer(self, reply: Json) -> Message:
        choice = (reply.get("choices") or [{}])[0]
        return self._message((choice.get("message") or {}) | {"role": "assistant"})

    def tokens(self, usage: Json) -> Tokens:
        return _openai_tokens(usage, "prompt", "completion")

    def is_preamble(self, event: Json) -> bool:
        deltas = (choice.get("delta") or {} for choice in event.get("choices") or ())
        return not any(value for delta in deltas for key, value in delta.items() if key != "role")

    def is_last(self, event: Json) -> bool:
        choices = event.get("choices") or ()
        return event is DONE or any(choice.get("finish_reason") for choice in choices)

    def assembled(self, events: Iterable[Json]) -> Json:
        texts, usage = [], None
        calls: dict[object, Json] = {}
        for event in events:
            usage = event.get("usage") or usage
            for choice in (each for each in event.get("choices") or () if not each.get("index")):
                delta = choice.get("delta") or {}
                texts.append(delta.get("content") or "")
                for part in delta.get("tool_calls") or ():
                    blank = {"id": part.get("id"), "function": {"name": "", "arguments": ""}}
                    call = calls.setdefault(part.get("index", part.get("id")), blank)
                    function = call["function"]
                    for key in function:
                        function[key] += (part.get("function") or {}).get(key) or ""
        message = {"content": "".join(texts), "tool_calls": list(calls.values())}
        return {"choices": [{"message": message}], "usage": usage}

    def events(self, reply: Json) -> Iterator[Json]:
        chunk = {key: reply.get(key) for key in ("id", "created", "model")}
        chunk["object"] = "chat.completion.chunk"
        for index, choice in enumerate(reply["choices"]):
            delta = dict(choice["message"])
            if calls := delta.get("tool_calls"):
                delta["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls)]
            yield chunk | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]}
            ending = {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}
            yield chunk | {"choices": [ending], "usage": reply.get("usage")}
        yield DONE

    def _event_text(self, event: Json) -> str:
        return f"data: {'[DONE]' if event is DONE else json.dumps(event)}\n\n"

    def _message(self, given: Json) -> Message:
        calls = [
            _call(each.get("id"), each.get("function") or each.get("custom") or {})
            for each in given.get("tool_calls") or ()
        ]
        return _message(given.get("role"), given.get("content"), calls, given.get("tool_call_id"))


class Responses(Api):
    path = "responses"
    conversation_field = "input"
    translated_fields = (
        "input instructions tools tool_choice parallel_tool_calls temperature top_p text "
        "max_output_tokens reasoning previous_response_id"
    )

    def conversation(self, request: Json) -> Iterator[Message]:
        if request.get("instructions"):
            yield _message("system", request["instructions"])
        given = request["input"]
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            if "content" in item and "role" in item:
                yield _message(item["role"], item["content"])
            elif str(item.get("type")).endswith("_output"):
                yield _message("tool", item.get("output"), answers=item.get("call_id"))

    def answer(self, reply: Json) -> Message:
        items = reply.get("output") or []
        calls = [_call(each["call_id"], each) for each in items if each.get("call_id")]
        said = [each.get("summary") or each.get("content") for each in items]
        return _message("assistant", said, calls)

    def tokens(self, usage: Json) -> Tokens:
        return _openai_tokens(usage, "input", "output")

    def is_preamble(self, event: Json) -> bool:
        return event.get("type") in ("response.created", "response.in_progress", "response.queued")

    def is_last(self, event: Json) -> bool:
        return event.get("type") in ("response.completed", "response.incomplete")

    def assembled(self, events: Iterable[Json]) -> Json:
        items, reply = [], Json()
        for event in events:
            reply = event.get("response") or reply
            if event.get("type") == "response.output_item.done":
                items.append(event["item"])
        return reply | {"output": reply.get("output") or items}

    def events(self, reply: Json) -> Iterator[Json]:
        for number, (kind, fields) in enumerate(self._parts(reply)):
            yield {"type": f"response.{kind}", "sequence_number": number, **fields}

    def _parts(self, reply: Json) -> Iterator[tuple[str, Json]]:
        yield (
            "created",
            {"response": reply | {"status": "in_progress", "output": [], "usage": None}},
        )
        for index, item in enumerate(reply["output"]):
            place = {"output_index": index, "item_id": item.get("id")}
            blank = {key: type(item[key])() for key in ("content", "arguments") if key in item}
            yield "output_item.added", {"output_index": index, "item": item | blank}
            if item["type"] == "function_call":
                yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
                yield "function_call_arguments.done", place | {"arguments": item["arguments"]}
            for number, part in enumerate(item["content"] if item["type"] == "message" else ()):
                within, text = place | {"content_index": number}, part.get("text") or ""
                yield "content_part.added", within | {"part": part | {"text": ""}}
                yield "output_text.delta", within | {"delta": text}
                yield "output_text.done", within | {"text": text}
                yield "content_part.done", within | {"part": part}
            yield "output_item.done", {"output_index": index, "item": item}
        ending = "incomplete" if reply.get("status") == "incomplete" else "completed"
        yield ending, {"response": reply}


class Messages(Api):
    path = "messages"
    translated_fields = (
        "messages system tools tool_choice temperature top_p top_k max_tokens stop_sequences "
        "thinking output_config output_format"
    )

    def probe(self, model: str) -> Json:
        return super().probe(model) | {"max_tokens": 16}

    def conversation(self, request: Json) -> Iterator[Message]:
        if request.get("system"):
            yield _message("system", request["system"])
        for given in request["messages"]:
            blocks = given["content"] if isinstance(given["content"], list) else [given]
            for block in blocks:
                if block.get("type") == "tool_result":
                    yield _message("tool", block.get("content"), answers=block.get("tool_use_id"))
            if rest := [block for block in blocks if block.get("type") != "tool_result"]:
                yield self._message(given["role"], rest)

    def answer(self, reply: Json) -> Message:
        return self._message("assistant", reply.get("content") or [])

    def tokens(self, usage: Json) -> Tokens:
        return Tokens.of_anthropic(usage)

    def is_preamble(self, event: Json) -> bool:
        return event.get("type") in ("message_start", "ping")

    def is_last(self, event: Json) -> bool:
        return event.get("type") == "message_stop"

    def assembled(self, events: Iterable[Json]) -> Json:
        usage: Json = {}
        blocks: dict[object, Json] = {}
        for event in events:
            counted = event.get("message", event).get("usage") or {}
            usage |= {name: count for name, count in counted.items() if count}
            if event.get("type") == "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            elif event.get("type") == "content_block_delta":
                block = blocks.setdefault(event["index"], {})
                for key in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                    block[key] = block.get(key, "") + event["delta"][key]
        return {"content": list(blocks.values()), "usage": usage}

    def events(self, reply: Json) -> Iterator[Json]:
        usage = reply.get("usage") or {}
        start: Json = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
        yield {"type": "message_start", "message": reply | start}
        for index, block in enumerate(reply["content"]):
            keys = [key for key in ("text", "thinking", "signature") if key in block]
            deltas = [{"type": f"{key}_delta", key: block[key] or ""} for key in keys]
            blank: Json = dict.fromkeys(keys, "")
            if "input" in block:
                blank["input"] = {}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            yield {"type": "content_block_start", "index": index, "content_block": block | blank}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {key: reply.get(key) for key in ("stop_reason", "stop_sequence")}
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}

    def _message(self, role: str, blocks: list[Json]) -> Message:
        calls = [_call(each.get("id"), each) for each in blocks if each.get("type") == "tool_use"]
        return _message(role, blocks, calls)


CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
APIS: dict[str, Api] = {api.path: api for api in (CHAT, RESPONSES, MESSAGES)}


def error_in(given: Json) -> object:
    """The failure that a reply or an event holds though its status was 200, if any."""
    choice = (given.get("choices") or [{}])[0]
    found = given.get("error") or (given.get("response") or {}).get("error") or choice.get("error")
    if found:
        return {"error": found}
    has_failed = given.get("type") in ("error", "response.failed")
    return given if has_failed or choice.get("finish_reason") == "error" else None


def _openai_tokens(usage: Json, read: str, written: str) -> Tokens:
    details = usage.get(f"{read}_tokens_details") or {}
    counts = (
        usage.get(f"{read}_tokens"),
        usage.get(f"{written}_tokens"),
        details.get("cached_tokens"),
        details.get("cache_write_tokens") or details.get("cache_creation_tokens"),
    )
    return Tokens(*(int(count or 0) for count in counts))


def _call(call_id: object, given: Json) -> ToolCall:
    found = (given.get(key) for key in ("arguments", "partial_json", "input", "action"))
    arguments: object = next(filter(None, found), {})
    return ToolCall(
        id=str(call_id or ""),
        name=str(given.get("name") or given.get("type")),
        arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
    )


def _message(
    role: object, content: object, calls: Iterable[ToolCall] = (), answers: object = None
) -> Message:
    return Message.model_construct(
        role="system" if role == "developer" else str(role),
        text=_content_text(content),
        tool_calls=tuple(calls),
        tool_call_id=str(answers) if answers else None,
    )


def _content_text(content: object) -> str:
    """A message's content, which is text or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_content_text, content)))
    if isinstance(content, dict):
        return _content_text(
            content.get("text") or content.get("thinking") or content.get("content")
        )
    return str(content or "")
