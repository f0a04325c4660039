"""Calls to a language model through litellm. Each is charged, and outages are waited out."""

import functools
import json
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    field_validator,
    model_validator,
)

from evoshard.agents.job import Deadline
from evoshard.agents.prices import PRICES_REMEDY, Prices, Tokens, litellm
from evoshard.agents.provider_errors import ProviderError, classify
from evoshard.errors import EvoshardError, Refused, TransientFault
from evoshard.faults import StopToken, retry
from evoshard.files.settings import typed
from evoshard.redaction import Secrets

PROBE = "Reply with OK."
"""A harmless request, which tells a rejected conversation from a provider that rejects all."""

REQUEST_SECONDS = 600.0
_LONGEST_WAIT = 60.0
TRIES_AT_A_SILENT_ADDRESS = 4
_CREDENTIAL = re.compile(
    r'"([\w-]*(api.?key|access.?key|secret\w*|authorization|password|credentials|[_-]token))":',
    re.I,
)
_LITELLM_PREFIX = re.compile(r"^(litellm\.\w+: |\w+Error: |\w+Exception( -|:) )+")
_PROBE_MESSAGES = [{"role": "user", "content": PROBE}]

Charge = Callable[[float | None, int | None, int | None], None]
"""Takes a call's dollars, input tokens and output tokens, as `Job.charge` does."""


def _variable_name(text: str) -> str:
    if re.search(r"[$=\s]", text):  # It is not quoted, since it may hold a key.
        raise ValueError("give just the variable's name, such as MY_KEY, with no $ and no value.")
    return text


VariableName = Annotated[str, AfterValidator(_variable_name)]


class Unavailable(Exception):
    """A reply that waiting may cure."""

    def __init__(self, model: str, reply: ProviderError) -> None:
        super().__init__(f"{model} stayed unavailable: {reply.message}")
        self.reply = reply


class Rejected(EvoshardError):
    """The provider takes other requests, but not this conversation."""


class ConversationTooLarge(Rejected):
    """The conversation no longer fits the model's context, or the account's limit on a request."""


class OutOfTime(EvoshardError):
    """The deadline passed during a call."""


class Completion(NamedTuple):
    text: str
    cost_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    response: Any
    """As litellm gives it."""


def pause_after(error: ProviderError, tries: int) -> float:
    """The seconds to wait after a temporary error, when `tries` calls in a row have failed."""
    seconds = error.retry_after or min(2.0 ** min(tries - 1, 10), _LONGEST_WAIT)
    return seconds * random.uniform(1, 1.25)


class ModelAccess(BaseModel):
    """How a model is reached, and what it costs. None of it shapes the model's answers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    api_base: str | None = None
    """The model's server, as this machine reaches it. It gets only the key in `api_key_env`."""
    api_key_env: VariableName | None = None
    """The variable that holds the key, if it is not the provider's usual one."""
    prices: Prices | None = None
    """For a model that litellm's list lacks, or has wrong."""
    patience: float = Field(900, ge=0)
    """Seconds for which one call waits out an outage or a rate limit."""

    @field_validator("api_base")
    @classmethod
    def _is_address(cls, address: str | None) -> str | None:
        if address is not None and not re.fullmatch(r"https?://[^@]+", address):
            raise ValueError("write it like http://127.0.0.1:8000/v1, with no login in it.")
        return address

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (self.api_key_env,) if self.api_key_env else ()


ACCESS_SETTINGS = frozenset(ModelAccess.model_fields)


