"""What happens after a fault: it is retried, waited out, or stops the run.

| Fault                          | What happens                                              |
|--------------------------------|-----------------------------------------------------------|
| TransientFault                 | The step is retried with backoff, then recorded as `error`|
| The engine does not answer     | All workers wait for it; no retry is used up              |
| A bucket does not answer       | Each request waits for it (`store/bucket.py`)             |
| A disk is full                 | The run halts; a rollout that was paid for waits for room |
| Refused                        | No new rollout starts                                     |
| Any other Fault, or a bug      | The trial is recorded as `error`                          |
"""

import contextlib
import errno
import itertools
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from evoshard.errors import DiskFull, EvoshardError, Fault, Stopped, TransientFault, WorkRemains
from evoshard.files.stored import home
from evoshard.files.urls import is_url
from evoshard.progress import listener, logger

PATIENCE_SECONDS = 1800.0
"""How long a run waits for its engine, or for room on a disk."""
POLL_SECONDS = 0.5
# Work that meets an outage time after time may be its cause, and must not go round for ever.
_MOST_OUTAGES = 10
# A disk counts as full a little early: a write that fails often takes its own file away again.
LEAST_BYTES, LEAST_SHARE, LEAST_FILES = 64 << 20, 50, 16

Result = TypeVar("Result")


class StopToken(threading.Event):
    """Stops a run, and carries the reason. There are three ways, from gentle to abrupt.

    After `drain` no new rollout starts, and those in hand are finished and scored. After `halt` no
    further step starts. `set` cancels the steps in hand too.
    """

    reason: EvoshardError | None = None
    halted = False

    def drain(self, reason: EvoshardError) -> None:
        self.reason = self.reason or reason

    def halt(self, message: str) -> EvoshardError:
        """Returns the error to raise. The first halt's message stands."""
        if not (self.halted and self.reason):
            self.reason, self.halted = WorkRemains(message), True
        return self.reason

    def check(self) -> None:
        """Raise unless a step may start."""
        if self.is_set():
            raise Stopped
        if self.halted and self.reason:
            raise self.reason

    def sleep(self, seconds: float) -> None:
        """Raises Stopped as soon as the run is cancelled."""
        if self.wait(seconds):
            raise Stopped

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        """Inside, this token ends each `sleep`, also in code that was given no token."""
        before = _in_charge.set(self)
        try:
            yield
        finally:
            _in_charge.reset(before)


_in_charge: ContextVar[StopToken | None] = ContextVar("stop", default=None)


def sleep(seconds: float) -> None:
    """Raises Stopped as soon as the run that the caller works for is cancelled."""
    (_in_charge.get() or StopToken()).sleep(seconds)


def retry(
    step: Callable[[], Result],
    pause: Callable[[Exception, int], float | None],
    sleep: Callable[[float], None] = time.sleep,
) -> Result:
    """Call `step` until it returns. This is the only retry loop in evoshard.

    `pause` is given each error and the number of failures so far. It returns the seconds to wait
    before the next try, or None to have the error raised.
    """
    for failures in itertools.count(1):
        try:
            return step()
        except Exception as error:
            if (seconds := pause(error, failures)) is None:
                raise
            logger.debug("Trying again in %.1f s after: %s", seconds, error)
        sleep(seconds)
    raise AssertionError


