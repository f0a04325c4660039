"""How the process of a deployed run ends when it is told to, or when `serve` is gone."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator

from prefect.runtime import flow_run

SERVE_PID = "EVOSHARD_SERVE_PID"
RUN_ID = "PREFECT__FLOW_RUN_ID"
"""Prefect sets this variable in a process that it starts for one run."""

_REPORT_SECONDS = 1.5
_ORPHAN_SECONDS = 30


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Raise KeyboardInterrupt inside, once, on SIGINT or at the death of `serve`.

    After a stop the process has a moment to report it, and then ends whether or not the server
    answers. A flow that is called in the user's own process is left alone.
    """
    if os.environ.get(RUN_ID) != flow_run.id:
        yield
        return
    armed = True

    def interrupt(*_: object) -> None:
        # A second one would break off the removal of the sandboxes.
        nonlocal armed
        if armed:
            armed = False
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    over = threading.Event()
    if parent := os.environ.get(SERVE_PID):
        threading.Thread(target=_follow, args=(int(parent), over), daemon=True).start()
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            threading.Thread(target=_leave_soon, daemon=True).start()
        raise
    finally:
        armed = False
        over.set()


def _follow(parent: int, over: threading.Event) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    over.wait(_ORPHAN_SECONDS)
    _leave_soon()


def _leave_soon() -> None:
    time.sleep(_REPORT_SECONDS)
    os._exit(0)
