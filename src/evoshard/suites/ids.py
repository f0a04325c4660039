"""Lists of instance ids, in the forms of docs/reference/files.md."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from evoshard.errors import Refused, listing
from evoshard.files.rows import ID, SUFFIXES, Cursor, Row, is_parquet, json_rows, parquet_rows
from evoshard.files.text import plain_name, read_bytes, text_of, unfenced
from evoshard.suites.base import Instance, Suite

_HEADINGS = {ID, "instance_ids", "instanceid", "id", "ids", "task_id", "task_ids"}
_DELIMITERS = ",;\t"
_WORD = re.compile(r"[^\s,;\"'\u2018\u2019\u201c\u201d\u200b\ufeff]+")
_OPENING_COMMENTS = re.compile(r"\A(?:\s*(?:#(?![,;\t])|//).*)+")
_TITLE = re.compile(r"sep=|\s*[^\s,;]+ +[^\s#]")
_MOST_TITLES = 20
ID_FILE_SUFFIXES = (".txt", ".csv", ".tsv", *SUFFIXES)

Ids = str | os.PathLike[str] | Iterable[str]
"""A file, a pipe, text like `a,b`, or the ids themselves."""


def read_ids(path: Path) -> list[str]:
    """Read a list in text or JSON, or the id column of a table. Repeats count once."""
    data = read_bytes(path)
    if is_parquet(data, path):
        ids = _from_rows(parquet_rows(data, path, [ID]), path)
    else:
        text = unfenced(text_of(data, path))
        # Comments become blank lines, so that the other lines keep their numbers.
        text = _OPENING_COMMENTS.sub(lambda found: "\n" * found[0].count("\n"), text)
        ids = (
            _from_json(text, path)
            if text.lstrip().startswith(("[", "{"))
            else _from_text(text, path)
        )
    if not ids:
        raise Refused(f"{path} holds no ids. List one a line, or leave out --ids to take all.")
    return list(dict.fromkeys(ids))


def given_ids(value: object) -> object:
    """The ids of a list, of text like `a,b`, or of a pipe, which can be read only once.

    A file is left as it is.
    """
    if isinstance(value, str | Path):
        path = Path("/dev/stdin" if str(value) == "-" else os.path.expanduser(value))  # noqa: PTH111
        # A task's folder may lie here, under the name that is its id.
        if not os.path.lexists(path) or path.is_dir():
            is_file = "/" in str(value) or path.suffix.lower() in ID_FILE_SUFFIXES
            return value if is_file and "," not in str(value) else tuple(_words(str(value)))
        is_stream = str(value) == "-" or path.is_fifo() or str(path).startswith("/dev/")
        return tuple(read_ids(path)) if is_stream else value
    if isinstance(value, Iterable) and not isinstance(value, bytes | Mapping):
        return tuple(dict.fromkeys(map(str, value)))
    return value


def listed_ids(ids: Ids) -> list[str]:
    given = given_ids(os.fspath(ids) if isinstance(ids, os.PathLike) else ids)
    if not given:
        raise Refused("The list of ids is empty. Name some, or leave out --ids to take all.")
    return list(dict.fromkeys(given)) if isinstance(given, tuple) else read_ids(Path(str(given)))


def chosen(suite: Suite, ids: Ids | None) -> list[Instance]:
    """The instances with these ids, or all of them."""
    if ids is None:
        return suite.select(None)
    origin = ids if isinstance(ids, str | Path) and os.path.isfile(ids) else "--ids"  # noqa: PTH113
    return suite.select(listed_ids(ids), origin)


def _from_json(text: str, path: Path) -> list[str]:
    cursor = Cursor(text, path)
    try:
        value = cursor.value()
    except Refused:
        # A list as Python prints it, or with comments in it.
        if loose := re.fullmatch(r"\s*\[([^][{}\\]*)\]\s*", text):
            return _words(loose[1])
        raise
    if cursor.at_end() and isinstance(value, dict) and ID not in map(plain_name, value):
        lists = [key for key, each in value.items() if isinstance(each, list)]
        if len(lists) > 1:
            raise Refused(
                f"{path} has several lists ({listing(lists)}). Give one of them by itself, "
                f"as in `jq .{lists[0]}`."
            )
        value = value[lists[0]] if lists else value
    if not (cursor.at_end() and isinstance(value, list)):
        return _from_rows(json_rows(text, path, [ID]), path)
    items = (each if isinstance(each, dict) else {ID: each} for each in value)
    return _from_rows([Row(f"item {n}", each) for n, each in enumerate(items, 1)], path)


def _from_rows(rows: list[Row], path: Path) -> list[str]:
    ids = []
    for place, fields in rows:
        given = next((each for key, each in fields.items() if plain_name(key) == ID), None)
        if not isinstance(given, str | int | float) or isinstance(given, bool):
            raise Refused(f'{path}, {place}: there is no {ID}. Write ids as ["a", "b"].')
        ids.append(str(given).strip())
    return ids


def _from_text(text: str, path: Path) -> list[str]:
    lines = text.split("\n")
    filled = [number for number, line in enumerate(lines) if _words(line)]
    for above, number in enumerate(filled[:_MOST_TITLES]):
        delimiter = max(_DELIMITERS, key=lines[number].count)
        cells = lines[number].partition(" #")[0].split(delimiter)
        if not _HEADINGS.intersection(map(_heading, cells)):
            continue
        # Only a title may be passed over: a line that could be an id must not be dropped.
        has_only_titles = all(_TITLE.match(lines[each]) for each in filled[:above])
        if len(cells) == 1:
            filled = filled[above + 1 :] if has_only_titles else filled
            break
        if not has_only_titles:
            raise Refused(f"{path}: the header is on line {number + 1}. Remove the rows above it.")
        return list(_column(_cells(lines, number, delimiter, path), path))
    listed = [_words(lines[number]) for number in filled]
    if len(listed) > 1 and min(map(len, listed)) == max(map(len, listed)) > 1:
        raise Refused(
            f"{path} has {len(listed[0])} columns, and none is headed {ID}. "
            "Add that header, or list one id a line."
        )
    return [word for words in listed for word in words if not _is_heading(word)]


def _cells(
    lines: list[str], header: int, delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """The rows from the header on, each with its line."""
    table = [line.rstrip(" ") + "\n" for line in lines[header:]]
    # Another column may hold whole patches.
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, table))))
    # A quote that is never closed would swallow the rest, if not for `strict`.
    reader = csv.reader(table, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield header + reader.line_num, row
    except csv.Error as error:
        line = min(header + reader.line_num, len(lines) - (not lines[-1]))
        raise Refused(f"{path}, line {line}: not valid CSV ({error}). Check its quotes.") from None


def _column(rows: Iterator[tuple[int, list[str]]], path: Path) -> Iterator[str]:
    headings = [_heading(cell) for cell in next(rows)[1]]
    found = [n for n, each in enumerate(headings) if each == ID] or [
        n for n, each in enumerate(headings) if each in _HEADINGS
    ]
    if len(found) != 1:
        raise Refused(
            f"{path} has {len(found)} columns that may hold the ids. Head just one of them {ID}."
        )
    for line, row in rows:
        if not any(map(str.strip, row)):
            continue
        if row[0].lstrip().startswith("#"):
            if found[0] and len(row) == len(headings):
                raise Refused(
                    f"{path}, line {line}: this could be a comment, or a row whose first cell "
                    "starts with #. Remove the line or the #."
                )
            continue
        words = _words("".join(row[found[0] :][:1]))
        if _is_heading(" ".join(words)):
            continue
        if len(words) != 1:
            raise Refused(
                f"{path}, line {line}: the column {headings[found[0]]} does not hold one id. "
                "Mend or remove that line."
            )
        yield words[0]


def _is_heading(text: str) -> bool:
    """Files that were joined have their header more than once."""
    return plain_name(text) in _HEADINGS


def _heading(cell: str) -> str:
    return plain_name(" ".join(_words(cell)))


def _words(text: str) -> list[str]:
    """Split a line into ids, leaving out comments and the bullets of YAML or Markdown."""
    return [word for word in _WORD.findall(re.sub(r"#.*", "", text)) if word not in ("-", "*")]
