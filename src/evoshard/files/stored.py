"""What evoshard stores: its format version, its content keys and the home of its caches."""

import hashlib
import json
import os
from pathlib import Path
from typing import Self

import platformdirs
from pydantic import BaseModel, ConfigDict, ValidationError

from evoshard.errors import Refused
from evoshard.files import atomic

FORMAT_VERSION = 2


class Damaged(Refused):
    """A file that we stored cannot be read back."""


class _Stamp(BaseModel):
    format_version: int = FORMAT_VERSION


class Stored(_Stamp):
    """A model that is kept as one JSON file, stamped with the format version."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def save(self, path: Path, *, indent: int | None = None) -> None:
        stamped = self.model_copy(update={"format_version": FORMAT_VERSION})
        atomic.write(path, stamped.model_dump_json(indent=indent).encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file back. Raises FileNotFoundError, Damaged, or Refused if it is too new."""
        data = path.read_bytes()
        try:
            loaded = cls.model_validate_json(data)
        except ValidationError as error:
            try:
                check_version(_Stamp.model_validate_json(data).format_version, path)
            except ValidationError:
                raise Damaged(f"{path} is damaged: it is not whole JSON.") from None
            first = error.errors()[0]
            field = ".".join(str(part) for part in first["loc"])
            raise Damaged(f"{path} is damaged ({field}: {first['msg']}).") from None
        check_version(loaded.format_version, path)
        return loaded

    @classmethod
    def load_if_whole(cls, path: Path) -> Self | None:
        try:
            return cls.load(path)
        except (FileNotFoundError, Damaged):
            return None


def check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise Refused(
            f"{path} has format version {version}, and this evoshard reads up to "
            f"{FORMAT_VERSION}. Upgrade evoshard."
        )


def digest(*parts: object) -> str:
    """The SHA-256 of JSON values and bytes, whatever the order of their keys."""
    return hashlib.sha256(
        json.dumps(parts, sort_keys=True, default=_bytes_key).encode()
    ).hexdigest()


def _bytes_key(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def home() -> Path:
    """The folder of the caches that all runs share."""
    chosen = os.environ.get("EVOSHARD_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("evoshard")
