"""Finished turns, kept until the rollout is, so that a fault or a crash does not buy them again."""

import contextlib
from collections import Counter
from pathlib import Path

from evoshard.files.stored import Stored, digest
from evoshard.workflows.trace import AgentExit, Message


class Entry(Stored):
    """All that a turn leaves, but for what it changed outside the repository."""

    exit: AgentExit
    answer: str
    detail: str | None
    seconds: float
    deadline_left: float
    """Of the whole rollout, when the turn ended."""
    cost_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    messages: tuple[Message, ...]
    files: dict[str, bytes] = {}  # noqa: RUF012
    """Those of its `writes` and of its post checks that exist."""
    patch: bytes | None = None
    """For a node that edits, all changes to the repository so far."""


class Journal:
    """With no folder, it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._seen: Counter[str] = Counter()

    def place(self, *given: object) -> Path | None:
        """Where the turn that is given just this belongs. A like turn later is another."""
        key = digest(*given)[:24]
        self._seen[key] += 1
        return self._folder / f"{key}-{self._seen[key]}.json" if self._folder else None

    @staticmethod
    def keep(entry: Entry, place: Path | None) -> None:
        with contextlib.suppress(OSError):  # The turn is safe in memory while the rollout goes on.
            if place:
                entry.save(place)
