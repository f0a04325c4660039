"""YAML, with its scalars left as text, its size limited, and no part of a value silently lost."""

import re
import shlex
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

# Keys whose values are sentences, in which # and & are ordinary characters.
_PROSE = re.compile(r"statement$|prompt|description|instruction", re.I)
_MOST_CUTS = 20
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

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text, self._lines = text, re.split("[\n\x85\u2028\u2029]", text)
        self.cuts: dict[int, str] = {}
        """By line number, the text that YAML would drop although it looks like part of a value."""

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        if "\0" in node.value:
            raise _error("it holds a NUL character", node)
        return super().construct_scalar(node)

    def construct_bare(self, node: yaml.ScalarNode) -> Bare:
        return Bare(self.construct_scalar(node))

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key.value, str):
                if key.value in seen:
                    raise _error(f"{key.value} is set twice", key)
                # It looks like indentation and is none, so the key would land a level too high.
                if key.value.startswith("\xa0"):
                    raise _error("it starts with a no-break space", key)
                seen.add(key.value)
                self._check_pair(key, value, bool(node.flow_style))
        return super().construct_mapping(node, deep)

    def _check_pair(self, key: yaml.Node, value: yaml.Node, in_braces: bool) -> None:
        if (
            in_braces
            and value.value == ""
            and not self._from(key.end_mark).lstrip().startswith(":")
        ):
            self.cuts.setdefault(
                key.start_mark.line + 1,
                f"inside {{}} a comma ends a value, so {key.value!r:.60} is read as a key. "
                "Put the whole value in quotes.",
            )
        for each in value.value if isinstance(value, yaml.SequenceNode) else [value]:
            if isinstance(each, yaml.ScalarNode) and (cut := self._cut(key, each)):
                self.cuts.setdefault(
                    (each if each.value else key).end_mark.line + 1,
                    f"{key.value} would be read as {each.value!r:.60}, because {cut}",
                )

    def _cut(self, key: yaml.Node, node: yaml.ScalarNode) -> str | None:
        """Why YAML drops part of this value, with the remedy. None if it looks whole."""
        start, rest = self._from(node.start_mark), self._from(node.end_mark)
        is_prose = bool(_PROSE.search(key.value))
        if start.startswith("!") and not start.startswith(("!!", "!<")):
            return f"YAML drops a leading !. {_QUOTE}"
        if node.style:
            return None
        anchor = re.match(r"&([\w-]+)", start)
        if is_prose and anchor and f"*{anchor[1]}" not in self._text:
            return f"YAML takes {anchor[0]} for an anchor. {_QUOTE}"
        if not node.value:
            rest = self._from(key.end_mark).partition(":")[2]
        if re.match(r",[^(#]*\)", rest) and node.value.count("(") > node.value.count(")"):
            return f"inside [] or {{}} a comma ends a value. {_QUOTE}"
        if is_prose and node.value and not rest.strip():
            below = "".join(self._lines[node.end_mark.line + 1 : node.end_mark.line + 2])
            if below.find("#") == len(below) - len(below.lstrip()) > key.start_mark.column:
                return f"the next line starts with #, and so is a comment. {_QUOTE}"
        if _is_cut_by_comment(node.value, rest, is_prose):
            return f"# starts a comment. {_QUOTE} If it is a comment, write `  # ` with its spaces."
        return None

    def _from(self, mark: Any) -> str:
        """The rest of the line from a mark on."""
        return "".join(self._lines[mark.line : mark.line + 1])[mark.column :]


def _is_cut_by_comment(value: str, rest: str, is_prose: bool) -> bool:
    """Whether `rest`, which follows a value on its line, looks like more of it and no comment."""
    if not (comment := re.match(r"(\s+)#+(\S?)", rest)):
        return False
    gap, first = comment.groups()
    if is_prose:
        return bool(first) or gap == " "
    # As in `issue #12`, `color: #fff` and `grep 'a # b'`.
    closes_quote = _has_open_quote(value) and not _has_open_quote(value + rest)
    return first.isdigit() or bool(first and not value) or closes_quote


def _has_open_quote(text: str) -> bool:
    try:
        shlex.split(text)
    except ValueError:
        return True
    return False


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
        loader, documents = _Loader(text), []
        while loader.check_data():  # type: ignore[no-untyped-call]
            if (document := loader.get_data()) is not None:
                documents.append(document)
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
    if cuts := sorted(loader.cuts.items())[:_MOST_CUTS]:
        raise Refused(*(f"{path}, line {line}: {cut}" for line, cut in cuts))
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
    for event in yaml.parse(text, SafeLoader):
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
