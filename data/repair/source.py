"""A Python file as statements that can be edited without disturbing the text around them."""

from __future__ import annotations

import ast
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple


class Line(NamedTuple):
    """The first line of a statement, which stands for all of it."""

    path: str
    number: int

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes


class Statement(NamedTuple):
    nodes: list[ast.AST]
    """Its own syntax, without the statements nested in it."""
    function: ast.FunctionDef | ast.AsyncFunctionDef | None


class Source:
    """Holds bytes, because `ast` counts columns in bytes and line endings must survive."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        self.statements: dict[int, Statement] = {}
        self.first_line: dict[int, int] = {}
        """Versions of Python disagree on which lines of a long statement run."""
        self._offsets = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
        if data.startswith(BOM_UTF8):
            self._offsets[0] = len(BOM_UTF8)
        try:
            self.tree = ast.parse(data.decode("utf-8-sig"))
        except (SyntaxError, ValueError):
            self.tree = ast.parse("")
        self._index(self.tree, None)

    @cached_property
    def attributes(self) -> dict[ast.Attribute, bool]:
        """Every use of an attribute, and whether it is called."""
        nodes = [node for statement in self.statements.values() for node in statement.nodes]
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        return {node: node in called for node in nodes if isinstance(node, ast.Attribute)}

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return (
            self._offsets[node.lineno - 1] + node.col_offset,
            self._offsets[node.end_lineno - 1] + node.end_col_offset,
        )

    def text(self, node: ast.expr) -> bytes:
        start, end = self.span(node)
        return self.data[start:end]

    def replace(self, node: ast.expr | ast.stmt, text: bytes) -> Edit:
        return Edit(*self.span(node), text)

    def edited(self, edit: Edit) -> bytes:
        return self.data[: edit.start] + edit.text + self.data[edit.end :]

    def _index(
        self, parent: ast.AST, function: ast.FunctionDef | ast.AsyncFunctionDef | None
    ) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.expr):
                continue
            scope = node if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) else function
            if isinstance(node, ast.stmt):
                nodes = list(_own_nodes(node))
                self.statements.setdefault(node.lineno, Statement([], scope)).nodes.extend(nodes)
                self.first_line[node.lineno] = node.lineno
                for part in nodes:
                    if isinstance(part, ast.expr):
                        self.first_line.setdefault(part.lineno, node.lineno)
            self._index(node, scope)


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    # Before Python 3.12 the positions inside an f-string are unreliable.
    if isinstance(node, ast.JoinedStr):
        return
    hints = (getattr(node, "annotation", None), getattr(node, "returns", None))
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt) and child not in hints:
            yield from _own_nodes(child)
