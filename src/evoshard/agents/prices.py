"""What a model's tokens cost."""

import functools
import importlib.util
import logging
import os
import threading
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from evoshard.errors import Refused

PRICES_REMEDY = "Give `prices: {input: X, output: Y}`, in dollars a million tokens, in its file."
_IMPORTING = threading.Lock()


@functools.cache
def litellm() -> Any:
    """The module, which takes seconds to import, set to fetch nothing and print nothing."""
    if not importlib.util.find_spec("litellm"):
        raise Refused("Models need litellm and mini-swe-agent. Install evoshard[mini].")
    with _IMPORTING:
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        # pydantic's remark on litellm's own types.
        warnings.filterwarnings("ignore", message=r"Items? .* `ReadOnly` qualifier")
        module: Any = importlib.import_module("litellm")
    module.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    return module


class Tokens(NamedTuple):
    """What a call used. `input` includes the tokens read from the cache and written to it."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @classmethod
    def estimated(cls, request: str, reply: str) -> Self:
        """For a provider that reports none: counted with the tokenizer that litellm ships."""
        return cls(litellm().token_counter(text=request), litellm().token_counter(text=reply))

    @classmethod
    def of_anthropic(cls, usage: Mapping[str, Any]) -> Self:
        """Its `input_tokens` leave out those of the cache."""
        fresh, output, read, write = (
            int(usage.get(f"{name}_tokens") or 0)
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        return cls(fresh + read + write, output, read, write)


class Prices(BaseModel):
    """Dollars for a million tokens. A cache rate that is left out is the rate for input."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    input: float = Field(ge=0)
    """For tokens that are sent."""
    output: float = Field(ge=0)
    """For tokens that the model writes."""
    cached_input: float | None = Field(None, ge=0)
    """For input that is read from the provider's cache."""
    cache_write: float | None = Field(None, ge=0)
    """For input that is written to it."""

    def cost(self, tokens: Tokens) -> float:
        read = self.input if self.cached_input is None else self.cached_input
        write = self.input if self.cache_write is None else self.cache_write
        uncached = max(tokens.input - tokens.cache_read - tokens.cache_write, 0)
        cached_cost = tokens.cache_read * read + tokens.cache_write * write
        return (uncached * self.input + cached_cost + tokens.output * self.output) / 1e6

    @classmethod
    def listed(cls, model: str) -> Self | None:
        """The prices in the list that ships with litellm, if it is installed and has the model."""
        table = litellm().model_cost if importlib.util.find_spec("litellm") else {}
        entry = table.get(model) or table.get(model.partition("/")[2]) or {}
        if not entry.get("input_cost_per_token") and not entry.get("output_cost_per_token"):
            return None
        read = entry.get("cache_read_input_token_cost")
        write = entry.get("cache_creation_input_token_cost")
        return cls(
            input=entry.get("input_cost_per_token", 0) * 1e6,
            output=entry.get("output_cost_per_token", 0) * 1e6,
            cached_input=read and read * 1e6,
            cache_write=write * 1e6 if write else None,
        )
