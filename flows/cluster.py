"""Sends trials to the workers of a Dask cluster. The flow's own process counts the results."""

import contextlib
import contextvars
import dataclasses
import logging
import secrets
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

from prefect.settings import Settings

from evoshard.errors import Refused, Stopped, TransientFault, WorkRemains
from evoshard.tasks.trial import execute, remote_trial
from evoshard.threads import in_background
from evoshard.trial import remote
from evoshard.trial.config import TrialConfig, TrialResult
from evoshard.trial.inputs import AgentSource, Inputs
from evoshard.trial.lifecycle import Execute, TrialRunner
from evoshard.trial.records import spent
from evoshard.trial.runtime import Runtime

_CONNECT_SECONDS = 10
_LOOK_SECONDS = 1.0
_FETCH_SECONDS = 60
_MOST_SENDINGS = 4


@contextlib.contextmanager
def dispatching(runtime: Runtime | None) -> Iterator[Execute]:
    """How to take a trial: here, or on the cluster that the settings name. Call it in a flow."""
    if not runtime or not runtime.settings.scheduler:
        yield execute
        return
    with _connected(runtime.settings.scheduler) as client:
        cluster = _Cluster(client, runtime)
        try:
            cluster.prepare_workers()
            in_background(cluster.watch)
            yield cluster.execute
        finally:
            cluster.close()


