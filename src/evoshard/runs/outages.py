"""An engine that is away and a disk that is full: faults of the machine, and of no one trial."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from evoshard.errors import Fault, Stopped, WorkRemains
from evoshard.files.stored import home
from evoshard.runs.progress import listener
from evoshard.sandboxes.base import Provider
from evoshard.sandboxes.disk import full_disk

PATIENCE_SECONDS = 1800.0
_POLL_SECONDS = 0.5
# Work that meets an outage time after time may be its cause, and must not go round for ever.
_MOST_OUTAGES = 10

Result = TypeVar("Result")


class Outages:
    """Pauses all workers with one message, or gives them one reason to stop."""

    def __init__(self, sandboxes: Provider) -> None:
        self._sandboxes = sandboxes
        self._waiting = threading.Lock()
        """Held by the one thread that waits out a pause. The others queue up behind it."""
        self._engine_returns = 0
        self._room_deadline: float | None = None
        self.ended: WorkRemains | None = None
        """Why no step can be taken any more."""
        sandboxes.await_engine = self._await_engine

    def outlast(self, step: Callable[[], Result], subject: str, folder: Path) -> Result:
        """Take a step that writes to `folder`, and again if an outage of the engine broke it.

        Raises `ended` if a disk is full, or if the engine stays away.
        """
        outages = 0
        while True:
            with self._waiting:
                returns = self._engine_returns
            self._check()
            try:
                return step()
            except (Fault, OSError) as error:
                if disk := _full_disk(error, folder):
                    raise self.end(
                        f"{disk} is full, so the run stopped at {subject}. "
                        "Finished work is kept. Make room, then resume."
                    ) from error
                self._await_engine()
                outages += 1
                if returns == self._engine_returns or outages > _MOST_OUTAGES:
                    raise

    def insist(self, write: Callable[[], object], folder: Path) -> None:
        """Write what has been paid for. On a full disk, pause the run until there is room."""
        if not (disk := _try(write, folder)):
            return
        with self._waiting:
            while _try(write, folder):
                if self._room_deadline is None:
                    self._room_deadline = time.monotonic() + PATIENCE_SECONDS
                    listener().notice(
                        f"{disk} is full, and finished rollouts wait in memory to be written. "
                        f"The run is paused: make room within {_patience()} to keep them."
                    )
                if time.monotonic() > self._room_deadline:
                    raise self.end(
                        f"{disk} stayed full for {_patience()}, so the run stopped, and the "
                        "rollouts in hand are lost. Make room, then resume."
                    )
                self._rest()
            self._room_deadline = None

    def settle(self) -> None:
        """After the last step, wait for an engine that still has containers of ours."""
        if not self._sandboxes.tidy():
            with contextlib.suppress(WorkRemains):
                self._await_engine()

    def end(self, reason: str) -> WorkRemains:
        """The first reason stands."""
        self.ended = self.ended or WorkRemains(reason)
        return self.ended

    def _await_engine(self) -> None:
        with self._waiting:
            self._check()
            if self._sandboxes.answers():
                return
            listener().notice(
                "The Docker engine does not answer. The run is paused, and goes on if the engine "
                f"is back within {_patience()}."
            )
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not self._sandboxes.answers():
                if time.monotonic() > deadline:
                    raise self.end(
                        f"The Docker engine did not answer for {_patience()}, so the run stopped. "
                        "Finished work is kept. Start the engine, then resume."
                    )
                self._rest()
            self._sandboxes.tidy()
            self._engine_returns += 1

    def _check(self) -> None:
        if self._sandboxes.stopped.is_set():
            raise Stopped
        if self.ended:
            raise self.ended

    def _rest(self) -> None:
        if self._sandboxes.stopped.wait(_POLL_SECONDS):
            raise Stopped


def _try(write: Callable[[], object], folder: Path) -> str | None:
    """Returns the disk that is too full for the write, if any."""
    try:
        write()
    except OSError as error:
        if disk := full_disk(error, folder):
            return disk
        raise
    return None


def _full_disk(error: Exception, folder: Path) -> str | None:
    return full_disk(error, folder, home(), Path(tempfile.gettempdir()))


def _patience() -> str:
    return f"{PATIENCE_SECONDS / 60:.2g} minutes"
