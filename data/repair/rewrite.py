"""Changes to the text of an expression that leave its spacing, brackets and comments alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence

from .source import Edit, Source

_COMMENT_OR_OPERATOR = re.compile(rb"#.*|(not in|is not|[^\s()\\#]+)")
_LOOSE = (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Lambda, ast.NamedExpr)


def operator_edits(
    source: Source, operands: Sequence[ast.expr], replacements: Mapping[str, str]
) -> Iterator[Edit]:
    """`ast` gives operators no position, so they are looked for between their operands."""
    for left, right in zip(operands, operands[1:]):
        gap = source.span(left)[1], source.span(right)[0]
        found = next((m for m in _COMMENT_OR_OPERATOR.finditer(source.data, *gap) if m[1]), None)
        if found and (others := replacements.get(found[1].decode())):
            yield from (Edit(*found.span(), other.encode()) for other in others.split(","))


def grouped(source: Source, node: ast.expr) -> bytes:
    """An expression's text, with the brackets around it if it may need them elsewhere."""
    start, end = _span_with_brackets(source, node)
    return source.data[start:end]


def exchange(source: Source, first: ast.expr, second: ast.expr) -> Edit:
    start, gap_start = _span_with_brackets(source, first)
    gap_end, end = _span_with_brackets(source, second)
    data = source.data
    return Edit(start, end, data[gap_end:end] + data[gap_start:gap_end] + data[start:gap_start])


def _span_with_brackets(source: Source, node: ast.expr) -> tuple[int, int]:
    start, end = source.span(node)
    before, after = source.data[:start].rstrip(), source.data[end:].lstrip()
    if isinstance(node, _LOOSE) and before.endswith(b"(") and after.startswith(b")"):
        return len(before) - 1, len(source.data) - len(after) + 1
    return start, end
