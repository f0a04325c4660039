"""What the names around a statement hold, which rules out most edits before any test runs."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from .source import Source

Types = Mapping[tuple[str, str], set[str]]
"""For a path and a variable, the names of the types that it held while the tests ran."""


class Scope:
    def __init__(self, source: Source, function: ast.AST | None, types: Types) -> None:
        self._source = source
        self._function = function
        self._types = types

    def alike(self, first: ast.expr, second: ast.expr) -> bool:
        """False only when the two are known to hold different types."""
        one, other = self._types_of(first), self._types_of(second)
        return not one or not other or not one.isdisjoint(other)

    def may_be_int(self, node: ast.expr) -> bool:
        return self.alike(node, ast.Constant(0))

    def has_value(self, target: ast.expr) -> bool:
        """Whether an assignment may overwrite something."""
        if isinstance(target, ast.Name):
            return target.id in self._variables(before=target.lineno)
        creates = getattr(self._function, "name", "__init__") == "__init__"
        return isinstance(target, (ast.Attribute, ast.Subscript)) and not creates

    def variables_like(self, node: ast.Name) -> list[str]:
        names = self._variables(before=node.lineno + 1)
        if node.id not in names:
            return []
        return [name for name in sorted(names) if self.alike(node, ast.Name(name, ast.Load()))]

    def attributes_like(self, node: ast.Attribute) -> Iterator[str]:
        """The file's other uses of the same object: methods for a method, fields for a field."""
        owner = self._source.text(node.value)
        for other, called in self._source.attributes.items():
            if called == self._source.attributes[node] and self._source.text(other.value) == owner:
                yield other.attr

    def _variables(self, before: int) -> set[str]:
        names = set()
        for node in ast.walk(self._function) if self._function else ():
            if isinstance(node, ast.arg):
                names.add(node.arg)
            elif isinstance(node, ast.Name) and node.lineno < before and _is_store(node):
                names.add(node.id)
        return names - {"self", "cls", "_"}

    def _types_of(self, node: ast.expr) -> set[str]:
        if isinstance(node, ast.Constant):
            return {type(node.value).__name__}
        if isinstance(node, ast.Name):
            return self._types.get((self._source.path, node.id), set())
        return set()


def _is_store(node: ast.Name) -> bool:
    return isinstance(node.ctx, ast.Store)
