"""One stored file. Every read and write of a run or a study goes through this class."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

from filelock import FileLock, Timeout

from evoshard.errors import Refused
from evoshard.files import atomic
from evoshard.files.stored import Stored

Model = TypeVar("Model", bound=Stored)


@dataclass(frozen=True, slots=True)
class File:
    """A file or a folder, which need not exist. Writes happen whole or not at all."""

    root: Path
    name: str
    """Its path from the root, as records hold it."""

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "File":
        return File(self.root, f"{self.name}/{name}")

    @property
    def path(self) -> Path:
        return self.root / self.name

    def exists(self) -> bool:
        return os.path.exists(self.path)  # noqa: PTH110 (Path.exists raises on a long name.)

    def size(self) -> int:
        return self.path.stat().st_size

    def modified(self) -> float:
        return self.path.stat().st_mtime

    def glob(self, pattern: str) -> Iterator["File"]:
        return (self / str(each.relative_to(self.path)) for each in self.path.glob(pattern))

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def read(self) -> bytes:
        return self.path.read_bytes()

    def load(self, model: type[Model]) -> Model:
        """Raises FileNotFoundError, Damaged, or Refused if its format is too new."""
        return model.load(self.path)

    def find(self, model: type[Model]) -> Model | None:
        """As `load`, but None if the file is missing or damaged."""
        return model.load_if_whole(self.path)

    def save(self, content: Stored, *, indent: int | None = None) -> None:
        content.save(self.path, indent=indent)

    def write(self, data: bytes) -> None:
        atomic.write(self.path, data)

    def replacing(self) -> AbstractContextManager[BinaryIO]:
        """As `write`, for content that is written a piece at a time."""
        return atomic.replacing(self.path)

    def append(self, data: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.write(data)

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.path.unlink(missing_ok=True)

    def lock(self, refusal: str | None = None) -> AbstractContextManager[object]:
        """Keep other processes out. The kernel lets go if this one dies.

        If another holds the lock, wait for it, or with `refusal` raise Refused.
        """
        try:
            # `is_locked` holds it for an instant.
            return FileLock(self.path, thread_local=False).acquire(timeout=1 if refusal else -1)
        except Timeout:
            raise Refused(f"{refusal} Wait for it, or stop it.") from None

    def is_locked(self) -> bool:
        try:
            with FileLock(self.path).acquire(blocking=False):
                return False
        except Timeout:
            return True
        except OSError:  # A folder that cannot be written is not being worked on from here.
            return False
