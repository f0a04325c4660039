"""What a worker in another process adds around a trial."""

import contextlib
import dataclasses
import socket
import threading
import time
import weakref
from collections.abc import Iterator

from evoshard.errors import EvoshardError, Refused
from evoshard.progress import Listener, listening
from evoshard.store.layout import Store
from evoshard.trial.config import RuntimeConfig, TrialConfig, TrialResult
from evoshard.trial.lifecycle import Execute, TrialRunner, run_trial
from evoshard.trial.records import Record, total_spent
from evoshard.trial.runtime import Runtime

_RECOUNT_SECONDS = 2.0
_followed, _starting = weakref.WeakSet[Runtime](), threading.Lock()
in_hand: list[TrialConfig] = []
"""The trials that this process is working on."""


class _Relay(Listener):
    """Keeps notices, to send them back with the result."""

    def __init__(self) -> None:
        self.notices: list[str] = []

    def notice(self, message: str) -> None:
        self.notices.append(message)


def obstacle(config: RuntimeConfig) -> str | None:
    """Get this process ready for a run's trials. Returns what stands in the way."""
    try:
        Runtime.of(config)
    except Refused as refusal:
        return str(refusal)
    return None


def close(runtime_id: str, owners: list[str]) -> None:
    """End a run's work in this process, and remove what dead workers left on its engine."""
    Runtime.close(runtime_id, owners, keep_images=False)


def run_remote_trial(config: TrialConfig, execute: Execute = run_trial) -> TrialResult:
    """A scheduler may send a trial twice. What is stored by then is not paid for again."""
    try:
        trial = TrialRunner(config)
        _follow_spending(trial.runtime)
    except Refused as refusal:
        return TrialResult(None, Refused(f"The Dask worker {socket.gethostname()}: {refusal}"))
    with _holding(config), listening(relay := _Relay()), trial.files.lock.lock():
        record = trial.files.record.find(Record)
        # Tests that timed out or never ran may be sent again on purpose. Only they are repeated.
        if record and record.status not in ("error", "timeout") and record.tests_ran is not False:
            return TrialResult(record)
        return dataclasses.replace(execute(config), notices=tuple(relay.notices))


@contextlib.contextmanager
def _holding(config: TrialConfig) -> Iterator[None]:
    in_hand.append(config)
    try:
        yield
    finally:
        in_hand.remove(config)


def _follow_spending(runtime: Runtime) -> None:
    """Under a cap, keep reading what all workers have spent. No agent's turn waits for that."""

    def recount() -> float:
        started = time.monotonic()
        runtime.spent_usd = max(total_spent(Store(runtime.folder)), runtime.spent_usd)
        return time.monotonic() - started

    def follow(seconds: float) -> None:
        # A count lists every trial, so a large run gets fewer of them.
        while not runtime.stop.wait(max(_RECOUNT_SECONDS, 10 * seconds)):
            with contextlib.suppress(EvoshardError, OSError):
                seconds = recount() if in_hand else seconds

    with _starting:
        if runtime.max_cost is not None and runtime not in _followed:
            threading.Thread(target=follow, args=(recount(),), daemon=True).start()
            _followed.add(runtime)
