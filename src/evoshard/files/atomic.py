"""Writes that happen whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from evoshard.errors import Refused
from evoshard.files.urls import is_url, located


class FolderTaken(Refused):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} already exists, and is never overwritten. Choose another --out.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is complete and on disk."""
    draft = _draft_of(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    _sync(path.parent)


def write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def is_taken(path: Path) -> bool:
    """Whether a new folder at `path` would overwrite something. An empty folder is free."""
    return os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir()))


@contextlib.contextmanager
def new_folder(path: Path, remedy: str = "Choose another --out.") -> Iterator[Path]:
    """Yield a draft folder that becomes `path` in one step. Of two racers, one gets FolderTaken."""
    if is_taken(path):
        raise FolderTaken(path)
    target = located(path).resolve()
    if target == Path.cwd() or os.path.ismount(target):
        raise Refused(
            f"{path} is in use as the current folder or a mount. Name a folder inside it."
        )
    draft = _draft_of(target)
    try:
        draft.mkdir(parents=True)
        yield draft
        # rename(2) replaces nothing but an empty folder, which settles a race.
        draft.rename(target)
        _sync(target.parent)
    except OSError as error:
        if is_taken(path):
            raise FolderTaken(path) from None
        raise Refused(f"{path} cannot be written: {error.strerror}. {remedy}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def fill_cache(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Have `fill` write a draft that becomes `folder`, unless that is there. Returns `folder`.

    It is for content that the folder's name identifies: of two racers, either may win.
    """
    if not folder.is_dir():
        remedy = "Make room there, or set EVOSHARD_HOME to another folder."
        with contextlib.suppress(FolderTaken), new_folder(folder, remedy) as draft:
            fill(draft)
    return folder


def _draft_of(path: Path) -> Path:
    if is_url(path):
        raise Refused(f"{located(path)} is a URL, and this is written to a disk. Give a path.")
    return path.with_name(f".{path.name[:64]}.{secrets.token_hex(6)}.draft")


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
