"""The provider's side: a request goes to it as it is, or as litellm translates it."""

import functools
import json
import os
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import httpx
from pydantic import PrivateAttr

from evoshard.agents.gateway.apis import CHAT, DONE, MESSAGES, RESPONSES, Api, Json, error_in
from evoshard.agents.gateway.requests import Denied, Request
from evoshard.agents.llm import REQUEST_SECONDS, ChatModel, is_unconnected, pause_after
from evoshard.agents.prices import Tokens, litellm
from evoshard.agents.provider_errors import ProviderError

JSON, EVENTS = "application/json", "text/event-stream"

_ADDRESSES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_SECONDS_BETWEEN_TRIES = 1.0
_TRANSLATED_MAX_TOKENS = 4096


class Reply(NamedTuple):
    """What came of one request to the provider."""

    status: int | None
    """None if no connection was made, or it broke."""
    content_type: str = JSON
    body: bytes = b""
    fields: Json = {}  # noqa: RUF012
    """The answer as if it had not been streamed."""
    error: ProviderError | None = None
    passed_on: int = 0
    """How many bytes of the body the agent has had already."""


class Throttle:
    """One wait for all the calls to a model. While it is down, they try it one at a time."""

    def __init__(self) -> None:
        self.has_answered = False
        self.error: ProviderError | None = None
        self._open_at = self._failed_at = 0.0
        self._failures = 0
        self._lock = threading.Lock()

    def seconds_to_wait(self) -> float:
        """If that is none, the caller is expected to make its call."""
        with self._lock:
            now = time.monotonic()
            if now < self._open_at:
                return self._open_at - now
            if self._failures:
                self._open_at = now + _SECONDS_BETWEEN_TRIES
            return 0

    def report(self, started: float, error: ProviderError | None) -> None:
        """A call that began before the last failure tells nothing new."""
        with self._lock:
            if started < self._failed_at:
                return
            self.error, self._failures = error, self._failures + 1 if error else 0
            self._failed_at = time.monotonic() if error else self._failed_at
            self._open_at = self._failed_at + pause_after(error, self._failures) if error else 0


_throttles: dict[object, Throttle] = {}


