"""Tar archives, packed so that equal files give equal bytes."""

import io
import os
import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

# Any fixed time will do, but zip files, and so wheels, cannot hold one before 1980.
MODIFIED = 1_577_836_800

NEVER_PACKED = frozenset({"", ".", "..", ".git", "__pycache__"})
"""No path of an agent's files has one of these as a part."""


class Entry(NamedTuple):
    name: str
    content: bytes = b""
    mode: int = 0o755
    type: bytes = tarfile.REGTYPE
    link: str = ""
    modified: int | None = None
    """Its own time, in place of the archive's."""

    @classmethod
    def of(cls, path: Path, name: str) -> "Entry":
        """A file, folder or link. Of a file's mode, only whether it is executable is kept."""
        if path.is_symlink():
            return cls(name, type=tarfile.SYMTYPE, link=str(path.readlink()))
        if path.is_dir():
            return cls(name, type=tarfile.DIRTYPE)
        return cls.of_file(str(path), name)

    @classmethod
    def of_file(cls, path: str, name: str) -> "Entry":
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (Faster, for many files.)
            is_program = os.fstat(file.fileno()).st_mode & 0o100
            return cls(name, file.readall(), 0o755 if is_program else 0o644)


def target_of(name: str, link: str) -> str:
    """Where a relative path leads that stands in the file or link `name`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), link))


def points_outside(name: str, link: str) -> bool:
    """Whether a link with this name and text leads out of the folder that it is unpacked in."""
    return target_of(name, link).partition("/")[0] in ("", "..")


def pack(entries: Iterable[Entry], modified: float = MODIFIED) -> bytes:
    write(entries, packed := io.BytesIO(), modified)
    return packed.getvalue()


def write(entries: Iterable[Entry], file: IO[bytes], modified: float = MODIFIED) -> None:
    """As `pack`, for more than should be held in memory."""
    kind = tarfile.GNU_FORMAT if modified == MODIFIED else tarfile.PAX_FORMAT  # It keeps fractions.
    with tarfile.open(fileobj=file, mode="w", format=kind) as archive:
        for entry in entries:
            header = tarfile.TarInfo(entry.name)
            header.mtime = modified if entry.modified is None else entry.modified
            header.mode, header.size = entry.mode, len(entry.content)
            header.type, header.linkname = entry.type, entry.link
            archive.addfile(header, io.BytesIO(entry.content))


def exact_copy(path: Path, name: str) -> Iterator[Entry]:
    """A file, or a folder with all in it. Times are kept, since bytecode is checked by them."""
    status = path.lstat()
    yield Entry.of(path, name)._replace(mode=status.st_mode & 0o777, modified=int(status.st_mtime))
    if path.is_dir() and not path.is_symlink():
        for each in sorted(path.iterdir()):
            yield from exact_copy(each, f"{name}/{each.name}")


def unpack(packed: bytes) -> Iterator[Entry]:
    with tarfile.open(fileobj=io.BytesIO(packed or pack([]))) as archive:
        for header in archive:
            file = archive.extractfile(header) if header.isfile() else None
            content = file.read() if file else b""
            yield Entry(header.name, content, header.mode, header.type, header.linkname)


def extract(packed: bytes | IO[bytes], folder: Path) -> None:
    """Write its files, with their modes. Raises FilterError for a path outside `folder`."""

    def inside(header: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
        # tarfile's own filter takes others' right to write, on which a task may depend.
        ownerless: dict[str, Any] = dict.fromkeys(("uid", "gid", "uname", "gname"))
        return tarfile.tar_filter(header, folder).replace(mode=header.mode & 0o777, **ownerless)

    file = io.BytesIO(packed) if isinstance(packed, bytes) else packed
    with tarfile.open(fileobj=file) as archive:
        archive.extractall(folder, filter=inside)


def of(files: Mapping[str, str | bytes] | bytes) -> bytes:
    """An archive of these contents by path, unless it is an archive already."""
    if isinstance(files, bytes):
        return files
    return pack(
        Entry(name, content.encode() if isinstance(content, str) else content, 0o644)
        for name, content in files.items()
    )
