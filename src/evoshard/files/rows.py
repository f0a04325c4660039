"""Tables in Parquet, JSON and JSONL, as rows that remember where they came from."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evoshard.errors import Refused
from evoshard.files.text import read_bytes, read_text

SUFFIXES = (".parquet", ".json", ".jsonl", ".ndjson")

# A byte order mark turns up in the middle of files that were joined with `cat`.
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


class Row(NamedTuple):
    place: str
    """Such as "line 3", for messages."""
    fields: dict[str, Any]


def read_json(path: Path) -> Any:
    """Read a file that holds one JSON value."""
    cursor = _Cursor(path)
    value = cursor.value()
    if not cursor.at_end():
        raise cursor.refusal("more text follows the first value")
    return value


def read_rows(path: Path) -> list[Row]:
    """Read Parquet, JSON lines, a JSON list, or a JSON object of rows by `instance_id`.

    The content decides the form of JSON, not the extension. An id that an object holds twice
    gives two rows, where a JSON library would keep the last.
    """
    if path.suffix.lower() == ".parquet":
        return _parquet_rows(path)
    cursor = _Cursor(path)
    rows: list[Row] = []
    while not cursor.at_end():
        rows.extend(_json_rows(cursor))
    return rows


def _parquet_rows(path: Path) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(read_bytes(path))).read()
    except (pa.ArrowException, OSError) as error:
        raise Refused(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None
    return [Row(f"row {number}", row) for number, row in enumerate(table.to_pylist(), 1)]


def _json_rows(cursor: "_Cursor") -> Iterator[Row]:
    if cursor.take("["):
        for _ in cursor.members("]"):
            yield cursor.row()
        return
    start = cursor.position
    row = cursor.row()
    if not row.fields or not all(isinstance(value, dict) for value in row.fields.values()):
        yield row
        return
    cursor.position = start + 1
    for _ in cursor.members("}"):
        key = cursor.value()
        cursor.take(":")
        row = cursor.row()
        if row.fields.setdefault("instance_id", key) != key:
            raise Refused(
                f"{cursor.path}, {row.place}: the key is {key} but the instance_id is "
                f"{row.fields['instance_id']}. Make them agree."
            )
        yield row


class _Cursor:
    """A position in JSON text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path)
        self.position = 0
        self._counted, self._line = 0, 1

    def at_end(self) -> bool:
        if space := _SPACE.match(self.text, self.position):
            self.position = space.end()
        return self.position == len(self.text)

    def take(self, mark: str) -> bool:
        found = not self.at_end() and self.text[self.position] == mark
        self.position += found
        return found

    def members(self, closing: str) -> Iterator[None]:
        """Stop before each member of a list or an object, which the caller then reads."""
        while not self.take(closing):
            yield
            if not self.take(",") and not self.text.startswith(closing, self.position):
                raise self.refusal(f"expecting ',' or '{closing}'")

    def value(self) -> Any:
        self.at_end()
        try:
            value, self.position = _DECODER.raw_decode(self.text, self.position)
        except json.JSONDecodeError as error:
            self.position = error.pos
            raise self.refusal(error.msg) from None
        except (RecursionError, ValueError):
            raise self.refusal("a value is too large or too deeply nested") from None
        return value

    def row(self) -> Row:
        self.at_end()
        place = self.place()
        value = self.value()
        if not isinstance(value, dict):
            raise Refused(
                f"{self.path}, {place}: this is not a JSON object. Give one for each row."
            )
        return Row(place, value)

    def place(self) -> str:
        if self.position < self._counted:
            self._line -= self.text.count("\n", self.position, self._counted)
        else:
            self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return f"line {self._line}"

    def refusal(self, cause: str) -> Refused:
        return Refused(
            f"{self.path}, {self.place()}: not valid JSON ({cause}). "
            "Mend that line, or copy the file again if it was cut short."
        )
