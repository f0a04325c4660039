"""Records as CSV in which users' and agents' text stays text."""

import csv
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from evoshard.trial.records import Record

MAX_CELL = 32_000
"""Excel holds 32,767 characters in a cell."""

_LEFT_OUT = ("format_version", "patch", "nodes", "log_path", "trajectory_path")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff]+")
# Where the list separator is a semicolon, a cell starts after each of those too.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-+=@\uff0d\uff0b\uff1d\uff20])")
# As numbers, version 1.10 would be 1.1, and the id 007 would be 7.
_ALTERED = re.compile(r"\d+\.\d+0|0\d+|\d{16,}|\d+(\.\d+)?[eE]\d+")


def write_csv(path: Path, records: Iterable[Record]) -> None:
    columns = [name for name in Record.model_fields if name not in _LEFT_OUT]
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(getattr(record, name)) for name in columns] for record in records)


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, tuple):
        value = " | ".join(value)
    if not isinstance(value, str):
        return value
    text = _CONTROL.sub(" ", value[:MAX_CELL])
    text = f"'{text}" if _ALTERED.fullmatch(text) else _FORMULA.sub(r"\1'", text)
    return text if len(value) <= MAX_CELL >= len(text) else f"{text[:MAX_CELL]}\u2026"
