"""The workers of one machine, which all its shards share."""

import contextvars
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from evoshard.errors import Stopped

Item = TypeVar("Item")


class Pool:
    """Runs at most `size` jobs at once, whoever brings them.

    An item is taken up only when a worker is free, so a long list costs no memory. The threads
    are daemons, since one that waits out a retry's delay must not hold up Ctrl-C.
    """

    def __init__(self, size: int) -> None:
        self._free = size
        self._stopped = False
        self._changed = threading.Condition()

    def each(self, job: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Start the job on each item in order, and wait for all. Raises the first job's error."""
        running = 0
        errors: list[BaseException] = []

        def work(item: Item) -> None:
            nonlocal running
            try:
                job(item)
            except BaseException as error:
                errors.append(error)
            with self._changed:
                running -= 1
                self._free += 1
                self._changed.notify_all()

        # Outside the lock, since the next item may be waiting for its image.
        for item in items:
            with self._changed:
                self._changed.wait_for(lambda: self._free or self._stopped)
                if self._stopped or errors:
                    break
                self._free -= 1
                running += 1
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(work, item), daemon=True).start()
        with self._changed:
            self._changed.wait_for(lambda: not running or self._stopped)
            if self._stopped:
                raise Stopped
        if errors:
            raise errors[0]

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
