"""Runs code that may never end, and records which lines it ran."""

from __future__ import annotations

import resource
import signal
import sys
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

SPARE_MEMORY = 256 * 2**20
STUCK_CPU_SECONDS = 2


class Runaway(KeyboardInterrupt):
    """Of all exceptions, unittest lets only this kind through, even from a subtest."""


class Guard:
    """Within `with`, raises `Runaway` once more than `limit` lines of the given files have run.

    Given `types`, it adds to them what the variables of each function hold when it returns.
    """

    def __init__(
        self, paths: Container[str], limit: int, types: dict[tuple[str, str], set[str]] | None
    ) -> None:
        self.steps = 0
        self.ran: dict[tuple[str, int], int] = {}
        """The last step at which each line ran."""
        self._paths = paths
        self._limit = limit
        self._types = types

    def __enter__(self) -> None:
        # Counting lines cannot interrupt one endless operation, such as a power of a huge number.
        signal.signal(signal.SIGVTALRM, _stop)
        signal.setitimer(signal.ITIMER_VIRTUAL, STUCK_CPU_SECONDS, 0.01)
        sys.settrace(self._on_call)

    def __exit__(self, *_: object) -> None:
        sys.settrace(None)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if code.co_filename not in self._paths:
            return None
        # A call depends on the defaults in the function's first line.
        self.ran[code.co_filename, code.co_firstlineno] = self.steps
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self.steps += 1
            self.ran[frame.f_code.co_filename, frame.f_lineno] = self.steps
            if self.steps > self._limit:
                raise Runaway
        elif event == "return" and self._types is not None:
            for name, value in frame.f_locals.items():
                if value is not None:
                    key = frame.f_code.co_filename, name
                    self._types.setdefault(key, set()).add(type(value).__name__)
        return self._on_line


def limit_memory() -> None:
    """Turn a huge allocation into `MemoryError`, on systems that report and limit memory use."""
    with suppress(OSError, ValueError):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_MEMORY, hard))


def _stop(*_: object) -> NoReturn:
    raise Runaway
