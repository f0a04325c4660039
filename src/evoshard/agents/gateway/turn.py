"""One turn of a program whose model calls go through the gateway."""

import contextlib
import dataclasses
from collections.abc import Callable
from concurrent.futures import Future, wait

from evoshard.agents.gateway.calls import Gateway
from evoshard.agents.gateway.server import TunnelEnd, listening
from evoshard.agents.gateway.tunnel import Tunnel
from evoshard.agents.job import AgentResult, Deadline, Job
from evoshard.sandboxes.base import CHORE_SECONDS, Completed
from evoshard.threads import in_background

# As Ctrl-C would, this spares what the command started in the background.
_INTERRUPT = 'read -r pid <"$EVOSHARD_SCRATCH/pid" && kill -INT -- "-$pid"; kill -KILL "$pid"'
_POLL_SECONDS = 0.5
_SECONDS_OF_GRACE, _SECONDS_TO_END = 3.0, 5.0
_UNTIMED = 365 * 86400.0


def run_with_gateway(
    gateway: Gateway,
    run: Callable[[Job, dict[str, str]], Completed],
    *,
    relay_python: str | None,
    since: float,
) -> Completed:
    """Serve the program that `run` starts with these variables, until it ends or has to end.

    With no `relay_python`, it shares this machine's loopback. The time from `since` until it
    starts is given back to it. Raises the faults of its calls.
    """
    job = gateway.job
    way: contextlib.AbstractContextManager[int] = (
        Tunnel(TunnelEnd(gateway), job.sandbox, relay_python)
        if relay_python
        else listening(gateway)
    )
    with contextlib.closing(gateway):
        with way as port:
            job.deadline.excuse(since)
            # The deadline moves during an outage, so it is kept here and not by the sandbox.
            untimed = dataclasses.replace(job, deadline=Deadline(_UNTIMED))
            running = in_background(lambda: run(untimed, _variables(gateway, port)))
            is_late = _follow(running, gateway)
            gateway.is_open = False
        if not running.done():
            _stop(running, job)
        done = running.result()
    if not gateway.calls:
        job.log("user", job.statement)
        job.log("assistant", done.text, echo=False)
    if isinstance(gateway.ending, Exception):
        raise gateway.ending
    if gateway.fault and not gateway.ending:
        raise gateway.fault
    return dataclasses.replace(done, exit_code=None) if is_late else done


def _variables(gateway: Gateway, port: int) -> dict[str, str]:
    address = f"http://127.0.0.1:{port}"
    return {
        **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], gateway.token),
        **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{address}/v1"),
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"], address),
        "EVOSHARD_GATEWAY": address,
        "EVOSHARD_MODEL": gateway.upstream.name,
    }


def _follow(running: Future[Completed], gateway: Gateway) -> bool:
    """Wait until the command ends or has to be stopped. Returns whether its time ran out."""
    while not wait([running], min(_POLL_SECONDS, gateway.job.deadline.left)).done:
        if gateway.ending:
            if isinstance(gateway.ending, AgentResult):  # It may yet write down what it has.
                wait([running], min(_SECONDS_OF_GRACE, gateway.job.deadline.left))
            break
        if not gateway.job.deadline.left:
            return True
    return False


def _stop(running: Future[Completed], job: Job) -> None:
    if job.in_place:  # A server that it has started may be part of its result.
        job.sandbox.run(_INTERRUPT, timeout=CHORE_SECONDS)
        wait([running], _SECONDS_TO_END)
    while not running.done():  # The command may not even have started at the first try.
        job.sandbox.end_processes()
        wait([running], _SECONDS_TO_END)