class RetryPolicy:
    """Applies the table above. The workers of a run share one, and with it one stop token."""

    def __init__(self, retries: int = 0, delay: float = 0) -> None:
        self.delays = tuple(delay * 2**n for n in range(retries))
        """The seconds before each retry."""
        self.stop = StopToken()
        self.engine_answers: Callable[[], bool] = lambda: True
        self._paused = threading.Lock()
        """Held by the one thread that waits out an outage. The others queue up behind it."""
        self._engine_returns = 0
        self._room_deadline: float | None = None

    @staticmethod
    def is_transient(error: object) -> bool:
        return isinstance(error, TransientFault)

    def with_backoff(self, step: Callable[[], Result]) -> Result:
        """Take a step, and again after each transient fault until the retries are used up."""

        def pause(error: Exception, failures: int) -> float | None:
            may_retry = self.is_transient(error) and failures <= len(self.delays)
            return self.delays[failures - 1] if may_retry else None

        return retry(step, pause, self.stop.sleep)

    def through_outages(self, step: Callable[[], Result], subject: str, folder: Path) -> Result:
        """Take a step that writes to `folder`, and again if an outage of the engine broke it.

        Halts the run if a disk is full, or if the engine stays away.
        """
        returns = 0

        def once() -> Result:
            nonlocal returns
            with self._paused:
                returns = self._engine_returns
            self.stop.check()
            return step()

        def pause(error: Exception, failures: int) -> float | None:
            if not isinstance(error, Fault | OSError):
                return None
            if disk := full_disk(error, folder, home(), Path(tempfile.gettempdir())):
                raise self.stop.halt(
                    f"{disk} is full, so the run stopped at {subject}. "
                    "Finished work is kept. Make room, then resume."
                ) from error
            self.wait_for_engine()
            return 0 if returns != self._engine_returns and failures <= _MOST_OUTAGES else None

        return retry(once, pause, self.stop.sleep)

    def persist(self, step: Callable[[], Result], subject: str, folder: Path) -> Result:
        """Both of the above, for a step that is no Prefect task with retries of its own."""
        return self.with_backoff(lambda: self.through_outages(step, subject, folder))

    def wait_for_engine(self) -> None:
        """Return once the engine answers, with all workers paused meanwhile."""
        with self._paused:
            self.stop.check()
            if self.engine_answers():
                return
            listener().notice(
                "The Docker engine does not answer. The run is paused, and goes on if the engine "
                f"is back within {patience()}."
            )
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not self.engine_answers():
                if time.monotonic() > deadline:
                    raise self.stop.halt(
                        f"The Docker engine did not answer for {patience()}, so the run stopped. "
                        "Finished work is kept. Start the engine, then resume."
                    )
                self.stop.sleep(POLL_SECONDS)
            self._engine_returns += 1

    def wait_for_room(self, write: Callable[[], object], folder: Path) -> None:
        """Write what has been paid for. On a full disk, pause the run until there is room."""

        def pause(error: Exception, failures: int) -> float | None:
            if not (disk := full_disk(error, folder)):
                return None
            if self._room_deadline is None:
                self._room_deadline = time.monotonic() + PATIENCE_SECONDS
                listener().notice(
                    f"{disk} is full, and finished rollouts wait in memory to be written. "
                    f"The run is paused: make room within {patience()} to keep them."
                )
            if time.monotonic() > self._room_deadline:
                raise self.stop.halt(
                    f"{disk} stayed full for {patience()}, so the run stopped, and the "
                    "rollouts in hand are lost. Make room, then resume."
                )
            return POLL_SECONDS

        try:
            write()
        except OSError:
            with self._paused:
                retry(write, pause, self.stop.sleep)
                self._room_deadline = None


def patience() -> str:
    """PATIENCE_SECONDS, for a message."""
    return f"{PATIENCE_SECONDS / 60:.2g} minutes"


def check_room(folder: Path) -> None:
    """Raise DiskFull if the disk of `folder`, which need not exist yet, is all but full."""
    if is_url(folder):
        return None
    try:
        disk = os.statvfs(folder)
    except FileNotFoundError:
        return check_room(folder.parent) if folder != folder.parent else None
    few_bytes = disk.f_bavail * disk.f_frsize < LEAST_BYTES
    small_share = disk.f_bavail * LEAST_SHARE < disk.f_blocks
    if (few_bytes and small_share) or (disk.f_files and disk.f_favail < LEAST_FILES):
        raise DiskFull(f"The disk of {folder}")
    return None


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