def _connected(address: str) -> Any:
    try:
        from prefect_dask.client import PrefectDaskClient
    except ImportError:
        raise Refused("--scheduler needs prefect-dask. Install evoshard[dask].") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        return PrefectDaskClient(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refused(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`."
        ) from None


@dataclasses.dataclass(eq=False)
class _Sent:
    """A trial that the scheduler has."""

    worker: str | None
    """The one that it was meant for."""
    future: Any = None
    over: threading.Event = dataclasses.field(default_factory=threading.Event)
    looks_unplaced: int = 0


class _Cluster:
    def __init__(self, client: Any, runtime: Runtime) -> None:
        self._client, self._runtime = client, runtime
        settings = runtime.settings.model_copy(update={"scheduler": None})
        self._remote = dataclasses.replace(
            runtime.config, id=secrets.token_hex(8), settings=settings
        )
        """What the workers build their own runtimes from."""
        # Prefect sends the current context along, and a shard's would bring the whole run with it.
        self._flow_context = contextvars.copy_context()
        self._as_tasks, self._plugin = False, f"evoshard-{self._remote.id}"
        self._over = threading.Event()
        self._inputs, self._agents = Inputs(runtime.folder), dict[str, AgentSource]()
        self._threads: dict[str, int] = {}
        self._preferred: dict[object, str] = {}
        self._sent: set[_Sent] = set()
        self._owners: set[str] = set()
        self._lock, self._uploading, self._submitting = (threading.Lock() for _ in range(3))

    def prepare_workers(self) -> None:
        """Raises Refused unless each worker has the tasks, an engine and the same versions."""
        from evoshard.flows import dask_worker

        self._inputs.put_tasks(self._runtime.suite)
        found = self._client.run(dask_worker.obstacle, self._remote, on_error="return")
        if problems := [f"The Dask worker {name}: {why}" for name, why in found.items() if why]:
            raise Refused(*problems[:20], "docs/reference/cluster.md lists what workers need.")
        self._client.register_plugin(dask_worker.FinishTrials(), name=self._plugin)
        self._threads = self._client.nthreads()
        # Nobody looks at a temporary server, which fresh settings do not name.
        if not (url := Settings().api.url):
            return
        reach = self._client.run(dask_worker.reaches, url, on_error="return")
        self._as_tasks = all(each is True for each in reach.values())
        if not self._as_tasks:
            self._runtime.notice(
                "Not every Dask worker reaches the Prefect server, so it will list no trials."
            )

    def watch(self) -> None:
        """Until `close`. One thread asks the scheduler about all trials, however many there are."""
        while not self._over.wait(_LOOK_SECONDS):
            with contextlib.suppress(Exception):  # If the scheduler is gone, the futures say so.
                self._look()

    def execute(self, config: TrialConfig) -> TrialResult:
        trial = TrialRunner(config)
        if trial.is_barred():  # A worker would look at its own stop token, and not at ours.
            return TrialResult(None)
        try:
            sent = dataclasses.replace(config, runtime=self._remote, agent=self._uploaded(trial))
        except Refused as refusal:
            return TrialResult(None, refusal)
        is_capped = self._runtime.max_cost is not None
        before = spent(trial.files.spent) if is_capped else 0
        try:
            return self._send(sent)
        except TransientFault as fault:
            return TrialResult(trial.give_up(fault))
        finally:
            if is_capped:
                self._runtime.count_spending(spent(trial.files.spent) - before)

    def close(self) -> None:
        from evoshard.flows import dask_worker

        self._over.set()
        self._wake_all()
        with contextlib.suppress(Exception):  # The scheduler may be gone.
            owners = sorted(self._owners)
            self._client.run(dask_worker.close, self._remote.id, owners, on_error="ignore")
            self._client.unregister_worker_plugin(self._plugin)

    def _uploaded(self, trial: TrialRunner) -> AgentSource:
        with self._uploading:
            if (key := trial.config.agent_digest) not in self._agents:
                kind = trial.runtime.sandboxes.kind
                self._agents[key] = self._inputs.put_agent(trial.agent, kind)
            return self._agents[key]

    def _send(self, config: TrialConfig) -> TrialResult:
        from distributed import KilledWorker

        self._owners.add(config.owner)
        try:
            with contextlib.suppress(KilledWorker):
                for _ in range(_MOST_SENDINGS):
                    if result := self._submit(config):
                        return result
        except Stopped:
            raise
        except Exception as error:  # Dask has many ways to say that its scheduler is gone.
            lost = f"The Dask cluster failed ({type(error).__name__}: {error}). Check it."
            return TrialResult(None, WorkRemains(lost))
        raise TransientFault("Each Dask worker that took this trial died.")

    def _submit(self, config: TrialConfig) -> TrialResult | None:
        """None if the trial has to be sent again, as when it is stranded: see `_look`."""
        with self._lock:
            sent = _Sent(self._worker_for(config))
            self._sent.add(sent)
        try:
            # One at a time: a thousand threads that pickle would starve the client's own.
            with self._submitting:
                sent.future = self._future_of(config, sent.worker)
            sent.future.add_done_callback(lambda _: sent.over.set())
            sent.over.wait()
            if sent.future.cancelled():  # The connection broke, and the client makes another.
                while self._client.status == "connecting":
                    self._runtime.stop.sleep(_LOOK_SECONDS)
            elif sent.future.done():
                with contextlib.suppress(TimeoutError):  # Its worker has died with the result.
                    result: TrialResult = sent.future.result(_FETCH_SECONDS)
                    return result
            if self._runtime.stop.is_set() or self._over.is_set():
                raise Stopped
            sent.future.cancel()
            return None
        finally:
            with self._lock:
                self._sent.remove(sent)

    def _future_of(self, config: TrialConfig, worker: str | None) -> Any:
        placing = {
            "key": f"evoshard-{secrets.token_hex(8)}",
            "workers": worker and [worker],
            "allow_other_workers": bool(worker),
        }
        if not self._as_tasks:
            return self._client.submit(remote.run_remote_trial, config, **placing)
        parameters = {"config": config, "name": str(config.trial)}
        return self._flow_context.copy().run(
            self._client.submit, remote_trial, parameters=parameters, **placing
        )

    def _look(self) -> None:
        """Wake the trials that are stranded, or all if the run is cancelled.

        A trial is stranded if all workers were away at once: Dask does not offer a waiting task to
        a new worker unless the task names it, even if other workers are allowed.
        """
        if self._runtime.stop.is_set():
            self._wake_all()
            return
        self._threads = threads = self._client.nthreads()
        with self._lock:
            homeless = [e for e in self._sent if e.future and e.worker and e.worker not in threads]
        if not threads:
            self._runtime.notice("The Dask cluster has no worker, so the run waits for one.")
        elif homeless:
            placed = {key for keys in self._client.processing().values() for key in keys}
            for each in homeless:
                each.looks_unplaced = 0 if each.future.key in placed else each.looks_unplaced + 1
                if each.looks_unplaced > 1:  # A task that has just ended is at no worker either.
                    each.over.set()

    def _wake_all(self) -> None:
        with self._lock:
            for each in self._sent:
                each.over.set()

    def _worker_for(self, config: TrialConfig) -> str | None:
        """The one that has the images already, unless it is full and another is not.

        That is the shard's worker, or in a study the instance's.
        """
        if not (threads := self._threads):
            return None
        group = config.trial.instance_id if config.shard is None else config.shard
        if self._preferred.get(group) not in threads:
            groups = Counter(self._preferred.values())
            self._preferred[group] = min(sorted(threads), key=groups.__getitem__)
        load = Counter(each.worker for each in self._sent)
        free = [each for each in threads if load[each] < threads[each]]
        if not free or self._preferred[group] in free:
            return self._preferred[group]
        return min(free, key=lambda each: load[each] / threads[each])
