"""Text files as people save them."""

import codecs
import os
from pathlib import Path

from evoshard.errors import Refused

MAX_FILE_BYTES = 2**30

StrPath = str | os.PathLike[str]

# UTF-32's little-endian mark begins with UTF-16's, so it has to come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a whole file, or refuse with the cause."""
    try:
        if path.stat().st_size > limit:
            raise Refused(f"{path} is larger than the limit of {limit >> 20} MiB. Split it up.")
        return path.read_bytes()
    except FileNotFoundError:
        raise Refused(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise Refused(f"{path} is a folder. Give the path of a file.") from None
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Lines end in "\\n"."""
    data = read_bytes(path, limit)
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refused(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    if data[0:4:2] == b"\0\0":
        return "utf-16-be"
    return "utf-8-sig"


def anchored(folder: Path, path: str | Path) -> Path:
    """A user's path, which starts at `folder` unless it is absolute or begins with `~`."""
    return folder / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user.)
