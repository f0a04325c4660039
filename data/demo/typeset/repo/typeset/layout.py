"""Cells, tables and columns. The lines of a table have no trailing spaces."""

from __future__ import annotations

from collections.abc import Sequence


def align(text: str, width: int, how: str = "<") -> str:
    """Pad text to `width`: "<" sets it left, ">" right, "^" centred with any odd space after."""
    room = max(width - len(text), 0)
    if how == "<":
        before = 0
    elif how == ">":
        before = room
    elif how == "^":
        before = room // 2
    else:
        raise ValueError(f"unknown alignment: {how}")
    return " " * before + text + " " * (room - before)


def table(rows: Sequence[Sequence[str]], aligns: str = "", header: bool = False) -> list[str]:
    """Lay out rows in columns two spaces apart. Short rows are filled with empty cells.

    `aligns` has an `align` character for each leading column; the others are set left.
    With `header`, a rule of dashes follows the first row, if there is one.
    """
    count = max((len(row) for row in rows), default=0)
    cells = [list(row) + [""] * (count - len(row)) for row in rows]
    widths = [max(len(cell) for cell in column) for column in zip(*cells)]
    if header and cells:
        cells.insert(1, ["-" * width for width in widths])
    lines = []
    for row in cells:
        parts = map(align, row, widths, aligns.ljust(count, "<"))
        lines.append("  ".join(parts).rstrip())
    return lines


def columns(items: Sequence[str], count: int) -> list[str]:
    """List items down, then across, in the fewest rows that need at most `count` columns."""
    height = (len(items) + count - 1) // count
    return table([items[row::height] for row in range(height)])
