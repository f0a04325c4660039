"""How the process of a deployed run ends when it is told to, or when `serve` is gone."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator

from prefect.runtime import flow_run

from evoshard.tasks.prefect_internals import FLOW_RUN_ID

SERVE_PID = "EVOSHARD_SERVE_PID"
STOPPED = "Stopped. Retry runs only what is unfinished."

_REPORT_SECONDS = 1.5
_ORPHAN_SECONDS = 30


def has_own_process() -> bool:
    """Whether Prefect started this process for the current flow run."""
    return bool(os.environ.get(FLOW_RUN_ID) == flow_run.id)


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Raise KeyboardInterrupt inside, on SIGINT or at the death of `serve`.

    Under `serve`, the process then has a moment to report the stop, and ends whether or not the
    server answers. A flow that is called in the user's own process is left alone.
    """
    if not has_own_process():
        yield
        return
    over = threading.Event()

    def interrupt(*_: object) -> None:
        # Python drops an exception that lands in a finalizer, so the signal keeps coming. It must
        # not break off the removal of the sandboxes, though.
        if not over.is_set() and not _is_unwinding():
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    if parent := os.environ.get(SERVE_PID):
        threading.Thread(target=_watch_parent, args=(int(parent), over), daemon=True).start()
    try:
        yield
    except BaseException as error:
        if parent and not isinstance(error, Exception):
            threading.Thread(target=_exit_soon, daemon=True).start()
        raise
    finally:
        over.set()


def _is_unwinding() -> bool:
    """Whether this thread is cleaning up after an interrupt or a cancellation."""
    error = sys.exception()
    while isinstance(error, Exception):
        error = error.__context__
    return error is not None


def _watch_parent(parent: int, over: threading.Event) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    deadline = time.monotonic() + _ORPHAN_SECONDS
    while not over.is_set() and time.monotonic() < deadline:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        over.wait(0.2)
    _exit_soon()


def _exit_soon() -> None:
    time.sleep(_REPORT_SECONDS)
    os._exit(0)
