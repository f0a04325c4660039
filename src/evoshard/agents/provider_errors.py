"""Sorts a model provider's error replies by whether waiting can cure them."""

import json
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

Kind = Literal["temporary", "too_large", "rejected", "fatal"]

_MESSAGE_CHARACTERS = 400
_LONGEST_RATE_LIMIT_SECONDS = 3600
"""A provider that asks for a longer wait speaks of an allowance, such as a day's."""

# Plain rate limits mention quotas and billing pages too, so those words alone prove nothing.
_FATAL = re.compile(
    r"insufficient[_ ](quota|credit|balance|funds)|usage[_ ]limit|spend(ing)?[_ ]limit"
    r"|hit your [\w -]{0,20}limit|credit balance|out of credits|billing_(error|hard_limit)"
    r"|quota exceeded\. check your plan|budget[_ ](has been )?exceeded|model_not_found"
    r"|(invalid|incorrect)[_ ](x-)?api[_ -]key|api key not valid|authentication_(error|failed)"
    r"|not logged in|(log|sign) ?in again|missing environment variable",
    re.I,
)
_TOO_LARGE = re.compile(
    r"request[_ ](is )?too[_ ]large|(prompt|input) is too long|context[_ ](length|window|size)",
    re.I,
)


class ProviderError(NamedTuple):
    """What went wrong with a call to a model.

    temporary: an outage or a rate limit. Wait, and send the same request again.
    too_large: this conversation will never fit. Others can.
    rejected:  providers answer so for one conversation's content, but also for a bad setting.
               Whether a harmless request gets through tells which.
    fatal:     no request will work, as with a bad key or model, or a used-up allowance.
    """

    kind: Kind
    message: str
    """The provider's own words, on one line. They may quote a key."""
    retry_after: float | None = None
    """The seconds for which the provider asks us to wait."""


def classify(
    status: int | None, body: object, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """Sort a reply that is not a completion. `body` is text, bytes or parsed JSON.

    `status` is None if no reply came. If it is 200, a status inside the body takes its place.
    """
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
    text = body if isinstance(body, str) else json.dumps(body)
    error = _error_object(text)
    if status in (None, 200) and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        status = int(str(error["code"]))
    retry_after = _retry_after(headers or {})

    kind: Kind = "temporary"
    if status in (401, 402, 404) or _FATAL.search(text):
        kind = "fatal"
    elif status == 413 or _TOO_LARGE.search(text):
        kind = "too_large"
    elif status == 429 and (retry_after or 0) > _LONGEST_RATE_LIMIT_SECONDS:
        kind = "fatal"
    elif status and 400 <= status < 500 and status not in (408, 409, 425, 429, 499):
        kind = "rejected"
    message = " ".join(str(error.get("message") or text).split()) or f"HTTP status {status}"
    return ProviderError(kind, message[:_MESSAGE_CHARACTERS].rstrip("."), retry_after)


def _error_object(text: str) -> dict[str, object]:
    """The `error` of a JSON body, also where a client has put its own words around that body."""
    try:
        body, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        return {}
    error = body.get("error", body)
    return error if isinstance(error, dict) else {"message": error}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = next((str(v) for name, v in headers.items() if name.lower() == "retry-after"), "")
    return float(value) if re.fullmatch(r"\d+(\.\d+)?", value) else None
