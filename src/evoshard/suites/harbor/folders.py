"""The folders of a task, as they are told apart and sent to a container."""

import codecs
import functools
import hashlib
import io
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from evoshard.errors import Fault, Refused
from evoshard.files.stored import digest
from evoshard.files.text import read_text
from evoshard.suites.tree import MODIFIED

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
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in self._paths():
                entry, content = tarfile.TarInfo(self._name(path)), b""
                entry.mtime, entry.mode = MODIFIED, 0o755
                if path.is_symlink():
                    entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
                elif path.is_dir():
                    entry.type = tarfile.DIRTYPE
                else:
                    is_script = self._is_script(path)
                    content = _script(path) if is_script else path.read_bytes()
                    entry.size = len(content)
                    entry.mode = 0o755 if is_script else path.stat().st_mode & 0o777 | 0o444
                archive.addfile(entry, io.BytesIO(content))
        return packed.getvalue()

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
    result = io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(packed)) as old,
        tarfile.open(fileobj=result, mode="w") as new,
    ):
        for entry in old:
            file = old.extractfile(entry) if entry.isfile() else None
            content = file.read() if file else b""
            content = content if b"\0" in content else change(content)
            entry.size = len(content)
            new.addfile(entry, io.BytesIO(content))
    return result.getvalue()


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
