"""Register the deployments, and start a process for each of their runs until we are stopped."""

import asyncio
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from uuid import UUID

import httpx
import psutil
from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound, PrefectException
from prefect.runner import Runner
from prefect.states import Cancelled, Crashed

from evoshard.errors import Refused, WorkRemains
from evoshard.flows.server import Server
from evoshard.flows.service.schedules import TAG
from evoshard.flows.service.stopping import STOPPED
from evoshard.progress import listener
from evoshard.tasks.prefect_internals import FLOW_RUN_ID

_POLL_SECONDS = 2
_KILL_SECONDS = 30
_REPORT_SECONDS = 2
_ACTIVE = (StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)


class _Runner(Runner):
    async def cancel_all(self) -> None:
        """Do nothing. Prefect takes 3 s for each run in turn; `_stop_runs` stops all at once."""


async def run_deployments(
    deployments: Sequence[RunnerDeployment], own: Server | None, on_ready: Callable[[], None]
) -> None:
    """Returns after SIGINT, SIGTERM or SIGHUP. `own` is the server, if we started it."""
    stop = asyncio.Event()
    if threading.current_thread() is threading.main_thread():
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, stop.set)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
            loop.add_signal_handler(signal.SIGHUP, stop.set)
    # A server that outlives us would go on scheduling runs that nobody takes.
    runner = _Runner(
        "evoshard", query_seconds=_POLL_SECONDS, prefetch_seconds=0, pause_on_shutdown=not own
    )
    old = await _earlier_deployments(deployments)
    ids = [await runner.aadd_deployment(each) for each in deployments]
    await drop_missed(ids)
    if own:
        await _mark_dead([*ids, *old])
    async with get_client() as client:
        for removed in sorted(set(old) - set(ids)):
            with contextlib.suppress(ObjectNotFound):
                await client.delete_deployment(removed)
    # The runner takes SIGTERM for itself, and sets `stopping`.
    serving = asyncio.create_task(runner.start())
    on_ready()
    while not (stop.is_set() or runner.stopping or serving.done()):
        await asyncio.wait([serving], timeout=0.1)
        if own and not own.is_alive:
            listener().notice(f"The Prefect server died, and starts again; see {own.log_path}.")
            own.start()
            await asyncio.wait([serving], timeout=1)
    await _stop_runs(runner, serving)
    if not serving.cancelled() and (error := serving.exception()):
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise WorkRemains(
            f"Serving has stopped: {error}. Check the Prefect server, and start again."
        )


async def _stop_runs(runner: Runner, serving: asyncio.Task[None]) -> None:
    """Interrupt all runs at once, and wait for each to remove its sandboxes."""
    began = last_seen = time.monotonic()
    interrupted: set[UUID] = set()
    while (left := _run_processes()) or not serving.done():
        if runner.started:
            await runner.astop()
        for run, process in left.items():
            interrupted.add(run)
            last_seen = time.monotonic()
            with contextlib.suppress(psutil.Error):
                overdue = last_seen - began > _KILL_SECONDS
                process.send_signal(signal.SIGKILL if overdue else signal.SIGINT)
        if time.monotonic() - last_seen > _REPORT_SECONDS:  # The server does not answer.
            serving.cancel()
        await asyncio.sleep(0.1)
    # On a busy machine, a run may have ended before it could say so.
    with contextlib.suppress(TimeoutError, httpx.HTTPError, PrefectException):
        async with asyncio.timeout(_REPORT_SECONDS), get_client() as client:
            for run in sorted(interrupted):
                if (await client.read_flow_run(run)).state_type in _ACTIVE:
                    await client.set_flow_run_state(run, Cancelled(message=STOPPED), force=True)


def _run_processes() -> dict[UUID, psutil.Process]:
    found = {}
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error, KeyError):
            found[UUID(child.environ()[FLOW_RUN_ID])] = child
    return found


async def _earlier_deployments(deployments: Sequence[RunnerDeployment]) -> list[UUID]:
    """Find what an earlier `serve` registered, and delete its schedules, which Prefect keeps."""
    async with get_client() as client:
        tagged = filters.DeploymentFilter(tags=filters.DeploymentFilterTags(all_=[TAG]))
        found = {each.id: each for each in await client.read_deployments(deployment_filter=tagged)}
        for deployment in deployments:
            with contextlib.suppress(ObjectNotFound):
                old = await client.read_deployment_by_name(deployment.full_name)
                if old.work_pool_name:
                    raise Refused(
                        f"The deployment {deployment.full_name} belongs to the work pool "
                        f"{old.work_pool_name}. Rename the schedule, or delete that deployment."
                    )
                found[old.id] = old
        for old in found.values():
            for schedule in old.schedules:
                with contextlib.suppress(ObjectNotFound):
                    await client.delete_deployment_schedule(old.id, schedule.id)
    return list(found)


async def drop_missed(ids: list[UUID]) -> None:
    """Delete scheduled runs that came due while `serve` was down, so that they do not all start."""
    now = datetime.now(UTC)
    async with get_client() as client:
        for run in await _runs(ids, StateType.SCHEDULED):
            due = run.next_scheduled_start_time
            if run.auto_scheduled and not run.run_count and due and due < now:
                with contextlib.suppress(ObjectNotFound):
                    await client.delete_flow_run(run.id)


async def _mark_dead(ids: list[UUID]) -> None:
    """Mark the runs that a dead `serve` left as Crashed, so that the UI offers to retry them."""
    async with get_client() as client:
        for run in await _runs(ids, *_ACTIVE):
            told = "`evoshard serve` died. Retry runs only what is unfinished."
            with contextlib.suppress(ObjectNotFound):
                await client.set_flow_run_state(run.id, Crashed(message=told), force=True)


async def _runs(ids: list[UUID], *states: StateType) -> list[FlowRun]:
    """List the deployments' runs in these states. Any may be gone by the time it is used.

    A run is listed twice if Prefect's scheduler adds a newer one between two pages.
    """
    wanted = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=ids),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(states))),
    )
    found: list[FlowRun] = []
    async with get_client() as client:
        while page := await client.read_flow_runs(flow_run_filter=wanted, offset=len(found)):
            found += page
    return found