@functools.cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Upstream(ChatModel):
    _lacks_responses: bool = PrivateAttr(False)

    @functools.cached_property
    def name(self) -> str:
        """The provider's own name for the model."""
        return self.model.removeprefix(f"{self._provider}/")

    @property
    def throttle(self) -> Throttle:
        return _throttles.setdefault((self.model, self.api_base, self.api_key_env), Throttle())

    def client(self) -> httpx.Client:
        return httpx.Client(
            verify=_certificates(), timeout=httpx.Timeout(REQUEST_SECONDS, connect=30)
        )

    def cost(self, tokens: Tokens) -> float | None:
        if self.prices or not self._prices or tokens.input <= 100_000:
            return self._prices.cost(tokens) if self._prices else None
        try:  # litellm knows of long-context rates.
            parts = litellm().cost_per_token(
                self.model,
                prompt_tokens=tokens.input,
                completion_tokens=tokens.output,
                cache_read_input_tokens=tokens.cache_read,
                cache_creation_input_tokens=tokens.cache_write,
            )
        except Exception:  # It raises a bare Exception for a name that it cannot place.
            return self._prices.cost(tokens)
        return float(sum(parts))

    def send(
        self, client: httpx.Client, request: Request, pass_on: Callable[[bytes], None]
    ) -> Reply:
        """Ask once. A stream goes to `pass_on` from its first words on, but for its end."""
        if self._speaks(request.api):
            reply = self._passed_through(client, request, pass_on)
            # Many servers that are called OpenAI-compatible have only chat completions.
            may_lack = request.api is RESPONSES and self.api_base and not self._has_answered
            if not (may_lack and reply.status in (404, 405, 501)):
                self._has_answered |= request.api is RESPONSES and reply.status == 200
                return reply
        reply = self._translated(request)
        self._lacks_responses |= request.api is RESPONSES and not reply.error
        return reply

    def _speaks(self, api: Api) -> bool:
        if self._provider == "anthropic":
            return api is MESSAGES
        if self._provider == "openai":
            return api is CHAT or (api is RESPONSES and not self._lacks_responses)
        is_compatible = self._provider in litellm().openai_compatible_providers
        return api is CHAT and is_compatible and bool(self.api_base)

    @functools.cached_property
    def _address(self) -> str:
        """Up to the API's path."""
        usual = (f"{self._provider}_{end}".upper() for end in ("BASE_URL", "API_BASE"))
        given = self.api_base or next(filter(None, map(os.environ.get, usual)), None)
        address = (given or _ADDRESSES[str(self._provider)]).rstrip("/")
        if self._provider != "anthropic":
            return address
        return address.removesuffix("/messages").removesuffix("/v1") + "/v1"

    def _credentials(self) -> dict[str, str]:
        key = self._arguments().get("api_key") or os.environ.get(
            f"{self._provider}_API_KEY".upper()
        )
        if self._provider == "anthropic" and key:
            return {"x-api-key": key.strip()}
        key = key or os.environ.get(f"{self._provider}_AUTH_TOKEN".upper(), "")
        return {"authorization": f"Bearer {key.strip()}"}

    def _passed_through(
        self, client: httpx.Client, request: Request, pass_on: Callable[[bytes], None]
    ) -> Reply:
        api, fields, changes = request.api, request.fields, dict[str, Any]()
        if fields["model"] != self.name:
            changes["model"] = self.name
        options = fields.get("stream_options") or {}
        if api is CHAT and fields.get("stream") and not options.get("include_usage"):
            changes["stream_options"] = options | {"include_usage": True}
        headers = {"anthropic-version": "2023-06-01"} if api is MESSAGES else {}
        headers |= {**request.headers, "content-type": JSON, **self._credentials()}
        body = json.dumps(fields | changes).encode() if changes else request.body
        url = f"{self._address}/{api.path}"
        try:
            with client.stream("POST", url, content=body, headers=headers) as response:
                status, kind = response.status_code, response.headers.get("content-type", JSON)
                if status == 200 and kind.startswith(EVENTS):
                    return self._streamed(api, response, pass_on, "stream_options" in changes)
                content = response.read()
        except httpx.HTTPError as error:
            return Reply(None, error=self._classify(None, f"{type(error).__name__}: {error}"))
        if status != 200:
            failure = self._classify(
                400 if 300 <= status < 400 else status, content, response.headers
            )
            return Reply(status, kind, content, error=failure)
        return self._whole(api, content)

    def _whole(self, api: Api, content: bytes) -> Reply:
        try:
            fields = json.loads(content)
            failure = error_in(fields)
            said = api.answer(fields)
            if not (failure or said.text or said.tool_calls or any(tokens_in(api, fields))):
                failure = "The reply was empty"
        except (ValueError, TypeError, LookupError, AttributeError):
            fields, failure = {}, "The reply was not in the form of this API"
        return Reply(200, JSON, content, fields, self._classify(200, failure) if failure else None)

    def _streamed(
        self, api: Api, response: httpx.Response, pass_on: Callable[[bytes], None], mute_usage: bool
    ) -> Reply:
        """With `mute_usage`, the agent is spared the last chunk, which it did not ask for."""
        body, events, sent, ready = bytearray(), list[Json](), 0, 0
        failure: object = None
        has_ended = False
        try:
            for batch in _batches(response):
                for text, event in batch:
                    if event:
                        events.append(event)
                        failure = failure or error_in(event)
                        has_ended = has_ended or api.is_last(event)
                    if not (mute_usage and event.get("usage") and not event.get("choices")):
                        body += text
                    is_held = not ready and (not event or api.is_preamble(event))
                    if not (failure or has_ended or is_held):
                        ready = len(body)
                if ready > sent and not failure:
                    pass_on(bytes(body[sent:ready]))
                    sent = ready
            fields = api.assembled(events)
        except httpx.HTTPError:
            fields = api.assembled(events)
        except (ValueError, TypeError, LookupError, AttributeError):
            fields, failure = {}, "The reply was not in the form of this API"
        failure = failure or (None if has_ended else "The reply broke off")
        error = self._classify(200, failure) if failure else None
        return Reply(200, EVENTS, bytes(body), fields, error, sent)

    def _translated(self, request: Request) -> Reply:
        """The provider is asked for the whole answer, whose usage is then exact."""
        api, sendings = request.api, list[object]()
        given = {k: request.fields[k] for k in api.translated_fields.split() if k in request.fields}
        given |= self._arguments() | {"timeout": REQUEST_SECONDS, "drop_params": True}
        given["logger_fn"] = sendings.append
        if self._provider == "anthropic":
            given["api_base"] = self._address.removesuffix("/v1")
        try:
            if api is CHAT:
                answer = litellm().completion(**given)
            elif api is RESPONSES:
                answer = litellm().responses(**given, use_chat_completions_api=True)
            else:
                litellm().use_chat_completions_url_for_anthropic_messages = bool(self.api_base)
                given.setdefault("max_tokens", _TRANSLATED_MAX_TOKENS)
                answer = litellm().anthropic.messages.create(**given)
        except Exception as error:  # As in ChatModel, they are of any type.
            found = self._classify_exception(error, 0)
            if not sendings and found.kind != "fatal":
                raise Denied(400, f"The request cannot be translated: {found.message}") from None
            status = getattr(error, "status_code", None)
            is_cut_off = isinstance(error, litellm().APIConnectionError) or is_unconnected(error)
            return Reply(None if is_cut_off else status, error=found)
        text = json.dumps(answer) if isinstance(answer, dict) else answer.model_dump_json()
        reply = self._whole(api, text.encode())
        if request.fields.get("stream") and not reply.error:
            return reply._replace(content_type=EVENTS, body=api.streamed(reply.fields))
        return reply


def tokens_in(api: Api, fields: Json) -> Tokens:
    return api.tokens(fields.get("usage") or {})


def _batches(response: httpx.Response) -> Iterator[list[tuple[bytes, Json]]]:
    """The server-sent events that arrive together: each as it came, and its data if it has any."""
    lines, rest = list[bytes](), b""
    for chunk in response.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        batch = []
        for line in whole:
            lines.append(line)
            if not line.strip():
                batch.append(_event(lines))
                lines = []
        yield batch
    if (lines or rest) and (not rest or rest.endswith((b"}", b"]"))):
        yield [_event([*lines, rest, b""])]


def _event(lines: list[bytes]) -> tuple[bytes, Json]:
    data = b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
    return b"\n".join([*lines, b""]), DONE if data == b"[DONE]" else json.loads(data or "{}")
