"""Whether the process that left a container or a lock behind is known to be dead."""

import functools
import os
import socket
import sys
from pathlib import Path

import psutil

from evoshard.files.stored import digest


@functools.cache
def process_table() -> str:
    """Equal for processes that see the same process ids."""
    if sys.platform != "linux":
        return digest(socket.gethostname(), psutil.boot_time())[:24]
    # Machines that are started from one snapshot share the last two.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return digest(socket.gethostname(), boot, str(Path("/proc/self/ns/pid").readlink()))[:24]


def has_died(table: str | None, pid: int) -> bool:
    """False also for a process of another `process_table`, which cannot be seen from here."""
    if table != process_table():
        return False
    try:
        os.kill(pid, 0)  # Unlike /proc, this cannot be made to hide other users' processes.
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except ProcessLookupError:
        return True
    except (PermissionError, psutil.Error):
        return False
