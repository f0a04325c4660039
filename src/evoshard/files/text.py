"""Users' files as text, however they were saved, and the limits of docs/reference/files.md."""

import codecs
import json
import os
import re
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.urls import is_url, located

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 1 << 30
MAX_SETTINGS_BYTES = 16 << 20
MAX_PATCH_BYTES = 64 << 20
MAX_DEPTH = 100
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep. Flatten it."

PARQUET_MARK = b"PAR1"
_CHUNK = 1 << 20
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")

# What is often given in place of the file that was meant.
_OTHER_KINDS = {
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY&SY"): "is compressed. Unpack it.",
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): (
        "is a zip archive or an office document. Unpack it, or save it as plain text."
    ),
    (b"{\\rtf", b"%PDF-"): "is a formatted document. Save it as plain text.",
    (PARQUET_MARK + b"\x15",): "is a Parquet table, where a text file is expected. Check the path.",
    (b"version https://git-lfs",): "is a Git LFS pointer, not the file. Run `git lfs pull`.",
}


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a whole file or pipe, or refuse with the cause."""
    if is_url(path):
        raise Refused(f"{located(path)} is a URL, and this takes a file. Download it first.")
    try:
        with path.open("rb") as file:
            length = os.fstat(file.fileno()).st_size
            chunks = [file.read(length)] if length <= limit else []
            # A pipe has no size, and may have no end.
            while length <= limit and (chunk := file.read(_CHUNK)):
                chunks.append(chunk)
                length += len(chunk)
    except FileNotFoundError:
        raise Refused(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise Refused(f"{path} is a folder. Give the path of a file.") from None
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if length > limit:
        raise Refused(
            f"{path} is larger than the limit of {size(limit)}. Check the path, or split the file."
        )
    return b"".join(chunks)


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Lines end in "\\n"."""
    return text_of(read_bytes(path, limit), path)


def text_of(data: bytes, path: Path) -> str:
    """As `read_text`, for what has been read already."""
    return _decoded(data, path).replace("\r\n", "\n").replace("\r", "\n")


def read_patch(path: Path) -> bytes:
    """The bytes as they are, but for a byte order mark and the UTF-16 that PowerShell writes."""
    data = read_bytes(path, MAX_PATCH_BYTES)
    if json.detect_encoding(data).startswith("utf-8"):
        return data.removeprefix(codecs.BOM_UTF8)
    return _decoded(data, path).encode()


def _decoded(data: bytes, path: Path) -> str:
    for marks, cause in _OTHER_KINDS.items():
        if data.startswith(marks):
            raise Refused(f"{path} {cause}")
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        name = encoding.upper().removesuffix("-SIG")
        raise Refused(f"{path}, line {line}: this is not {name} text. Save it as UTF-8.") from None


def bytes_in(text: object) -> int | None:
    """The number of bytes in a size as Docker spells it, such as 512m or 4g. None if it is none."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(text).strip().lower())
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else None


def size(count: int) -> str:
    """A number of bytes, in GiB or MiB."""
    return f"{count >> 30} GiB" if count >= 1 << 30 else f"{count / (1 << 20):g} MiB"


def uncoloured(output: str) -> str:
    """A program's output with no colour codes, and with plain line ends."""
    return _COLOUR_CODE.sub("", output).replace("\r\n", "\n")


def last_lines(output: str, lines: int = 35, characters: int = 4000) -> str:
    """The end of a failed command's output. pip follows an error with a dozen lines of its own."""
    return "\n".join(uncoloured(output[-characters:]).strip().splitlines()[-lines:])


def unfenced(text: str) -> str:
    """Remove a Markdown code fence around the whole text. Lines keep their numbers."""
    if not (opening := re.match(r"(\s*)```\w*[ \t]*(?=\n)", text)):
        return text
    return opening[1] + text[opening.end() :].rstrip().removesuffix("```")


def plain_name(key: str) -> str:
    """A key or a heading as our code spells it: `Instance ID` is `instance_id`."""
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def anchored(folder: Path, path: str | Path) -> Path:
    """A user's path, which starts at `folder` unless it is absolute, a URL or begins with `~`."""
    if is_url(path):
        return located(path)
    return folder / os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user.)


def anchored_text(folder: Path, path: str) -> str:
    """As `anchored`, for a setting that also takes names: `./demo` must not become `demo`."""
    text = str(anchored(folder, path))
    return f"./{text}" if path.startswith("./") and "/" not in text else text
