"""Calls to a language model through litellm, with their cost, and with outages waited out."""

import functools
import importlib.util
import json
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, model_validator

from evoshard.agents.job import Deadline
from evoshard.errors import EvoshardError, Fault, Refused, Stopped, TransientFault
from evoshard.files.settings import typed
from evoshard.redaction import Secrets

_REQUEST_SECONDS = 600.0
_LONGEST_WAIT = 60.0
_TRIES_AT_A_SILENT_ADDRESS = 4
_CREDENTIAL = re.compile(
    r'"([\w-]*(api.?key|access.?key|secret\w*|authorization|password|credentials|[_-]token))":',
    re.I,
)
_PROBE = [{"role": "user", "content": "Reply with OK."}]
_IMPORTING = threading.Lock()
REFUSING_STATUSES = (401, 402, 403, 404)
# Providers give these for one conversation's content, but also for a bad setting or an empty
# account. A harmless request tells which.
_DOUBTFUL_STATUSES = (400, 403, 422)


class Rejected(EvoshardError):
    """The provider takes other requests, but not this conversation."""


class ContextFull(Rejected):
    """The conversation no longer fits the model."""


class OutOfTime(EvoshardError):
    """The deadline passed during a call."""


class Completion(NamedTuple):
    text: str
    cost_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    response: Any
    """As litellm gives it."""


@functools.cache
def litellm() -> Any:
    """The module, which takes seconds to import, set to fetch nothing and print nothing."""
    if not importlib.util.find_spec("litellm"):
        raise Refused("Models need litellm and mini-swe-agent. Install evoshard[mini].")
    with _IMPORTING:
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        module: Any = importlib.import_module("litellm")
    module.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    return module


class Prices(BaseModel):
    """Dollars for a million tokens, where litellm's list lacks the model or is wrong."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> float:
        """`input_tokens` includes the cached ones."""
        cached = self.input if self.cached_input is None else self.cached_input
        fresh = (input_tokens - cached_tokens) * self.input
        return (fresh + cached_tokens * cached + output_tokens * self.output) / 1e6

    @classmethod
    def listed(cls, model: str) -> Self | None:
        table = litellm().model_cost
        entry = table.get(model) or table.get(model.partition("/")[2]) or {}
        if not entry.get("input_cost_per_token") and not entry.get("output_cost_per_token"):
            return None
        cached = entry.get("cache_read_input_token_cost")
        return cls(
            input=entry.get("input_cost_per_token", 0) * 1e6,
            output=entry.get("output_cost_per_token", 0) * 1e6,
            cached_input=cached and cached * 1e6,
        )


class ChatModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str = Field(min_length=1)
    """As litellm names it. With `api_base`, a name with no provider is sent as to OpenAI."""
    api_base: str | None = Field(None, pattern=r"^https?://[^@]+$")
    api_key_env: str | None = None
    """The variable that holds the key, if it is not the provider's usual one."""
    parameters: Annotated[dict[str, Any], BeforeValidator(typed)] = Field(default_factory=dict)
    """Passed to `litellm.completion`, such as temperature."""
    prices: Prices | None = None
    patience: float = Field(900, ge=0)
    """Seconds for which one call waits out an outage or a rate limit."""

    _has_answered: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _holds_no_key(self) -> Self:
        if named := _CREDENTIAL.search(json.dumps(self.parameters)):
            raise ValueError(
                f"{named[1]} would be stored with the run. Export it as the provider's usual "
                "variable, or name its variable in api_key_env."
            )
        return self

    @property
    def is_priced(self) -> bool:
        return bool(self.prices or Prices.listed(self.model))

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

    def complete(
        self,
        messages: list[dict[str, Any]],
        *,
        deadline: Deadline | None = None,
        stopped: threading.Event | None = None,
        notice: Callable[[str], None] | None = None,
        **extra: object,
    ) -> Completion:
        """Ask the model. Time lost to an outage is given back to the deadline.

        Raises Refused for a bad key, model or setting, TransientFault once patience runs out,
        Rejected if only this conversation is turned down, and OutOfTime.
        """
        deadline, stopped = deadline or Deadline(None), stopped or threading.Event()
        first_try, tries = time.monotonic(), 0
        while True:
            if not (seconds := min(deadline.left, _REQUEST_SECONDS)):
                raise OutOfTime
            tries, tried = tries + 1, time.monotonic()
            try:
                response = litellm().completion(
                    messages=messages, timeout=seconds, **self._arguments() | extra
                )
            except Exception as error:  # Providers' own errors get through litellm at times.
                if isinstance(error, litellm().Timeout) and not deadline.left:
                    raise OutOfTime from None
                cause = self._passing_cause(error, tries, is_probe=messages is _PROBE)
                if getattr(error, "status_code", None) in _DOUBTFUL_STATUSES:
                    self.complete(
                        _PROBE, deadline=deadline, stopped=stopped, notice=notice, **extra
                    )
                    raise Rejected(cause) from None
                delay = _asked_delay(error) or min(2 ** min(tries - 1, 10), _LONGEST_WAIT)
            else:
                self._has_answered = True
                return self._reply(response)
            if time.monotonic() + delay > first_try + self.patience:
                raise TransientFault(f"{self.model} stayed unavailable: {cause}")
            if notice and tries == 3:
                notice(f"{self.model} is unavailable or rate-limited, so its calls are waiting.")
            if stopped.wait(delay * random.uniform(1, 1.25)):
                raise Stopped
            deadline.excuse(tried)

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

    def _passing_cause(self, error: Exception, tries: int, *, is_probe: bool) -> str:
        """Describe an error that may pass or that a probe has to settle; raise for any other."""
        status = getattr(error, "status_code", None)
        secrets = Secrets(filter(None, [self.api_key_env]))
        cause = " ".join(secrets.hidden(str(error)).split())[:400].rstrip(".")
        if isinstance(error, litellm().ContextWindowExceededError) or status == 413:
            raise ContextFull(cause) from None
        chain = list(_chain(error))
        is_out_of_credit = any(getattr(e, "code", "") == "insufficient_quota" for e in chain)
        is_silent = any(isinstance(each, OSError) for each in chain) and not self._has_answered
        if status in _DOUBTFUL_STATUSES and not is_probe:
            return cause
        if (
            status in (*REFUSING_STATUSES, *_DOUBTFUL_STATUSES)
            or is_out_of_credit
            or (is_silent and tries >= _TRIES_AT_A_SILENT_ADDRESS)
        ):
            raise Refused(
                f"{self.model} cannot be used: {cause}. Check the key, the credit, the address "
                "and the model. Then run it again, with a new --out if the model changes."
            ) from None
        if isinstance(status, int) and (status in (408, 409, 429) or status >= 500):
            return cause
        raise Fault(f"{self.model} rejected a request: {cause}") from None

    def _reply(self, response: Any) -> Completion:
        usage = getattr(response, "usage", None)
        text = (response.choices[0].message.content if response.choices else "") or ""
        if not usage or not usage.total_tokens:
            return Completion(text, None, None, None, response)
        tokens = usage.prompt_tokens, usage.completion_tokens
        cost = None
        if self.prices:
            cached = getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0
            cost = self.prices.cost(*tokens, cached)
        else:
            # litellm's own figure knows of cache writes and long-context rates.
            cost = response._hidden_params.get("response_cost") or None
        return Completion(text, cost, *tokens, response)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _asked_delay(error: Exception) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or {}
    value = str(headers.get("retry-after", ""))
    return float(value) if value.replace(".", "", 1).isdecimal() else None
