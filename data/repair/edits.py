"""The kinds of edit: the usual operators of mutation testing, applied to undo a slip."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from .rewrite import exchange, grouped, operator_edits
from .source import Edit, Source, Statement

# Each operator's replacements, likeliest first.
COMPARISONS = {
    "<": "<=,>,>=",
    "<=": "<,>=,>,==",
    ">": ">=,<,<=",
    ">=": ">,<=,<,==",
    "==": "!=,<=,>=",
    "!=": "==,<,>",
    "in": "not in",
    "not in": "in",
    "is": "is not",
    "is not": "is",
}
ARITHMETIC = {
    "+": "-,*",
    "-": "+",
    "*": "+,//,/",
    "/": "//,*",
    "//": "/,%,*",
    "%": "//",
    "&": "|",
    "|": "&",
    "<<": ">>",
    ">>": "<<",
}
ASSIGNMENTS = {"+=": "-=,=", "-=": "+=,=", "*=": "+=,=", "|=": "&=,=", "&=": "|=,=", "=": "+=,-="}
CONNECTIVES = {"and": "or", "or": "and"}
RELATED_CALLS = [
    family.split()
    for family in (
        "min max",
        "any all",
        "int round",
        "floor ceil",
        "sorted reversed",
        "lower upper",
        "strip lstrip rstrip",
        "startswith endswith",
        "ljust rjust",
        "find rfind",
        "split rsplit",
        "partition rpartition",
        "match fullmatch search",
        "append extend",
        "pop popleft",
        "keys values",
        "bisect_left bisect_right",
    )
]


def _comparison(node: ast.AST, source: Source, _: Statement) -> Iterator[Edit]:
    if isinstance(node, ast.Compare):
        yield from operator_edits(source, [node.left, *node.comparators], COMPARISONS)


def _arithmetic(node: ast.AST, source: Source, _: Statement) -> Iterator[Edit]:
    if isinstance(node, ast.BinOp):
        yield from operator_edits(source, [node.left, node.right], ARITHMETIC)
        yield source.replace(node, grouped(source, node.left))
        yield source.replace(node, grouped(source, node.right))
    elif isinstance(node, ast.AugAssign):
        yield from operator_edits(source, [node.target, node.value], ASSIGNMENTS)
    elif isinstance(node, ast.Assign) and not isinstance(node.targets[0], ast.Tuple):
        yield from operator_edits(source, [node.targets[0], node.value], ASSIGNMENTS)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        yield source.replace(node, grouped(source, node.operand))
    for bound in _bounds(node):
        if bound and not isinstance(bound, (ast.Constant, ast.Slice, ast.Starred, ast.Tuple)):
            yield source.replace(bound, source.text(bound) + b" + 1")
            yield source.replace(bound, source.text(bound) + b" - 1")


def _bounds(node: ast.AST) -> list[ast.expr | None]:
    """The places where off-by-one errors live."""
    if isinstance(node, ast.Slice):
        return [node.lower, node.upper]
    if isinstance(node, ast.Subscript):
        return [node.slice]
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "range":
        return list(node.args)
    return []


def _constant(node: ast.AST, source: Source, _: Statement) -> Iterator[Edit]:
    if isinstance(node, ast.Constant) and isinstance(value := node.value, (int, float)):
        for other in [not value] if isinstance(value, bool) else [value + 1, value - 1, 0]:
            yield source.replace(node, repr(other).encode())


def _logic(node: ast.AST, source: Source, _: Statement) -> Iterator[Edit]:
    if isinstance(node, ast.BoolOp):
        yield from operator_edits(source, node.values, CONNECTIVES)
        joint = b" and " if isinstance(node.op, ast.And) else b" or "
        for dropped in node.values:
            rest = [grouped(source, value) for value in node.values if value is not dropped]
            yield source.replace(node, joint.join(rest))
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield source.replace(node, grouped(source, node.operand))
    elif isinstance(node, (ast.Break, ast.Continue)):
        yield source.replace(node, b"continue" if isinstance(node, ast.Break) else b"break")
    if isinstance(node, (ast.If, ast.IfExp, ast.While, ast.BoolOp)):
        for test in node.values if isinstance(node, ast.BoolOp) else [node.test]:
            if isinstance(test, (ast.Name, ast.Attribute, ast.Call, ast.Subscript)):
                yield source.replace(test, b"not " + source.text(test))


def _name(node: ast.AST, source: Source, statement: Statement) -> Iterator[Edit]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and statement.function:
        names = _variables(statement.function, node.lineno)
        if node.id in names:
            yield from (source.replace(node, name.encode()) for name in names)
    elif isinstance(node, ast.Attribute):
        owner, (_, end) = source.text(node.value), source.span(node)
        for other in ast.walk(statement.function or source.tree):
            if isinstance(other, ast.Attribute) and source.text(other.value) == owner:
                yield Edit(end - len(node.attr.encode()), end, other.attr.encode())


def _variables(function: ast.AST, line: int) -> list[str]:
    """The function's variables that are bound by the given line."""
    names = set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.lineno <= line:
            names.add(node.id)
    return sorted(names - {"self", "cls", "_"})


def _swap(node: ast.AST, source: Source, _: Statement) -> Iterator[Edit]:
    parts: list[ast.expr] = []
    if isinstance(node, ast.Call):
        parts = node.args
    elif isinstance(node, ast.Tuple):
        parts = node.elts
    elif isinstance(node, ast.BinOp):
        parts = [node.left, node.right]
    elif isinstance(node, ast.IfExp):
        parts = [node.body, node.orelse]
    for first, second in zip(parts, parts[1:]):
        yield exchange(source, first, second)


def _call(node: ast.AST, source: Source, _: Statement) -> Iterator[Edit]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield source.replace(node, b"pass")
    if not isinstance(node, ast.Call):
        return
    name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
    end = source.span(node.func)[1]
    for family in RELATED_CALLS:
        if name in family:
            yield from (Edit(end - len(name), end, other.encode()) for other in family)
    if len(node.args) == 1:
        yield source.replace(node, grouped(source, node.args[0]))
    elif not node.args and isinstance(node.func, ast.Attribute):
        yield source.replace(node, grouped(source, node.func.value))


KINDS: dict[str, Callable[[ast.AST, Source, Statement], Iterator[Edit]]] = {
    "comparison": _comparison,
    "arithmetic": _arithmetic,
    "constant": _constant,
    "logic": _logic,
    "name": _name,
    "swap": _swap,
    "call": _call,
}


def candidates(source: Source, line: int, kind: str) -> list[bytes]:
    """The distinct versions of a file with one edit to a statement, always in the same order."""
    statement = source.statements[line]
    return list(
        dict.fromkeys(
            edited
            for node in statement.nodes
            for edit in KINDS[kind](node, source, statement)
            if (edited := source.edited(edit)) != source.data
            # Notes refer to lines by number, so an edit may not move any.
            and edited.count(b"\n") == source.data.count(b"\n")
        )
    )
