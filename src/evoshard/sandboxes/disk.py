"""Telling that a disk is full, so that what failed for it is never taken for a result."""

import errno
import os
from pathlib import Path

from evoshard.errors import Fault

# A disk counts as full a little early: a write that fails often takes its own file away again.
_LEAST_BYTES = 64 << 20
_LEAST_SHARE = 50
_LEAST_FILES = 16

ENGINE_DISK = "The Docker engine's disk"

HAS_ROOM = f"""\
has_room() {{
    set -- $(stat -fc '%a %b %S %d %c' / 2>/dev/null)
    (( $# != 5 )) && return
    (( ($1 * $3 >= {_LEAST_BYTES} || $1 * {_LEAST_SHARE} >= $2) && ($4 >= {_LEAST_FILES} || !$5) ))
}}
"""
"""`check_room` as a bash function, for the disk under a container."""


class DiskFull(Fault):
    """Its text names the disk, as the subject of a sentence."""


def check_room(folder: Path) -> None:
    """Raise DiskFull if the disk of `folder`, which need not exist yet, is all but full."""
    try:
        disk = os.statvfs(folder)
    except FileNotFoundError:
        return check_room(folder.parent) if folder != folder.parent else None
    few_bytes = disk.f_bavail * disk.f_frsize < _LEAST_BYTES
    small_share = disk.f_bavail * _LEAST_SHARE < disk.f_blocks
    if (few_bytes and small_share) or (disk.f_files and disk.f_favail < _LEAST_FILES):
        raise DiskFull(f"The disk of {folder}")
    return None


def check_engine_error(text: str) -> None:
    """Raise DiskFull if that is the cause. Docker gives no code, only the kernel's words."""
    if "no space left on device" in text.lower():
        raise DiskFull(ENGINE_DISK)


def full_disk(error: BaseException | None, *suspects: Path) -> str | None:
    """The disk whose being full caused the error, if that is its cause.

    A failed write names no file, so the disk is looked for among those of `suspects`.
    """
    while error:
        if isinstance(error, DiskFull):
            return str(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            try:
                for folder in suspects:
                    check_room(folder)
            except DiskFull as found:
                return str(found)
            return f"The disk of {error.filename or ' or '.join(map(str, suspects))}"
        error = error.__cause__
    return None
