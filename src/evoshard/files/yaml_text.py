"""YAML, with its scalars left as text and its size checked before anything is built."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from evoshard.errors import Refused
from evoshard.files.text import MAX_DEPTH, TOO_DEEP, size

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    # It is many times as fast, and takes a tab at the end of a line.
    from yaml import CSafeLoader as SafeLoader

# For both of these, an alias counts as all that it stands for.
MAX_VALUES = 1_000_000
MAX_EXPANDED_CHARACTERS = 64 << 20
EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$")

_QUOTE = "Put the value in single quotes."
_REMEDIES = {
    "mapping values are not allowed": "Check the indentation, and quote a value that has ': '.",
    "escape": "Put text that has backslashes in single quotes.",
    "hexdecimal": "Put text that has backslashes in single quotes.",
    "undefined alias": _QUOTE,
    "cannot start any token": _QUOTE,
    "determine a constructor": _QUOTE,
    "unhashable key": "Put a value that starts with a brace in quotes.",
    "is set twice": "Remove one.",
    "no-break space": "Indent with plain spaces.",
}


class Bare(str):
    """A number or a truth value, as it was written."""


class _Loader(SafeLoader):
    """Leaves scalars as text for the models to convert, so that `version: 3.10` is not 3.1."""

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        if "\0" in node.value:
            raise _error("it holds a NUL character", node)
        return super().construct_scalar(node)

    def construct_bare(self, node: yaml.ScalarNode) -> Bare:
        return Bare(self.construct_scalar(node))

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key.value, str):
                if key.value in seen:
                    raise _error(f"{key.value} is set twice", key)
                # It looks like indentation and is none, so the key would land a level too high.
                if key.value.startswith("\xa0"):
                    raise _error("it starts with a no-break space", key)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _error(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(None, None, problem, node.start_mark)


# PyYAML takes 1e-05 for text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT, list("-+0123456789"))
for _kind in ("bool", "int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_bare)
for _kind in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_scalar)


def parse_yaml(text: str, path: Path) -> Any:
    """Parse one document, or refuse with the line and a remedy."""
    try:
        _check_size(text, path)
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, so it may be first.
            raise Refused(f"{path}, line {line + 1}: {TOO_DEEP}") from None
        remedy = _remedy(str(error.problem), text.split("\n", line + 1)[: line + 1])
        raise Refused(
            f"{path}, line {line + 1}: not valid YAML ({error.problem}). {remedy}"
        ) from None
    except yaml.YAMLError:
        raise Refused(f"{path} holds control characters. Save it as plain text.") from None
    if len(documents) > 1:
        raise Refused(f"{path} holds several documents. Keep one, with no `---` inside it.")
    return documents[0] if documents else None


def _remedy(problem: str, lines: list[str]) -> str:
    """`lines` end with the one at which the problem came to light."""
    if re.match(" *\t", lines[-1]):
        return "Indent with spaces, not tabs."
    if any(":\xa0" in line for line in lines[-2:]):
        return "A colon there or just above has a no-break space after it. Type a plain one."
    return next((remedy for sign, remedy in _REMEDIES.items() if sign in problem), "Mend it.")


def _check_size(text: str, path: Path) -> None:
    """Refuse an alias bomb, an alias inside itself or deep nesting, before anything is built."""
    values = characters = 0
    anchors: dict[str | None, tuple[int, int, int] | None] = {}
    inside: list[tuple[str | None, int, int]] = []
    heights = [0]
    """For the document and each collection that is open, that of its highest member so far."""
    for event in yaml.parse(text, _Loader):
        problem = None
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            anchors[event.anchor] = 1, len(event.value), 0
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = None
            inside.append((event.anchor, values, characters))
            heights.append(0)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, *before), height = inside.pop(), heights.pop() + 1
            anchors[anchor] = values - before[0], characters - before[1], height
            heights[-1] = max(heights[-1], height)
        elif isinstance(event, yaml.AliasEvent):
            if named := anchors.get(event.anchor, (0, 0, 0)):
                values, characters = values + named[0], characters + named[1]
                heights[-1] = max(heights[-1], named[2])
            else:
                problem = f"the alias *{event.anchor} is inside what it stands for. Write it out."
        if len(inside) + heights[-1] > MAX_DEPTH:
            problem = TOO_DEEP
        elif values > MAX_VALUES or characters > MAX_EXPANDED_CHARACTERS:
            problem = (
                f"with its aliases written out, it passes the limit of {MAX_VALUES:,} values or "
                f"{size(MAX_EXPANDED_CHARACTERS)}. Use fewer."
            )
        if problem:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise Refused(f"{path}, line {line}: {problem}")