class ChatModel(ModelAccess):
    """A model that evoshard itself calls."""

    model: str = Field(min_length=1)
    """As litellm names it. With `api_base`, a name with no provider is sent as to OpenAI."""
    parameters: Annotated[dict[str, Any], BeforeValidator(typed)] = Field(default_factory=dict)
    """Passed to `litellm.completion`, such as temperature."""

    _has_answered: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _holds_no_key(self) -> Self:
        if named := _CREDENTIAL.search(json.dumps(self.parameters)):
            raise ValueError(
                f"{named[1]} would be stored with the run. Export it as the provider's usual "
                "variable, or name its variable in api_key_env."
            )
        return self

    def unpriced(self) -> str | None:
        """Why its calls could go uncharged, with the remedy; None if all are charged."""
        return None if self._prices else f"No price is known for {self.model}. {PRICES_REMEDY}"

    def check_access(self) -> None:
        """Raise Refused for a model that litellm does not know, or a key that is not set."""
        if self.api_key_env and not os.environ.get(self.api_key_env):
            raise Refused(f"{self.api_key_env}, the key for {self.model}, is not set. Export it.")
        if not self._provider:
            raise Refused(
                f"litellm knows no provider for the model {self.model}. Write it as "
                "provider/model, or give its api_base in an agent file."
            )
        if self._provider in ("openai", "anthropic") and not (self.api_key_env or self.api_base):
            prefix = self._provider.upper()
            if not any(os.environ.get(f"{prefix}_{end}") for end in ("API_KEY", "AUTH_TOKEN")):
                raise Refused(f"{prefix}_API_KEY, the key for {self.model}, is not set. Export it.")

    def refusal(self, error: ProviderError) -> Refused:
        return Refused(
            f"{self.model} cannot be used: {error.message}. Check the key, the credit, the "
            "address and the model. Then run it again, with a new --out if the model changes."
        )

    def complete(
        self,
        messages: list[dict[str, Any]],
        *,
        deadline: Deadline | None = None,
        stopped: StopToken | None = None,
        notice: Callable[[str], None] = lambda _: None,
        charge: Charge = lambda *_: None,
        **extra: object,
    ) -> Completion:
        """Ask the model. Time lost to an outage is given back to the deadline.

        `charge` is told of every call that used tokens, even a failed one or a probe.
        Raises Refused for a bad key, model or setting, TransientFault once patience runs out,
        Rejected if only this conversation is turned down, and OutOfTime.
        """
        clock, stop = deadline or Deadline(None), stopped or StopToken()
        first_try = tried = time.monotonic()
        tries = 0

        def call() -> Completion:
            nonlocal tries, tried
            if tries:
                clock.excuse(tried)
            tries, tried = tries + 1, time.monotonic()
            result = self._call(messages, extra, clock, tries, notice, charge)
            if isinstance(result, Completion):
                return result
            if result.kind == "temporary":
                raise Unavailable(self.model, result)
            if result.kind == "too_large":
                raise ConversationTooLarge(result.message)
            if result.kind == "rejected" and messages is not _PROBE_MESSAGES:
                self.complete(
                    _PROBE_MESSAGES,
                    deadline=clock,
                    stopped=stop,
                    notice=notice,
                    charge=charge,
                    **extra,
                )
                raise Rejected(result.message)
            raise self.refusal(result)

        def pause(error: Exception, failures: int) -> float | None:
            if not isinstance(error, Unavailable):
                return None
            seconds = pause_after(error.reply, failures)
            if time.monotonic() + seconds > first_try + self.patience:
                raise TransientFault(*error.args)
            if failures == 3:
                notice(f"{self.model} is unavailable or rate-limited, so its calls are waiting.")
            return seconds

        return retry(call, pause, stop.sleep)

    def _call(
        self,
        messages: list[dict[str, Any]],
        extra: dict[str, object],
        deadline: Deadline,
        tries: int,
        notice: Callable[[str], None],
        charge: Charge,
    ) -> Completion | ProviderError:
        """Send one request, and charge it."""
        if not (seconds := min(deadline.left, REQUEST_SECONDS)):
            raise OutOfTime
        try:
            response = litellm().completion(
                messages=messages, timeout=seconds, **self._arguments() | extra
            )
        except Exception as error:  # Providers' own errors get through litellm at times.
            if isinstance(error, litellm().Timeout) and not deadline.left:
                raise OutOfTime from None
            return self._classify_exception(error, tries)
        self._has_answered = True
        tokens, failure = _tokens(response), _error_in_reply(response)
        if failure and not tokens:
            return self._classify(200, failure)
        if tokens:
            # litellm's own figure knows of long-context rates.
            cost = None if self.prices else response._hidden_params.get("response_cost")
            cost = cost or (self._prices.cost(tokens) if self._prices else None)
        elif self._prices:
            notice(f"{self.model} does not report its tokens, so its cost is estimated.")
            asked = json.dumps([messages, extra], default=str)
            answered = response.choices[0].message.model_dump_json()
            cost = self._prices.cost(Tokens.estimated(asked, answered))
        else:
            cost = None
        read, written = (tokens.input, tokens.output) if tokens else (None, None)
        charge(cost, read, written)
        if failure:
            return self._classify(200, failure)
        return Completion(response.choices[0].message.content or "", cost, read, written, response)

    @functools.cached_property
    def _prices(self) -> Prices | None:
        return self.prices or Prices.listed(self.model)

    @functools.cached_property
    def _provider(self) -> str | None:
        try:
            return str(litellm().get_llm_provider(self.model)[1])
        except litellm().BadRequestError:
            return "openai" if self.api_base else None

    def _arguments(self) -> dict[str, Any]:
        arguments = {"model": self.model, "max_retries": 0, **self.parameters}
        if self.api_base:
            # A server of the user's choice gets no key that was not named for it.
            arguments |= {"api_base": self.api_base, "api_key": "none"}
            arguments.setdefault("custom_llm_provider", self._provider)
        if self.api_key_env:
            arguments["api_key"] = os.environ[self.api_key_env]
        return arguments

    def _classify(self, status: int | None, body: object, headers: Any = None) -> ProviderError:
        secrets = Secrets(self.secret_names)
        body = body.decode(errors="replace") if isinstance(body, bytes) else body
        text = body if isinstance(body, str) else json.dumps(body, default=str)
        return classify(status, secrets.hidden(text), headers)

    def _classify_exception(self, error: Exception, tries: int) -> ProviderError:
        """Recover the provider's reply from the exceptions that litellm has wrapped it in."""
        chain: list[Any] = list(_chain(error))
        status, message = getattr(error, "status_code", None), _LITELLM_PREFIX.sub("", str(error))
        code = next((e.code for e in reversed(chain) if getattr(e, "code", None)), None)
        # For an error inside an HTTP 200, litellm raises a bare Exception, by default with 422.
        if inner := next((vars(e) for e in chain if type(e) is Exception and vars(e)), None):
            status, message = 200, str(inner.get("message"))
            code = None if inner.get("status_code") == 422 else inner.get("status_code")
        body = message if message.startswith("{") else {"message": message, "code": code}
        headers = getattr(error, "litellm_response_headers", None)
        found = self._classify(status if isinstance(status, int) else None, body, headers)
        if isinstance(error, litellm().ContextWindowExceededError):
            return found._replace(kind="too_large")
        is_silent = is_unconnected(error) and not self._has_answered
        if is_silent and tries >= TRIES_AT_A_SILENT_ADDRESS:
            return found._replace(kind="fatal")
        return found


