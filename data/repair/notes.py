"""The lines that one call prints and a later call reads back from its statement."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .source import Line

# None is anchored: notes arrive quoted, indented, or joined into one line of feedback.
_SUSPECT = re.compile(r"suspect: ([^:\n]+):(\d{1,9})")
_EXHAUSTED = re.compile(r"exhausted: ([^:\n]+):(\d{1,9}(?:,\d{1,9})*) \(([a-z,]+)\)")
_PAUSED = re.compile(r"paused: ([^:\n]+):(\d{1,9}) \(([a-z]+)\) after (\d{1,9})")


def write_suspects(lines: Iterable[Line]) -> list[str]:
    return [f"suspect: {line}" for line in lines]


def read_suspects(statement: str) -> list[Line]:
    """Merges the rankings by reciprocal rank, so a line that several notes name comes sooner."""
    votes: dict[Line, float] = defaultdict(float)
    rank = 0
    for text in statement.splitlines():
        found = _SUSPECT.findall(text)
        if not found:
            rank = 0
        for path, number in found:
            rank += 1
            votes[Line(path, int(number))] += 1 / (rank + 2)
    return sorted(votes, key=lambda line: -votes[line])


@dataclass
class Progress:
    """How far the search has come, by line and kind of edit, since calls differ in their kinds."""

    exhausted: set[tuple[Line, str]] = field(default_factory=set)
    paused: dict[tuple[Line, str], int] = field(default_factory=dict)
    """How many edits were tried where the steps ran out."""

    @classmethod
    def read(cls, statement: str) -> Progress:
        progress = cls()
        for path, numbers, kinds in _EXHAUSTED.findall(statement):
            lines = [Line(path, int(number)) for number in numbers.split(",")]
            progress.exhausted.update((line, kind) for line in lines for kind in kinds.split(","))
        for path, number, kind, count in _PAUSED.findall(statement):
            key = Line(path, int(number)), kind
            progress.paused[key] = max(int(count), progress.paused.get(key, 0))
        return progress

    def forget(self, lines: set[Line]) -> None:
        self.exhausted = {key for key in self.exhausted if key[0] not in lines}
        self.paused = {key: count for key, count in self.paused.items() if key[0] not in lines}

    def write(self) -> list[str]:
        kinds: dict[Line, list[str]] = defaultdict(list)
        for line, kind in sorted(self.exhausted):
            kinds[line].append(kind)
        groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        for line, done in kinds.items():
            groups[line.path, ",".join(done)].append(str(line.number))
        return [
            f"exhausted: {path}:{','.join(numbers)} ({done})"
            for (path, done), numbers in groups.items()
        ] + [
            f"paused: {line} ({kind}) after {count}"
            for (line, kind), count in sorted(self.paused.items())
            if (line, kind) not in self.exhausted
        ]
