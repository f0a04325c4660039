"""Prefect's server is only a view of a run, so its loss must not pass for the run's failure."""

from collections.abc import Callable
from typing import TypeVar

from evoshard.errors import EvoshardError, WorkRemains
from evoshard.runs.progress import listener

Result = TypeVar("Result")


def despite_server_loss(flow: Callable[[], Result], stored: Callable[[], Result | None]) -> Result:
    """Call a flow. If its state cannot be reported, go by the result that it has stored, if any."""
    import httpx

    try:
        return flow()
    except httpx.HTTPError as error:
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
