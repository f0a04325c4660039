"""Patches as the text that a predictions file holds."""

import base64
import hashlib
import re
import string
import zlib

from evoshard.files.diffs import by_file

_NEW_FILE = re.compile(
    rb"(diff --git [^\n]+\nnew file mode 100\d{3}\n)(?:index [^\n]+\n)?"
    rb"--- /dev/null\n\+\+\+ [^\n]+\n@@ -0,0 \+1(?:,\d+)? @@\n((?:\+[^\n]*\n)+)(\\ [^\n]*\n)?"
)
_INDEX = re.compile(rb"^index [0-9a-f]+\.\..*\n", re.M)
_LINE_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()


def is_utf8(patch: bytes) -> bool:
    try:
        patch.decode()
    except UnicodeDecodeError:
        return False
    return True


def portable(patch: bytes) -> bytes:
    """The same change in UTF-8 if that can be done, since the official harness takes no other.

    A new file becomes a binary diff. That would take the whole of an edited file, which we lack.
    """
    if is_utf8(patch):
        return patch
    converted = b"".join(part if is_utf8(part) else _as_binary(part) for part in by_file(patch))
    return converted if is_utf8(converted) else patch


def is_same(scored: bytes, predicted: bytes) -> bool:
    """Whether both make one change, whatever their line ends and the length of git's hashes."""
    plain = [
        _INDEX.sub(b"", each.replace(b"\r", b"")).strip()
        for each in (predicted, scored, portable(scored))
    ]
    return plain[0] in plain[1:]


def _as_binary(part: bytes) -> bytes:
    if not (match := _NEW_FILE.fullmatch(part)):
        return part
    header, added, unterminated = match.groups()
    content = added[1:].replace(b"\n+", b"\n")[: -1 if unterminated else None]
    blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
    packed, width = zlib.compress(content), len(_LINE_LENGTHS)
    chunks = (packed[start : start + width] for start in range(0, len(packed), width))
    return b"%bindex %b..%b\nGIT binary patch\nliteral %d\n%b\n" % (
        header,
        b"0" * 40,
        blob.hexdigest().encode(),
        len(content),
        b"".join(
            b"%c%b\n" % (_LINE_LENGTHS[len(each) - 1], base64.b85encode(each, pad=True))
            for each in chunks
        ),
    )
