"""A page's searchable table. Its script draws it, a screenful of rows at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from evoshard.files.diffs import file_changes
from evoshard.reports.details import MOST_TESTS, Exhibit
from evoshard.reports.wording import one_line
from evoshard.trial.records import Record

_SEARCHED_PATCH_BYTES = 200_000


class Column(NamedTuple):
    name: str
    kind: Literal["text", "number", "status", "mark"] = "text"
    minor: bool = False
    """Hidden on a narrow screen."""


class Number(NamedTuple):
    text: str
    value: float


Cell = str | Number | None


def number(value: float | None, shown: Callable[[Any], str] = "{:,}".format) -> Number | None:
    return None if value is None else Number(shown(value), value)


class _Row(NamedTuple):
    title: str
    cells: Sequence[Cell]
    tags: Sequence[str]
    words: str
    trials: range


@dataclass
class Table:
    noun: str
    columns: Sequence[Column]
    tags: Sequence[str]
    """What rows can be filtered by, in the order of the buttons."""
    exhibits: list[Exhibit] = field(default_factory=list)
    rows: list[_Row] = field(default_factory=list)

    def add(
        self, title: str, cells: Sequence[Cell], tags: Sequence[str], trials: Sequence[Exhibit]
    ) -> None:
        places = range(len(self.exhibits), len(self.exhibits) + len(trials))
        words = dict.fromkeys(word for each in trials for word in _words(each.record) if word)
        self.exhibits += trials
        self.rows.append(_Row(title, cells, tags, "\n".join(words), places))

    def to_json(self) -> dict[str, Any]:
        """Without the columns in which nothing is known."""
        known = [i for i in range(len(self.columns)) if any(row.cells[i] for row in self.rows)]
        tagged = Counter(tag for row in self.rows for tag in row.tags)
        return {
            "noun": self.noun,
            "columns": [self.columns[i]._asdict() for i in known],
            "tags": [(tag, tagged[tag]) for tag in self.tags if tagged[tag]],
            "rows": [
                row._asdict() | {"cells": [row.cells[i] for i in known], "trials": list(row.trials)}
                for row in self.rows
            ],
        }


def _words(record: Record) -> list[str | None]:
    """What a search finds a trial by, besides the cells of its row."""
    changes = file_changes((record.patch or b"")[:_SEARCHED_PATCH_BYTES])
    return [
        record.difficulty,
        record.agent_exit,
        one_line(record.detail or ""),
        *(record.flags or ()),
        *(one_line(test, 300) for test in (record.failed_tests or ())[:MOST_TESTS]),
        *(change.path for change in changes[:MOST_TESTS]),
    ]
