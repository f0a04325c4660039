"""Which files a record may point to. A folder can come from anyone, so no path is trusted."""

import functools
import os
from pathlib import Path

from evoshard.errors import Refused
from evoshard.runs.folder import RunFolder
from evoshard.runs.manifest import Manifest
from evoshard.store.files import File


class Foreign(Refused):
    """The file is not the folder's to show."""


def own_file(folder: Path, stored: str) -> File | None:
    """The plain file at a record's path, or None if there is none.

    A merge leaves logs and trajectories in its parts. So those of a run of the same tasks count as
    its own. Anything else outside the folder raises Foreign.
    """
    try:
        # Unless it is strict, realpath gives up at a loop and leaves later links as they are.
        path = Path(os.path.realpath(folder / stored, strict=True))
        if not (path.is_relative_to(os.path.realpath(folder)) or _is_in_part(path, folder)):
            raise Foreign
        return File(path.parent, path.name) if path.is_file() else None
    except (OSError, ValueError):
        return None


def _is_in_part(path: Path, folder: Path) -> bool:
    part = RunFolder.holding(path)
    whole, other = _manifest(folder), part and _manifest(part.path)
    return bool(
        whole and other and whole.kind == "merge" and whole.source.digest == other.source.digest
    )


def _manifest(folder: Path) -> Manifest | None:
    try:
        path = RunFolder(folder).manifest_file.path.resolve()
        return _read(path, path.stat().st_mtime_ns) if path.is_file() else None
    except (OSError, Refused):
        return None


@functools.lru_cache(maxsize=128)
def _read(path: Path, version: int) -> Manifest:
    return Manifest.load(path)
