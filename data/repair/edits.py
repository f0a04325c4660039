"""The kinds of edit: the usual operators of mutation testing, applied to undo a slip."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from .confusions import ARITHMETIC, ASSIGNMENTS, COMPARISONS, CONNECTIVES, RELATED_CALLS
from .rewrite import exchange, grouped, operator_edits
from .scope import Scope, Types
from .source import Edit, Source


def _comparison(node: ast.AST, source: Source, _: Scope) -> Iterator[Edit]:
    if isinstance(node, ast.Compare):
        yield from operator_edits(source, [node.left, *node.comparators], COMPARISONS)


def _arithmetic(node: ast.AST, source: Source, scope: Scope) -> Iterator[Edit]:
    if isinstance(node, ast.BinOp):
        yield from operator_edits(source, [node.left, node.right], ARITHMETIC)
        if isinstance(node.op, (ast.Add, ast.Sub)):
            yield source.replace(node, grouped(source, node.left))
    elif isinstance(node, ast.AugAssign):
        yield from operator_edits(source, [node.target, node.value], ASSIGNMENTS)
    elif isinstance(node, ast.Assign) and scope.has_value(node.targets[0]):
        yield from operator_edits(source, [node.targets[0], node.value], ASSIGNMENTS)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        yield source.replace(node, grouped(source, node.operand))
    for bound in _bounds(node):
        if isinstance(bound, (ast.Name, ast.Attribute, ast.Call)) and scope.may_be_int(bound):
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


def _constant(node: ast.AST, source: Source, _: Scope) -> Iterator[Edit]:
    if isinstance(node, ast.Constant) and isinstance(value := node.value, (int, float)):
        for other in [not value] if isinstance(value, bool) else [value + 1, value - 1, 0]:
            yield source.replace(node, repr(other).encode())


def _logic(node: ast.AST, source: Source, _: Scope) -> Iterator[Edit]:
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


def _name(node: ast.AST, source: Source, scope: Scope) -> Iterator[Edit]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield from (source.replace(node, name.encode()) for name in scope.variables_like(node))
    elif isinstance(node, ast.Attribute):
        end = source.span(node)[1]
        for name in scope.attributes_like(node):
            yield Edit(end - len(node.attr.encode()), end, name.encode())


def _swap(node: ast.AST, source: Source, scope: Scope) -> Iterator[Edit]:
    parts: list[ast.expr] = []
    if isinstance(node, ast.Call):
        parts = node.args
    elif isinstance(node, ast.Tuple):
        parts = node.elts
    elif isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Mult):
        parts = [node.left, node.right]
    elif isinstance(node, ast.IfExp):
        parts = [node.body, node.orelse]
    for first, second in zip(parts, parts[1:]):
        if scope.alike(first, second):
            yield exchange(source, first, second)


def _call(node: ast.AST, source: Source, _: Scope) -> Iterator[Edit]:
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


# In the order they are tried. Names come last because they offer the most edits by far.
KINDS: dict[str, Callable[[ast.AST, Source, Scope], Iterator[Edit]]] = {
    "comparison": _comparison,
    "logic": _logic,
    "arithmetic": _arithmetic,
    "constant": _constant,
    "swap": _swap,
    "call": _call,
    "name": _name,
}


def candidates(source: Source, line: int, kind: str, types: Types) -> list[bytes]:
    """The distinct versions of a file with one edit to a statement, always in the same order."""
    statement = source.statements[line]
    # Tests seldom read an error's message, so edits there would only use up steps.
    if isinstance(statement.nodes[0], ast.Raise):
        return []
    scope = Scope(source, statement.function, types)
    return list(
        dict.fromkeys(
            edited
            for node in statement.nodes
            for edit in KINDS[kind](node, source, scope)
            if (edited := source.edited(edit)) != source.data
            # Notes refer to lines by number, so an edit may not move any.
            and edited.count(b"\n") == source.data.count(b"\n")
        )
    )
