"""An agent's files as text: which may change, how two versions differ, and how they merge."""

import difflib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evoshard.files.archives import NEVER_PACKED

Files = Mapping[str, str]
"""The text of each evolvable file, by its path in the agent's folder."""

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_MOST_PARTS = 4


@dataclass(frozen=True)
class FileSpace:
    """Which files may change, and how large they may grow."""

    patterns: Sequence[str]
    max_file_bytes: int
    max_total_bytes: int
    links: Sequence[str] = ()
    """They are frozen, and nothing is written through them."""

    def allows(self, path: str) -> bool:
        is_linked = any(f"{path}/".startswith(f"{link}/") for link in self.links)
        is_named = any(matches(each, path) for each in self.patterns)
        return is_named and is_plain_path(path) and not is_linked

    def excess(self, sizes: Mapping[str, int]) -> str | None:
        """The limit that files of these sizes are past, in words."""
        for path, own in sizes.items():
            if own > self.max_file_bytes:
                return f"{path} has {own:,} bytes, and max_file_bytes is {self.max_file_bytes:,}"
        if (total := sum(sizes.values())) > self.max_total_bytes:
            return (
                f"the files have {total:,} bytes, and max_total_bytes is {self.max_total_bytes:,}"
            )
        return None


def matches(pattern: str, path: str) -> bool:
    """`*` and `?` stay inside a folder, `**` does not, and a folder stands for all under it."""
    return bool(_compiled(pattern).fullmatch(path))


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    parts = re.split(r"(\*\*/?|\*|\?)", pattern.removeprefix("./").rstrip("/"))
    inside = "" if len(parts) > 1 else "(?:/.*)?"
    return re.compile("".join(_WILDCARDS.get(p) or re.escape(p) for p in parts) + inside, re.S)


def is_plain_path(path: str) -> bool:
    """Whether it stays inside its folder, and can stand in a diff without quotes."""
    parts = path.split("/")
    return (
        path.isprintable()
        and not set(path) & set('"\\')
        and NEVER_PACKED.isdisjoint(parts)
        and all(part == part.strip() and len(part.encode()) < 256 for part in parts)
    )


def changed(old: Files, new: Files) -> list[str]:
    return sorted(path for path in {*old, *new} if old.get(path) != new.get(path))


def diff(old: Files, new: Files) -> str:
    """A unified diff.

    It has no `diff --git` lines. With them, `git apply` in a subfolder of a repository would take
    the paths from the repository's top, and skip every file without a word.
    """
    return "".join(_file_diff(path, old.get(path), new.get(path)) for path in changed(old, new))


@functools.lru_cache(maxsize=128)
def _file_diff(path: str, old: str | None, new: str | None) -> str:
    tab = "\t" * (" " in path)
    before, after = (
        "/dev/null" if text is None else f"{side}/{path}{tab}"
        for side, text in (("a", old), ("b", new))
    )
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(_lines(old), _lines(new), before, after)
    )


def merged(base: Files, ours: Files, theirs: Files) -> dict[str, str]:
    """Ours, with what theirs changed in `base`. Where both changed the same lines, ours stay."""
    result = dict(ours)
    for path in changed(base, theirs):
        if ours.get(path) != base.get(path):
            if path in ours and path in theirs:
                result[path] = _merged_text(base.get(path, ""), ours[path], theirs[path])
        elif path in theirs:
            result[path] = theirs[path]
        else:
            del result[path]
    return result


def undoings(old: Files, new: Files) -> Iterator[tuple[str, dict[str, str]]]:
    """For each separate change from `old` to `new`: its name, and `new` without it.

    A file that changed in many places counts as one change.
    """
    for path in changed(old, new):
        after = _lines(new.get(path))
        hunks = _hunks(after, _lines(old.get(path)))
        if path not in old:
            yield f"the new file {path}", {k: text for k, text in new.items() if k != path}
        elif path not in new:
            yield f"the removal of {path}", {**new, path: old[path]}
        elif len(hunks) > _MOST_PARTS:
            yield f"a rewrite of {path}", {**new, path: old[path]}
        else:
            for hunk in hunks:
                added = " ".join("".join(after[hunk.start : hunk.end]).split())
                quote = added or " ".join("".join(hunk.lines).split())
                name = f'{"" if added else "the cut of "}"{quote[:60]}" in {path}'
                yield name, {**new, path: _patched(after, [hunk])}


class _Hunk(NamedTuple):
    """New lines for a slice of the old ones."""

    start: int
    end: int
    lines: list[str]


def _lines(text: str | None) -> list[str]:
    """As git counts them: only a line feed ends one."""
    return re.findall(r"[^\n]*\n|[^\n]+", text or "")


def _hunks(old: list[str], new: list[str]) -> list[_Hunk]:
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [_Hunk(i, j, new[k:m]) for kind, i, j, k, m in steps if kind != "equal"]


def _patched(lines: list[str], hunks: Sequence[_Hunk]) -> str:
    out, at = [], 0
    for start, end, new in sorted(hunks, key=lambda each: each[:2]):
        out += [*lines[at:start], *new]
        at = end
    return "".join([*out, *lines[at:]])


def _merged_text(base: str, ours: str, theirs: str) -> str:
    """What both added at one place is kept, ours first. That is how instructions mostly grow."""
    old, mine, other = (
        _lines(text if text.endswith("\n") or not text else f"{text}\n")
        for text in (base, ours, theirs)
    )
    own, taken = _hunks(old, mine), []
    for hunk in _hunks(old, other):
        if any(hunk.start < each.end and each.start < hunk.end for each in own):
            continue
        beside = [line for each in own if each[:2] == hunk[:2] for line in each.lines]
        shared = difflib.SequenceMatcher(None, hunk.lines, beside).find_longest_match()
        taken.append(hunk._replace(lines=hunk.lines[0 if shared.a else shared.size :]))
    text = _patched(old, [*own, *taken])
    return text if ours.endswith("\n") else text.removesuffix("\n")
