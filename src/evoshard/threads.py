"""Background work that keeps the caller's listener and stop token, and never holds up Ctrl-C."""

import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from multiprocessing.pool import ThreadPool
from typing import TypeVar

AT_ONCE = 32
"""How many calls `in_parallel` makes at a time, by default."""

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """Start work in a daemon thread. An executor's thread would hold up Ctrl-C during a call."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def in_parallel(
    call: Callable[[Item], Result], items: Iterable[Item], at_once: int = AT_ONCE
) -> list[Result]:
    """The result for each item, in order. It is for calls that wait, such as a bucket's."""
    calls = [(contextvars.copy_context(), each) for each in items]
    if len(calls) < 2:
        return [call(each) for _, each in calls]
    with ThreadPool(min(at_once, len(calls))) as pool:  # Its threads are daemons.
        return pool.starmap(lambda context, each: context.run(call, each), calls, 1)
