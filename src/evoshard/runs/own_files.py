"""Which files a record may point to. A folder can come from anyone, so no path is trusted."""

import functools
import os
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.urls import is_url, located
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
        path = _real(located(stored) if is_url(stored) else located(folder) / stored)
        if not (path.is_relative_to(_real(folder)) or _is_in_part(path, folder)):
            raise Foreign
        return file if (file := File(path.parent, path.name)).is_file() else None
    except (OSError, ValueError):
        return None


def _real(path: Path) -> Path:
    # Unless it is strict, realpath gives up at a loop and leaves later links as they are.
    return located(path).resolve() if is_url(path) else Path(os.path.realpath(path, strict=True))


def _is_in_part(path: Path, folder: Path) -> bool:
    whole, part = _manifest(folder), RunFolder.holding(path)
    other = _manifest(part.path) if part and whole and whole.kind == "merge" else None
    return bool(whole and other and whole.source.digest == other.source.digest)


def _manifest(folder: Path) -> Manifest | None:
    try:
        file = RunFolder(_real(folder)).manifest_file
        return _read(file, file.modified()) if file.is_file() else None
    except (OSError, Refused):
        return None


@functools.lru_cache(maxsize=128)
def _read(file: File, version: float) -> Manifest:
    return file.load(Manifest)
