"""Archives in a run's or a study's folder, from which other machines get its inputs."""

import contextlib
import gzip
import hashlib
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from pydantic import Field

from evoshard.errors import Refused
from evoshard.files import archives, atomic
from evoshard.files.stored import Damaged, Stored, home
from evoshard.store.files import File


class _Pointer(Stored):
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    """Of the tar archive, before it was compressed."""


class Bundles:
    """Each is stored once, under the hash of its content, and is found by a key."""

    def __init__(self, root: Path) -> None:
        self._folder = File(root, "bundles")

    def has(self, key: str) -> bool:
        pointer = self._pointer(key).find(_Pointer)
        return pointer is not None and self._archive(pointer.sha256).exists()

    def keys(self, prefix: str) -> list[str]:
        found = self._folder.glob(f"{prefix}*.json")
        return sorted(each.name.rpartition("/")[2].removesuffix(".json") for each in found)

    def put(self, key: str, entries: Iterable[archives.Entry]) -> None:
        """The entries are not read if there is a bundle with this key."""
        if self.has(key):
            return
        with _scratch_file() as tar:
            archives.write(entries, tar)
            sha256 = _sha256(tar)
            with (
                self._archive(sha256).replacing() as stored,
                gzip.GzipFile("", "wb", 1, stored, mtime=0) as packing,
            ):
                shutil.copyfileobj(tar, packing)
        self._pointer(key).save(_Pointer(sha256=sha256))

    def fetch(self, key: str) -> Path | None:
        """The folder on this machine that holds its files. None if there is no such bundle."""
        if not (pointer := self._pointer(key).find(_Pointer)):
            return None

        def fill(draft: Path) -> None:
            with _scratch_file() as tar:
                self._download(pointer.sha256, tar)
                try:
                    archives.extract(tar, draft)
                except tarfile.FilterError as error:
                    raise Damaged(f"The archive of {key} is not one of ours: {error}") from None

        return atomic.fill_cache(cache() / pointer.sha256[:24], fill)

    def _download(self, sha256: str, tar: IO[bytes]) -> None:
        file = self._archive(sha256)
        with contextlib.suppress(FileNotFoundError, EOFError, gzip.BadGzipFile, zlib.error):
            with file.open() as stored, gzip.GzipFile(fileobj=stored) as unpacking:
                shutil.copyfileobj(unpacking, tar)
            if _sha256(tar) == sha256:
                return
        raise Damaged(
            f"{file} is missing, or is not what was uploaded. Delete it, and repeat the first "
            "command on the machine that has the original files."
        )

    def _pointer(self, key: str) -> File:
        return self._folder / f"{key}.json"

    def _archive(self, sha256: str) -> File:
        return self._folder / f"{sha256}.tar.gz"


def cache() -> Path:
    """Where this machine keeps the inputs that it has fetched, each under its hash."""
    return home().resolve() / "inputs"


def _scratch_file() -> IO[bytes]:
    """Not in the system's temporary folder, which may be held in memory."""
    try:
        cache().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache())
    except OSError as error:
        raise Refused(
            f"The run's inputs cannot be kept in {cache()} ({error.strerror}). "
            "Make room there, or set EVOSHARD_HOME to another folder."
        ) from None


def _sha256(file: Any) -> str:
    file.seek(0)
    found = hashlib.file_digest(file, "sha256")
    file.seek(0)
    return found.hexdigest()
