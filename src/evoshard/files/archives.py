"""Tar archives, packed so that equal files give equal bytes."""

import io
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

# Any fixed time will do, but zip files, and so wheels, cannot hold one before 1980.
MODIFIED = 1_577_836_800


class Entry(NamedTuple):
    name: str
    content: bytes = b""
    mode: int = 0o755
    type: bytes = tarfile.REGTYPE
    link: str = ""

    @classmethod
    def of(cls, path: Path, name: str) -> "Entry":
        """A file, folder or link. Of a file's mode, only whether it is executable is kept."""
        if path.is_symlink():
            return cls(name, type=tarfile.SYMTYPE, link=str(path.readlink()))
        if path.is_dir():
            return cls(name, type=tarfile.DIRTYPE)
        return cls(name, path.read_bytes(), 0o755 if path.stat().st_mode & 0o100 else 0o644)


def pack(entries: Iterable[Entry]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for entry in entries:
            header = tarfile.TarInfo(entry.name)
            header.mtime, header.mode, header.size = MODIFIED, entry.mode, len(entry.content)
            header.type, header.linkname = entry.type, entry.link
            archive.addfile(header, io.BytesIO(entry.content))
    return packed.getvalue()


def unpack(packed: bytes) -> Iterator[Entry]:
    with tarfile.open(fileobj=io.BytesIO(packed or pack([]))) as archive:
        for header in archive:
            file = archive.extractfile(header) if header.isfile() else None
            content = file.read() if file else b""
            yield Entry(header.name, content, header.mode, header.type, header.linkname)


def of(files: Mapping[str, str | bytes] | bytes) -> bytes:
    """An archive of these contents by path, unless it is an archive already."""
    if isinstance(files, bytes):
        return files
    return pack(
        Entry(name, content.encode() if isinstance(content, str) else content, 0o644)
        for name, content in files.items()
    )
