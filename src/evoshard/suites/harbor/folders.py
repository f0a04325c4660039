"""The folders of a task, as they are told apart and sent to a container."""

import codecs
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from evoshard.errors import Fault, Refused
from evoshard.files.archives import Entry, pack, unpack
from evoshard.files.stored import digest
from evoshard.files.text import read_text

MAX_UPLOAD_BYTES = 2**30
_IGNORE = ".harborignore"
# These come and go as people look at a task, and must not make it another.
_LITTER = {"__pycache__", ".DS_Store"}

_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


class Folder:
    """Unlike a Tree it keeps git history and empty folders, which may be what a task is about."""

    def __init__(self, root: Path, *, ignoring: bool) -> None:
        """With `ignoring`, its `.harborignore` files hold. A folder that is missing is empty."""
        self.root, self._ignoring = root, ignoring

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
        return sum(path.lstat().st_size for path in self._paths())

    def check(self) -> None:
        if self._read_digest() != self.digest:
            raise Fault(f"{self.root} changed during the run. Undo the change, then retry.")

    def archive(self) -> bytes:
        """A tar archive of the files as they were when the digest was taken."""
        self.check()
        return pack(map(self._entry, self._paths()))

    def _entry(self, path: Path) -> Entry:
        entry = Entry.of(path, self._name(path))
        if path.is_symlink() or path.is_dir():
            return entry
        if self._is_script(path):
            return Entry(entry.name, _script(path))
        return entry._replace(mode=path.stat().st_mode & 0o777 | 0o444)

    def _read_digest(self) -> str:
        return digest(
            [
                (self._name(path), self._content_key(path))
                for path in self._paths()
                if _LITTER.isdisjoint(path.relative_to(self.root).parts)
            ]
        )

    def _content_key(self, path: Path) -> object:
        if path.is_symlink():
            return str(path.readlink())
        if path.is_dir():
            return None
        if self._is_script(path):
            return _script(path)
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        return content, bool(path.stat().st_mode & 0o100)

    def _is_script(self, path: Path) -> bool:
        return self._ignoring and path.resolve() in self._scripts

    @functools.cached_property
    def _scripts(self) -> set[Path]:
        return {(self.root / name).resolve() for name in ("test.sh", "solve.sh")}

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
            if path.is_symlink() or path.is_file():
                yield path
            elif path.is_dir():
                yield path
                yield from self._paths(path, rules)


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


def _script(path: Path) -> bytes:
    """As Windows saves it, a script would not even start."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    is_crlf = content.partition(b"\n")[0].endswith(b"\r")
    return content.replace(b"\r\n", b"\n") if is_crlf else content
