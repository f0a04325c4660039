"""What a worker in another process adds around a trial."""

import dataclasses
import socket

from evoshard.errors import Refused
from evoshard.progress import Listener, listening
from evoshard.trial.config import RuntimeConfig, TrialConfig, TrialResult
from evoshard.trial.lifecycle import Execute, TrialRunner, run_trial
from evoshard.trial.records import Record
from evoshard.trial.runtime import Runtime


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
        if not (folder := config.runtime.folder).is_dir():
            raise Refused(f"it cannot see {folder}. Share that folder, at the same path.")
        files = TrialRunner(config).files
    except Refused as refusal:
        return TrialResult(None, Refused(f"The Dask worker {socket.gethostname()}: {refusal}"))
    with listening(relay := _Relay()), files.lock.lock():
        record = files.record.find(Record)
        # A timeout may be sent again on purpose, under a higher limit.
        if record and record.status not in ("error", "timeout"):
            return TrialResult(record)
        return dataclasses.replace(execute(config), notices=tuple(relay.notices))
