"""FeatureBench's gold patch: the reverse of the patch that takes the feature out."""

import re
from collections.abc import Collection, Iterator

from evoshard.files.diffs import by_file, mended, paths_of

_HUNK = re.compile(r"@@ -(\d+(?:,(\d+))?) \+(\d+(?:,(\d+))?) @@(.*)")
_FILES = re.compile(r'diff --git ("?)a/(.*?)\1 ("?)b/(.*)\3')
_INDEX = re.compile(r"^index (\w+)\.\.(\w+)")
_OPPOSITES = {"new file mode ": "deleted file mode ", "deleted file mode ": "new file mode "}
# Two header lines that trade their values.
_PAIRS = {"--- ": "+++ ", "old mode ": "new mode ", "rename from ": "rename to "}


def gold_patch(mask: str, hidden: Collection[str]) -> bytes:
    """Undo the mask in all files but the `hidden` ones, which scoring puts back by itself."""
    parts = by_file(mended(mask.encode(errors="replace")))
    kept = (part.decode() for part in parts if paths_of(part).isdisjoint(hidden))
    return "".join(f"{line}\n" for block in kept for line in _reversed(block)).encode()


def _reversed(block: str) -> Iterator[str]:
    text, binary, data = block.partition("\nGIT binary patch\n")
    lines = text.removesuffix("\n").split("\n")[::-1] if text else []
    while lines:
        line = lines.pop()
        pair = next((each for each in _PAIRS.items() if line.startswith(each[0])), None)
        if hunk := _HUNK.match(line):
            yield f"@@ -{hunk[3]} +{hunk[1]} @@{hunk[5]}"
            yield from _reversed_hunk(lines, int(hunk[2] or 1), int(hunk[4] or 1))
        elif pair and lines and lines[-1].startswith(pair[1]):
            old, new = line.removeprefix(pair[0]), lines.pop().removeprefix(pair[1])
            if pair[0] == "--- ":
                old, new = re.sub('^("?)a/', r"\1b/", old), re.sub('^("?)b/', r"\1a/", new)
            yield from (pair[0] + new, pair[1] + old)
        elif files := _FILES.fullmatch(line):
            yield files.expand(r"diff --git \3a/\4\3 \1b/\2\1")
        elif start := next(filter(line.startswith, _OPPOSITES), None):
            yield _OPPOSITES[start] + line.removeprefix(start)
        else:
            yield _INDEX.sub(r"index \2..\1", line)
    if binary:  # It holds the way forward, then the way back.
        yield "GIT binary patch"
        for way in reversed(data.strip().split("\n\n")):
            yield f"{way}\n"


def _reversed_hunk(lines: list[str], old: int, new: int) -> Iterator[str]:
    """Take a hunk off the end of `lines`. Its counts say where it ends: `--- x` may be content."""
    added: list[str] = []
    while lines and (old > 0 or new > 0):
        line = lines.pop()
        old, new = old - (line[:1] != "+"), new - (line[:1] != "-")
        note = f"\n{lines.pop()}" if lines and lines[-1].startswith("\\") else ""
        if line.startswith("-"):
            added.append(f"+{line[1:]}{note}")
        elif line.startswith("+"):
            yield f"-{line[1:]}{note}"
        else:
            yield from added
            added.clear()
            yield line + note
    yield from added
