"""Tables in Parquet, JSON and JSONL, as rows that remember where they came from."""

import difflib
import functools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evoshard.errors import Refused
from evoshard.files.json_text import Cursor, Repeating
from evoshard.files.limits import MAX_ROWS, MAX_UNPACKED_BYTES, size
from evoshard.files.text import PARQUET_MARK, plain_name, read_bytes, read_text, text_of

SUFFIXES = (".parquet", ".json", ".jsonl", ".ndjson")
ID = "instance_id"


class Row(NamedTuple):
    place: str
    """Such as "line 3", for messages."""
    fields: dict[str, Any]


def read_json(path: Path) -> Any:
    """Read a file that holds one JSON value."""
    value = Cursor(read_text(path), path).only_value()
    if isinstance(value, Repeating):
        raise Refused(f"{path}: {value.key} is set twice. Remove one.")
    return value


def read_rows(path: Path, columns: Collection[str] = ()) -> list[Row]:
    """Read Parquet, JSON lines, a JSON list, or a JSON object of rows by id or of columns.

    The content decides the form, not the extension. An id that an object holds twice gives two
    rows, where a JSON library would keep the last. `columns` are those that the caller looks for:
    they are found in any letter case, and one that seems to be mistyped is refused.
    """
    data = read_bytes(path)
    if is_parquet(data, path):
        return parquet_rows(data, path, columns)
    return json_rows(text_of(data, path), path, columns)


def is_parquet(data: bytes, path: Path) -> bool:
    """One that was cut short has lost its last mark, and then its extension tells."""
    is_whole = data.endswith(PARQUET_MARK)
    return data.startswith(PARQUET_MARK) and (is_whole or path.suffix.lower() == ".parquet")


def parquet_rows(data: bytes, path: Path, columns: Collection[str] = ()) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        _check_count(file.metadata.num_rows, path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_UNPACKED_BYTES:
            raise Refused(
                f"{path} unpacks to more than the limit of {size(MAX_UNPACKED_BYTES)}. Split it."
            )
        rows = file.read().to_pylist()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Refused(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None
    return [_spelled(Row(f"row {n}", row), columns, path) for n, row in enumerate(rows, 1)]


def json_rows(text: str, path: Path, columns: Collection[str] = ()) -> list[Row]:
    cursor = Cursor(text, path)
    rows: list[Row] = []
    while not cursor.at_end():
        for row in _next_rows(cursor):
            if isinstance(row.fields, Repeating):
                raise Refused(f"{path}, {row.place}: {row.fields.key} is set twice. Remove one.")
            rows.append(_spelled(row, columns, path))
            _check_count(len(rows), path)
    return rows


def _check_count(rows: int, path: Path) -> None:
    if rows > MAX_ROWS:
        raise Refused(f"{path} has more than the limit of {MAX_ROWS:,} rows. Split it.")


def _next_rows(cursor: Cursor) -> Iterator[Row]:
    if cursor.take("["):
        for _ in cursor.members("]"):
            yield _row(cursor)
        return
    start = cursor.position
    row = _row(cursor)
    if isinstance(row.fields.get(ID), dict | list):
        yield from _transposed(row.fields, cursor.path)
    elif row.fields and all(isinstance(value, dict) for value in row.fields.values()):
        cursor.position = start + 1
        yield from _by_id(cursor)
    else:
        yield row


def _row(cursor: Cursor) -> Row:
    cursor.at_end()
    place, start = cursor.place(), cursor.position
    value = cursor.value()
    if isinstance(value, dict):
        return Row(place, value)
    if not start and cursor.take(","):
        raise cursor.refusal("expecting an object")
    raise Refused(f"{cursor.path}, {place}: this is not a JSON object. Give one for each row.")


def _by_id(cursor: Cursor) -> Iterator[Row]:
    for _ in cursor.members("}"):
        key = cursor.value()
        cursor.take(":")
        row = _row(cursor)
        if row.fields.setdefault(ID, key) != key:
            raise Refused(
                f"{cursor.path}, {row.place}: the key is {key} but the {ID} is "
                f"{row.fields[ID]}. Make them agree."
            )
        yield row


def _transposed(columns: dict[str, Any], path: Path) -> Iterator[Row]:
    """What a data frame's `to_json` and `to_dict` give by default."""
    cells = {name: dict(enumerate(c)) if isinstance(c, list) else c for name, c in columns.items()}
    for name, column in cells.items():
        if type(column) is not dict or column.keys() != cells[ID].keys():
            raise Refused(
                f"{path}: {ID} is a whole column, but {name} does not have one value for each of "
                "its rows. Give one JSON object for each row."
            )
    for number, key in enumerate(cells[ID], 1):
        yield Row(f"row {number}", {name: column[key] for name, column in cells.items()})


def _spelled(row: Row, columns: Collection[str], path: Path) -> Row:
    try:
        names = _names(tuple(row.fields), tuple(columns))
    except ValueError as error:
        raise Refused(f"{path}, {row.place}: {error}") from None
    return Row(row.place, dict(zip(names, row.fields.values(), strict=True)))


@functools.lru_cache(maxsize=64)
def _names(keys: tuple[str, ...], columns: tuple[str, ...]) -> list[str]:
    """A column that is missed would read as empty, and a task with no tests passes."""
    missing = {plain_name(each): each for each in columns if each not in keys}
    names = [key if key in columns else missing.pop(plain_name(key), key) for key in keys]
    for name in names:
        close = difflib.get_close_matches(plain_name(name), missing, n=1, cutoff=0.88)
        if close and name not in columns:
            raise ValueError(
                f"{name} is not a column (did you mean {missing[close[0]]}?). Correct or remove it."
            )
    return names
