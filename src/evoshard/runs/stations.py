"""A cluster worker's side of a run or a study. What crosses the wire is small and has no key."""

import contextlib
import importlib.metadata
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from evoshard.agents.base import Agent
from evoshard.agents.load import load_agent
from evoshard.errors import EvoshardError, Fault, Refused, Stopped
from evoshard.runs.bench import Bench
from evoshard.runs.config import BenchConfig
from evoshard.runs.folder import TrialFolder
from evoshard.runs.progress import Listener, listening
from evoshard.runs.records import Record, Trial
from evoshard.runs.spending import Spending
from evoshard.runs.trials import Seat, Trials
from evoshard.scoring.scorer import harness_version
from evoshard.suites.load import is_path, load_suite

Attempt = Callable[[Trials, Trial], Record | None]
"""Takes a trial through run and score. A record with status `error`, or None, is no result."""


@dataclass(frozen=True)
class Charter:
    """What a worker needs to set up the same bench."""

    token: str
    """New for each start."""
    config: BenchConfig
    tasks: str
    split: str | None
    versions: tuple[str, ...]

    @classmethod
    def of(cls, bench: Bench, token: str) -> "Charter":
        suite = bench.suite
        return cls(
            token=token,
            config=bench.config.model_copy(update={"scheduler": None}),
            tasks=str(Path(suite.name).resolve()) if is_path(suite.address) else suite.address,
            split=suite.split,
            versions=_versions(bench),
        )


@dataclass(frozen=True)
class Order:
    charter: Charter
    folder: Path
    agent: str | dict[str, Any]
    behaviour: str | None
    seat: Seat
    trial: Trial
    cap: float | None


@dataclass(frozen=True)
class Delivery:
    record: Record | None
    halted: EvoshardError | None = None
    notices: tuple[str, ...] = ()


class _Station(Listener):
    def __init__(self, charter: Charter) -> None:
        self.bench = Bench(charter.config, load_suite(charter.tasks, charter.split), [])
        for theirs, ours in zip(charter.versions, _versions(self.bench), strict=True):
            if theirs != ours:
                raise Refused(f"it has {ours}, and the run has {theirs}. Give both the same.")
        self.notices: list[str] = []
        self._agents: dict[Path, Agent] = {}
        self._lock = threading.Lock()

    def notice(self, message: str) -> None:
        self.notices.append(message)

    def trials(self, order: Order) -> Trials:
        with self._lock:
            if order.folder not in self._agents:
                self._agents[order.folder] = _agent(order, self.bench)
        agent, folder = self._agents[order.folder], TrialFolder(order.folder)
        return Trials(self.bench, agent, folder, lambda _: order.seat, Spending(order.cap))


_stations: dict[str, _Station | None] = {}
"""By token. None once the run has ended."""
_changing = threading.Lock()


def set_up(charter: Charter) -> str | None:
    """Get this process ready for the charter's orders. Returns what stands in the way."""
    try:
        _station(charter)
    except Refused as refusal:
        return str(refusal)
    return None


def fulfil(order: Order, attempt: Attempt) -> Delivery:
    """A scheduler may send an order twice. What is on disk is then not paid for again."""
    try:
        station = _station(order.charter)
        trials = station.trials(order)
    except Refused as refusal:
        return Delivery(None, Refused(f"The Dask worker {socket.gethostname()}: {refusal}"))
    with listening(station), FileLock(trials.folder.lock_path(order.trial)):
        record = Record.load_if_whole(trials.folder.record_path(order.trial))
        # A timeout may be ordered again on purpose, under a higher limit.
        if not record or record.status in ("error", "timeout"):
            record = attempt(trials, order.trial)
    return Delivery(record, station.bench.halted, tuple(station.notices))


def close(token: str, owners: list[str]) -> None:
    """End the charter's work here, and remove what dead workers left on this engine."""
    with _changing:
        station, _stations[token] = _stations.get(token), None
    if station:
        station.bench.stop()
        with contextlib.suppress(Fault):
            for owner in owners:
                station.bench.sandboxes.remove_leaked(owner)


def _station(charter: Charter) -> _Station:
    with _changing:
        if charter.token not in _stations:
            _stations[charter.token] = _Station(charter)
        if not (station := _stations[charter.token]):
            raise Stopped
        return station


def _agent(order: Order, bench: Bench) -> Agent:
    if not order.folder.is_dir():
        raise Refused(f"it cannot see {order.folder}. Share that folder, at the same path.")
    if isinstance(order.agent, str):
        return load_agent(order.agent)
    from evoshard.agents.assembly import assemble

    agent = assemble(order.agent, None, order.folder, "the agent")
    if agent.identity.behaviour != order.behaviour:
        raise Refused("its copy of the agent's files differs. Give both the same.")
    agent.check(bench.suite, [])
    return agent


def _versions(bench: Bench) -> tuple[str, ...]:
    return (
        f"evoshard {importlib.metadata.version('evoshard')}",
        harness_version(next(iter(bench.suite.instances.values()))),
        f"tasks with the content {bench.suite.source.digest[:10]}",
    )