def is_unconnected(error: BaseException) -> bool:
    return any(isinstance(each, OSError) for each in _chain(error))


def _tokens(response: Any) -> Tokens | None:
    usage = getattr(response, "usage", None)
    if not usage or not (usage.prompt_tokens or usage.completion_tokens):
        return None
    details = usage.prompt_tokens_details
    writes = (getattr(details, name, 0) for name in ("cache_creation_tokens", "cache_write_tokens"))
    return Tokens(
        input=usage.prompt_tokens or 0,
        output=usage.completion_tokens or 0,
        cache_read=getattr(details, "cached_tokens", 0) or 0,
        cache_write=next(filter(None, writes), 0),
    )


def _error_in_reply(response: Any) -> object:
    """The failure that an HTTP 200 holds in place of an answer, if any."""
    if not response.choices:
        return "The reply had no choices"
    choice = response.choices[0]
    fields = getattr(choice, "provider_specific_fields", None) or {}
    if error := fields.get("error"):
        return {"error": error}
    if "error" in (choice.finish_reason, fields.get("native_finish_reason")):
        return "The reply ended with an error"
    # A model that read the request and said nothing has made its own mistake.
    is_empty = not (choice.message.content or choice.message.tool_calls or _tokens(response))
    return "The reply was empty" if is_empty and choice.finish_reason == "stop" else None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
