"""How a run tells whoever started it what is happening."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evoshard.runs.decision import Decision
    from evoshard.trial.records import Record

logger = logging.getLogger("evoshard")
"""Notices are its warnings. What `--verbose` shows is at the level DEBUG."""


class Listener:
    """By default notices are logged, and progress is ignored."""

    def notice(self, message: str) -> None:
        """Something that the user should know, but that does not stop the run."""
        logger.warning(message)
        # Prefect's handler, which we silence, keeps Python from showing it as a last resort.
        handlers = logger.handlers + logging.root.handlers
        is_unheard = handlers and all(each.level > logging.WARNING for each in handlers)
        if is_unheard and logger.isEnabledFor(logging.WARNING):
            print(message, file=sys.stderr)

    def begin(self, total: int, done: int, resolved: int) -> None:
        """Work is about to start, with `done` of `total` trials finished already."""

    def finished(self, record: "Record") -> None:
        """A trial's record is on disk. Called from worker threads."""

    def looked(self, decision: "Decision") -> None:
        """A run that stops early has looked at its results."""


# A flow's parameters have to be plain data, so the listener travels beside them.
_current: ContextVar[Listener | None] = ContextVar("listener", default=None)


def listener() -> Listener:
    return _current.get() or Listener()


@contextlib.contextmanager
def listening(new: Listener) -> Iterator[None]:
    token = _current.set(new)
    try:
        yield
    finally:
        _current.reset(token)
