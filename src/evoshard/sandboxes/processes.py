"""Finding and killing the processes of local commands, by a mark in their environment."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterable, Set

import psutil

from evoshard.sandboxes.base import COMMAND_MARK

Process = tuple[int, float]
"""A process id, and a number that tells it from an earlier process with the same id."""


def running() -> set[Process]:
    if sys.platform == "linux":
        with os.scandir("/proc") as entries:
            return {(int(each.name), each.inode()) for each in entries if each.name.isdigit()}
    return {(each.pid, each.info["create_time"]) for each in psutil.process_iter(["create_time"])}


def kill(mark: str, groups: Iterable[int] = (), strangers: Set[Process] = frozenset()) -> None:
    """Kill the process groups, and that of each process whose mark begins with `mark`.

    `strangers` are known to have no such mark, which saves reading their environments.
    """
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    # A process may fork between the look and the kill, so look again after any find.
    for _ in range(10):
        marked = [pid for pid, _ in running() - strangers if _is_marked(pid, mark)]
        if not marked:
            return
        for pid in marked:
            # Each command starts a session, so its groups hold nothing of anyone else's.
            with contextlib.suppress(OSError):
                if os.getsid(pid) != os.getsid(0):
                    os.killpg(os.getpgid(pid), signal.SIGKILL)


def _is_marked(pid: int, mark: str) -> bool:
    try:
        if sys.platform == "linux":
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:  # noqa: PTH123
                return f"\0{COMMAND_MARK}={mark}".encode() in b"\0" + environment.read()
        return psutil.Process(pid).environ().get(COMMAND_MARK, "").startswith(mark)
    except (OSError, psutil.Error):
        return False
