"""Prefect's server is only a view of a run, so its loss must not pass for the run's failure."""

import contextlib
import queue
from collections.abc import Callable
from typing import TypeVar

from evoshard.errors import EvoshardError, WorkRemains
from evoshard.progress import listener

Result = TypeVar("Result")


def despite_server_loss(flow: Callable[[], Result], stored: Callable[[], Result | None]) -> Result:
    """Call a flow. If its state cannot be reported, go by the result that it has stored, if any."""
    import httpx

    try:
        return flow()
    except httpx.HTTPError as error:
        _drop_reports()
        lost = f"The Prefect server stopped answering ({error})"
        cause = error.__context__
        while cause and not isinstance(cause, EvoshardError):
            cause = cause.__context__
        if cause:
            raise cause from None
        if (result := stored()) is None:
            raise WorkRemains(f"{lost}. Finished trials are kept.") from None
        listener().notice(f"{lost}, so it does not know that the work is done.")
        return result


def _drop_reports() -> None:
    """At exit Prefect would try each queued event and log for several seconds."""
    from prefect.events.worker import EventsWorker

    # It has no public way to do this. All its services are listed in this one place.
    for service in list(EventsWorker._instances.values()):  # type: ignore[misc]
        with contextlib.suppress(queue.Empty):
            while service._queue.get_nowait() is not None:
                pass
            service._queue.put_nowait(None)  # That was its sign to stop.
