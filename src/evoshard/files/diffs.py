"""What a patch does to each file. Lenient, since `patch` applies diffs that parsers refuse."""

import posixpath
import re
from dataclasses import dataclass, field

_GIT_HEADER = re.compile(r'diff --git ("[^"]*"|\S.*?) ("[^"]*"|b/.*|\S+)$')
_LONGEST_LINE = 2000


@dataclass
class FileChange:
    path: str = ""
    old_path: str = ""
    is_new: bool = False
    lines: list[str] = field(default_factory=list)
    """Those of its hunks, each with its sign, and the `@@` lines between."""
    is_deleted: bool = False

    @property
    def added(self) -> list[str]:
        return [line[1:] for line in self.lines if line.startswith("+")]

    @property
    def removed(self) -> list[str]:
        return [line[1:] for line in self.lines if line.startswith("-")]

    @property
    def paths(self) -> tuple[str, str]:
        return self.old_path, self.path


def mended(patch: bytes) -> bytes:
    """Add a lost last newline, without which git calls a patch corrupt. Blank becomes empty."""
    if not patch.strip():
        return b""
    return patch if patch.endswith(b"\n") else patch + b"\n"


def file_changes(patch: bytes) -> list[FileChange]:
    changes: list[FileChange] = []
    lines = [line.rstrip("\r") for line in patch.decode(errors="replace").split("\n")]
    in_header = False
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        line = line[:_LONGEST_LINE]
        if header := _GIT_HEADER.match(line):
            changes.append(FileChange(_path(header[2]), _path(header[1])))
            in_header = True
        elif line.startswith("--- ") and following.startswith("+++ "):
            if not in_header:
                changes.append(FileChange())
            old, new, in_header = _path(line[4:]), _path(following[4:]), True
            changes[-1].path, changes[-1].old_path = new or old, old
            changes[-1].is_new |= not old
            changes[-1].is_deleted |= not new
        elif not changes:
            continue
        elif line.startswith("@@"):
            changes[-1].is_new |= in_header and line.startswith("@@ -0,0 ")
            changes[-1].lines.append(line)
            in_header = False
        elif in_header:
            changes[-1].is_new |= line.startswith(("new file", "rename to", "copy to"))
            changes[-1].is_deleted |= line.startswith("deleted file")
        else:
            changes[-1].lines.append(line)
    return changes


def paths_of(patch: bytes) -> set[str]:
    """The files that a patch adds, edits or removes."""
    return {path for change in file_changes(patch) for path in change.paths if path}


def by_file(patch: bytes) -> list[bytes]:
    """A patch of git's, cut before each file's header."""
    return [part for part in re.split(rb"(?m)^(?=diff --git )", patch) if part]


def _path(text: str) -> str:
    """Without its first folder, as `-p1` reads it. Empty for /dev/null."""
    text = text.split("\t")[0].strip()
    if text.startswith('"'):
        octets = re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), text.encode())
        text = octets.decode(errors="replace").strip('"')
    return "" if text == "/dev/null" else posixpath.normpath(text.partition("/")[2] or text)
