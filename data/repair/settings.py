"""What the caller asks for, read from the environment."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from .edits import KINDS


class SettingError(Exception):
    pass


class Settings(NamedTuple):
    role: str
    statement: str
    max_steps: int
    kinds: list[str]
    unknown_kinds: list[str]


def read_settings() -> Settings:
    steps = _get("MAX_STEPS") or "150"
    if not steps.isdecimal():
        raise SettingError(f"EVOSHARD_MAX_STEPS is {steps!r}. Set it to a whole number, 0 or more.")
    path = _get("STATEMENT")
    try:
        statement = Path(path).read_text("utf-8", "replace") if path else ""
    except OSError as error:
        raise SettingError(
            f"EVOSHARD_STATEMENT is {path!r}: {error.strerror}. Set it to the path of a text file."
        ) from error
    tools = {name.strip() for name in _get("TOOLS").split(",")} - {""}
    return Settings(
        role=_get("ROLE") or "builder",
        statement=statement,
        max_steps=int(steps),
        kinds=[kind for kind in KINDS if kind in tools] or list(KINDS),
        unknown_kinds=sorted(tools - set(KINDS)),
    )


def _get(name: str) -> str:
    return os.environ.get(f"EVOSHARD_{name}", "").strip()
