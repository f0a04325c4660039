"""JSON, JSON lines and Parquet tables, as rows that remember where they came from."""

import difflib
import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evoshard.errors import Refused
from evoshard.files.text import (
    MAX_DEPTH,
    PARQUET_MARK,
    TOO_DEEP,
    plain_name,
    read_bytes,
    read_text,
    size,
    text_of,
    unfenced,
)

SUFFIXES = (".parquet", ".json", ".jsonl", ".ndjson")
ID = "instance_id"
MAX_ROWS = 1_000_000
MAX_UNPACKED_BYTES = 4 << 30

# A byte order mark turns up in the middle of files that were joined with `cat`.
_SPACE = re.compile(r"[\s\ufeff]*")


class _Number(float):
    """A number whose `str` is as it was written, so that a version 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


class _WithDuplicate(dict[str, Any]):
    """An object that has a key twice, of which it kept the last."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(plain := dict(pairs)) == len(pairs):
        return plain
    marked = _WithDuplicate(plain)
    [(marked.key, _)] = Counter(key for key, _ in pairs).most_common(1)
    return marked


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_float=_Number,
    # NaN is how pandas spells a value that is missing.
    parse_constant=lambda word: None if word == "NaN" else float(word),
)


class Cursor:
    """Reads JSON a value at a time, so that each row and each mistake has its line."""

    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path = unfenced(text), path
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
        start = self.position
        try:
            value, end = _DECODER.raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            self.position = error.pos
            raise self.refusal(error.msg) from None
        except RecursionError:
            raise Refused(f"{self.path}, {self.place()}: {TOO_DEEP}") from None
        except ValueError:
            raise self.refusal("a number has too many digits") from None
        # Counting brackets is much quicker than looking at each value.
        brackets = self.text.count("[", start, end) + self.text.count("{", start, end)
        if brackets > MAX_DEPTH and _is_too_deep(value):
            raise Refused(f"{self.path}, {self.place()}: {TOO_DEEP}")
        self.position = end
        return value

    def only_value(self) -> Any:
        value = self.value()
        if not self.at_end():
            raise self.refusal("more text follows the first value")
        return value

    def place(self) -> str:
        if self.position < self._counted:
            self._line -= self.text.count("\n", self.position, self._counted)
        else:
            self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return f"line {self._line}"

    def refusal(self, cause: str) -> Refused:
        first = self.text[:1000].lstrip().partition("\n")[0]
        remedy = "Mend that line, or copy the file again if it was cut short."
        if first.startswith("<"):
            remedy = "It looks like a web page. Download the raw file."
        elif first.startswith(("diff ", "--- ")):
            remedy = "It looks like a patch. Put it in a prediction, as model_patch."
        elif re.match(r"""["']?[\w ]*["']?[,;\t]""", first):
            remedy = "It looks like CSV. Save it as JSON, JSON lines or Parquet."
        elif self.text.startswith(("'", "None", "True", "False"), self.position):
            remedy = "It looks like Python's notation. Write it with json.dumps."
        elif self.text.startswith(("#", "//", "/*"), self.position):
            remedy = "JSON has no comments. Remove it."
        elif self.text[: self.position + 1].rstrip("]} \t\n").endswith(","):
            remedy = "A comma has nothing after it. Remove it, or copy the whole file again."
        return Refused(f"{self.path}, {self.place()}: not valid JSON ({cause}). {remedy}")


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        parts = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for each in parts for child in each if isinstance(child, dict | list)]
    return bool(level)


class Row(NamedTuple):
    place: str
    """Such as "line 3", for messages."""
    fields: dict[str, Any]


def read_json(path: Path) -> Any:
    """Read a file that holds one JSON value."""
    value = Cursor(read_text(path), path).only_value()
    if isinstance(value, _WithDuplicate):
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
    """Parquet starts and ends with its mark. A truncated file is known by its extension."""
    is_whole = data.endswith(PARQUET_MARK)
    return data.startswith(PARQUET_MARK) and (is_whole or path.suffix.lower() == ".parquet")


def parquet_rows(data: bytes, path: Path, columns: Collection[str] = ()) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        _check_count(file.metadata.num_rows, path)
        totals = itertools.accumulate(_unpacked_sizes(data, file.metadata))
        if any(total > MAX_UNPACKED_BYTES for total in totals):
            raise Refused(
                f"{path} unpacks to more than the limit of {size(MAX_UNPACKED_BYTES)}. Split it."
            )
        rows = file.read().to_pylist()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Refused(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None
    return [_renamed(Row(f"row {n}", row), columns, path) for n, row in enumerate(rows, 1)]


def _unpacked_sizes(data: bytes, metadata: Any) -> Iterator[int]:
    """Bytes that add up to the table's size in memory, found without unpacking all of it.

    The size that a file declares counts a repeated text, or a shared prefix, only once.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    groups = [metadata.row_group(each) for each in range(metadata.num_row_groups)]
    if (declared := sum(group.total_byte_size for group in groups)) > MAX_UNPACKED_BYTES:
        yield declared
    texts, with_prefixes, longest = set(), set(), 1
    for group in groups:
        for index, column in enumerate(metadata.schema):
            chunk = group.column(index)
            yield chunk.num_values * max(8, column.length)
            if any(each.startswith("DELTA") for each in chunk.encodings):
                with_prefixes.add(index)
                longest = max(longest, chunk.total_uncompressed_size)
            elif column.physical_type == "BYTE_ARRAY":
                texts.add(index)
    # Arrow cannot keep delta-encoded texts packed, so they are read a few rows at a time.
    packed: Any = sorted(texts - with_prefixes)
    file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=packed)
    for batch in file.iter_batches(min(1 << 16, 1 + MAX_UNPACKED_BYTES // 16 // longest)):
        yield from map(_text_bytes, batch.columns)


def _text_bytes(array: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_dictionary(array.type):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return int(pc.sum(lengths).as_py() or 0)
    if isinstance(array, pa.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    if isinstance(array, pa.ExtensionArray):
        return _text_bytes(array.storage)
    if pa.types.is_nested(array.type):
        return _text_bytes(array.values)
    return 0 if pa.types.is_primitive(array.type) else int(array.nbytes)


def json_rows(text: str, path: Path, columns: Collection[str] = ()) -> list[Row]:
    cursor = Cursor(text, path)
    rows: list[Row] = []
    while not cursor.at_end():
        for row in _next_rows(cursor):
            if isinstance(row.fields, _WithDuplicate):
                raise Refused(f"{path}, {row.place}: {row.fields.key} is set twice. Remove one.")
            rows.append(_renamed(row, columns, path))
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


def _renamed(row: Row, columns: Collection[str], path: Path) -> Row:
    try:
        names = _names(tuple(row.fields), tuple(columns))
    except ValueError as error:
        raise Refused(f"{path}, {row.place}: {error}") from None
    return Row(row.place, dict(zip(names, row.fields.values(), strict=True)))


@functools.lru_cache(maxsize=64)
def _names(keys: tuple[str, ...], columns: tuple[str, ...]) -> list[str]:
    """Spell keys as the wanted columns. A mistyped one is refused, or it would read as empty."""
    missing = {plain_name(each): each for each in columns if each not in keys}
    names = [key if key in columns else missing.pop(plain_name(key), key) for key in keys]
    for name in names:
        close = difflib.get_close_matches(plain_name(name), missing, n=1, cutoff=0.88)
        if close and name not in columns:
            raise ValueError(
                f"{name} is not a column (did you mean {missing[close[0]]}?). Correct or remove it."
            )
    return names
