"""The folders of a task, as they are told apart and sent to a container."""

import codecs
import functools
import hashlib
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from evoshard.errors import Fault, Refused
from evoshard.files.archives import Entry, pack, points_outside, unpack
from evoshard.files.stored import digest
from evoshard.files.text import read_text

_IGNORE = ".harborignore"
# These come and go as people look at a task, and must not make it another.
_LITTER = {"__pycache__", ".DS_Store"}
_SHELL = (".sh", ".bash")
# What stands before a script's name where it is run.
_RUNS = (
    r"""(^|[;&|(!]|(?<!\S)(\S*/)?(if|then|do|exec|source|\.|bash|sh)( +-\w+)* ) *("?\$\(.*\))?\S*"""
)

_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


class Folder:
    """Unlike a Tree it keeps git history and empty folders, which may be what a task is about."""

    def __init__(self, root: Path, *, ignoring: bool) -> None:
        """With `ignoring`, its `.harborignore` files hold. A folder that is missing is empty."""
        self.root, self._ignoring = root, ignoring

    def former(self) -> "Folder":
        """As format 1 read it: links as they are, and no script mended but the main one."""
        return _FormerFolder(self.root, ignoring=self._ignoring)

    @functools.cached_property
    def digest(self) -> str:
        try:
            return self._read_digest()
        except OSError as error:
            raise Refused(f"{self.root} cannot be read ({error}). Check its files.") from None

    @functools.cached_property
    def names(self) -> set[str]:
        return {self._name(path) for path in self._paths()}

    @property
    def size(self) -> int:
        return sum(self._source(path).lstat().st_size for path in self._paths())

    @functools.cached_property
    def is_converted(self) -> bool:
        """Whether its main script has CRLF, as all text has in a checkout made on Windows."""
        return self._ignoring and any(map(_is_crlf, self._scripts))

    def left_crlf(self, is_converted: bool) -> list[str]:
        """The shell scripts, or in a converted task all text files, that are sent with CRLF."""
        return [
            self._name(path)
            for path in self._paths()
            if (is_converted or path.suffix in _SHELL) and path.name != "Dockerfile"
            if not self._is_script(path) and path not in self._helpers and _is_crlf(path)
        ]

    def check(self) -> None:
        if self._read_digest() != self.digest:
            raise Fault(f"{self.root} changed during the run. Undo the change, then retry.")

    def archive(self) -> bytes:
        """A tar archive of the files as they were when the digest was taken."""
        return pack(self.entries())

    def entries(self) -> Iterator[Entry]:
        self.check()
        return map(self._entry, self._paths())

    def _entry(self, path: Path) -> Entry:
        source = self._source(path)
        entry = Entry.of(source, self._name(path))
        if source.is_symlink() or source.is_dir():
            return entry
        if self._is_script(path) or path in self._helpers:
            return Entry(entry.name, _script(path))
        return entry._replace(mode=path.stat().st_mode & 0o777 | 0o444)

    def _source(self, path: Path) -> Path:
        """The path, or the target of a link that would point to nothing in the container."""
        if not path.is_symlink() or not (self._ignoring or not (self.root / "Dockerfile").exists()):
            return path
        link, task = path.readlink(), self.root.parent
        if not points_outside(self._name(path), str(link)) or not path.exists():
            return path
        target = path.resolve()
        if link.is_absolute() and not target.is_relative_to(task.parent):
            return path  # It means a path in the container.
        if not target.is_relative_to(task):
            raise Refused(f"{path} is a link that leaves its task. Put a copy in its place.")
        if any(folder.resolve().is_relative_to(target) for folder in path.parents):
            raise Refused(f"{path} is a link to a folder that holds it. Remove it.")
        return target

    def _read_digest(self) -> str:
        return digest(
            [
                (self._name(path), self._content_key(path))
                for path in self._paths()
                if _LITTER.isdisjoint(path.relative_to(self.root).parts)
            ]
        )

    def _content_key(self, path: Path) -> object:
        if self._source(path).is_symlink():
            return str(path.readlink())
        if path.is_dir():
            return None
        if self._is_script(path):
            return _script(path)
        with io.BytesIO(_script(path)) if path in self._helpers else path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        return content, bool(path.stat().st_mode & 0o100)

    def _is_script(self, path: Path) -> bool:
        return self._ignoring and path.resolve() in self._scripts

    @functools.cached_property
    def _scripts(self) -> set[Path]:
        return {(self.root / name).resolve() for name in ("test.sh", "solve.sh")}

    @functools.cached_property
    def _helpers(self) -> set[Path]:
        """The other scripts that have CRLF. One that nothing runs may be a test's data."""
        if not self._ignoring:
            return set()
        scripts = [p for p in self._paths() if p.suffix in _SHELL or _start(p).startswith(b"#!")]
        crlf = set(filter(_is_crlf, scripts))
        if self.is_converted or not crlf:
            return crlf
        text = "\n".join(_script(p).decode(errors="replace") for p in scripts if p.is_file())
        return {path for path in crlf if re.search(_RUNS + re.escape(path.name), text, re.M)}

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _paths(self, folder: Path | None = None, rules: _Rules = ()) -> Iterator[Path]:
        folder = folder or self.root
        if not folder.is_dir():
            return
        if self._ignoring and (folder / _IGNORE).is_file():
            lines = read_text(folder / _IGNORE).splitlines()
            rules = (*rules, (folder, GitIgnoreSpec.from_lines(lines)))
        for path in sorted(folder.iterdir()):
            if self._ignoring and (path.name == _IGNORE or _is_ignored(path, rules)):
                continue
            if self._source(path).is_symlink() or path.is_file():
                yield path
            elif path.is_dir():
                yield path
                yield from self._paths(path, rules)


class _FormerFolder(Folder):
    @functools.cached_property
    def _helpers(self) -> set[Path]:
        return set()

    def _source(self, path: Path) -> Path:
        return path


def rewritten(packed: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """An archive with the change made in each of its text files."""
    return pack(
        entry if b"\0" in entry.content else entry._replace(content=change(entry.content))
        for entry in unpack(packed)
    )


def _is_ignored(path: Path, rules: _Rules) -> bool:
    """The nearest file with a rule for it decides."""
    for folder, spec in reversed(rules):
        name = path.relative_to(folder).as_posix() + "/" * path.is_dir()
        if (ignored := spec.check_file(name).include) is not None:
            return ignored
    return False


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8)


def _is_crlf(path: Path) -> bool:
    start = _start(path)
    return b"\0" not in start and start.partition(b"\n")[0].endswith(b"\r")


def _script(path: Path) -> bytes:
    """As Windows saves it, a script would not even start."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    is_crlf = content.partition(b"\n")[0].endswith(b"\r")
    return content.replace(b"\r\n", b"\n") if is_crlf else content
