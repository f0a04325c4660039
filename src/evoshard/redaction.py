"""Keeps the keys in our environment out of all that is stored or shown."""

import json
import os
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

from evoshard.files.stored import digest

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|AUTH_STRING)S?(_|$)", re.I)
_TYPED_KEY = re.compile(
    r"(?<![\w-])(?P<name>[\w-]*(?:key|token|secret|password)s?)(?:=|(?<=key) |(?<=token) )"
    r"""\\?["']?(?=[\w+.-]*\d)[\w+.-]{16,}"""
    r"""|(?P<field>(?:api|access|auth)[_-]?(?:key|token)|password|secret)\\?["']? *[:=] *\\?["']?"""
    r"(?=[\w+.-]*\d)\w[\w+./-]{15,}"
    r"|(?P<form>\bsk-|Bearer |\bgh[pos]_|\bgithub_pat_|://[\w-]+:(?=[\w-]+@))(?=[\w-]*\d)[\w-]{20,}",
    re.I,
)
_ISSUED_KEY = re.compile(r"\b(sk-|gh[pos]_|github_pat_|AIza)(?=[\w-]*\d)(?=[\w-]*[A-Z])[\w-]{32,}")
_TOKEN_COUNT = re.compile(r"_TOKENS$|MAX_TOKEN$|TOKENS?_(LIMIT|BUDGET|MAX|COUNT|PER_\w+)$", re.I)
_LEAST_LENGTH = 8
# A patch is scored as it is stored, so a word that merely equals a weak password is left alone.
_LEAST_LENGTH_IN_PATCH = 16


def is_secret(name: str) -> bool:
    """Whether a variable is named like a key. MAX_TOKENS is a setting."""
    return bool(_SECRET_NAME.search(name)) and not _TOKEN_COUNT.search(name)


def typed_keys(text: str) -> list[str]:
    """Names each key that is written out in a command or a setting, without quoting it."""
    return [f"{match[match.lastgroup or 0]}..." for match in _TYPED_KEY.finditer(text)]


def issued_keys(text: str) -> list[str]:
    """As `typed_keys`, for code, where only the form of a provider's real key is telling."""
    return [f"{match[1]}..." for match in _ISSUED_KEY.finditer(text)]


def without_keys(content: bytes) -> bytes:
    """A user's text file, less our secrets and whatever else looks like a key."""
    text = Secrets().hidden_in_log(content).decode(errors="surrogateescape")
    text = _TYPED_KEY.sub(lambda match: f"{match[match.lastgroup or 0]}[hidden]", text)
    return _ISSUED_KEY.sub("[hidden]", text).encode(errors="surrogateescape")


class Secrets:
    """The values of variables that are named like keys, and of those in `names`."""

    def __init__(self, names: Iterable[str] = (), *, all_in_reach: bool = True) -> None:
        """Unless `all_in_reach`, an agent can know only the named ones."""
        chosen = set(names)
        found = {
            part: name
            for name, value in os.environ.items()
            if (name in chosen or _SECRET_NAME.search(name))
            and len(value) >= _LEAST_LENGTH
            and not os.path.exists(value)  # noqa: PTH110 (Path.exists raises on a long value.)
            for part in _forms(value)
        }
        self._names = dict(sorted(found.items(), key=lambda item: -len(item[0])))
        self._known = {
            os.fsencode(value): f"[{name}]".encode()
            for value, name in self._names.items()
            if len(value) >= _LEAST_LENGTH_IN_PATCH and (all_in_reach or name in chosen)
        }

    def found_in(self, text: str) -> list[str]:
        long = {v: name for v, name in self._names.items() if len(v) >= _LEAST_LENGTH_IN_PATCH}
        return [name for value, name in long.items() if value in text]

    def hidden(self, text: str) -> str:
        """The text with each secret's name in its place, and fit to be stored as UTF-8."""
        for value, name in self._names.items():
            text = text.replace(value, f"[{name}]")
        return text.encode(errors="replace").decode()

    def hidden_in_log(self, log: bytes) -> bytes:
        for value, name in self._names.items():
            log = log.replace(os.fsencode(value), f"[{name}]".encode())
        return log

    def sealed(self, content: bytes) -> bytes:
        """As `hidden_in_log`, with marks that `unsealed` can undo and that no agent can forge."""
        for secret, mark in self._marks():
            content = content.replace(secret, mark)
        return content

    def unsealed(self, content: bytes) -> bytes:
        for secret, mark in reversed(self._marks()):
            content = content.replace(mark, secret)
        return content

    def _marks(self) -> list[tuple[bytes, bytes]]:
        return [(os.fsencode(v), f"[{digest(k, v)[:24]}]".encode()) for v, k in self._names.items()]

    def hidden_in_bytes(self, content: bytes) -> bytes:
        for secret, name in self._known.items():
            content = content.replace(secret, name)
        return content

    def hidden_in_patch(self, patch: bytes) -> bytes:
        """Only added lines change, so the patch still applies."""
        if not any(secret in patch for secret in self._known):
            return patch
        lines = patch.split(b"\n")
        return b"\n".join(self.hidden_in_bytes(e) if e[:1] == b"+" else e for e in lines)


def _forms(value: str) -> list[str]:
    """A key of several lines is also met line by line, as in a patch, and escaped as in JSON."""
    lines = [line.strip() for line in value.splitlines() if not line.startswith("-----")]
    return [value, json.dumps(value)[1:-1], *(e for e in lines if len(e) >= _LEAST_LENGTH_IN_PATCH)]


def raised(error: BaseException) -> str:
    """An error of the user's code in one line, with its place and without secrets."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(__file__).parent in Path(frame.filename).parents
    place = "" if is_ours else f" ({frame.filename}, line {frame.lineno})"
    return Secrets().hidden(f"{type(error).__name__}: {error}") + place
