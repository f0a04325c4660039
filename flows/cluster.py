"""Sends trials to the workers of a Dask cluster. The flow's own process keeps the books."""

import contextlib
import contextvars
import logging
import secrets
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evoshard.errors import Refused, Stopped, TransientFault, WorkRemains
from evoshard.runs import stations
from evoshard.runs.bench import Bench
from evoshard.runs.progress import listener
from evoshard.runs.records import Record, Trial
from evoshard.runs.spending import spent
from evoshard.runs.stations import Attempt, Charter, Delivery, Order
from evoshard.runs.trials import Trials
from evoshard.tasks.order import take_order
from evoshard.tasks.trial import attempt

_CONNECT_SECONDS = 10
_LOOK_SECONDS = 1.0
_MOST_SENDINGS = 4


@contextlib.contextmanager
def dispatching(bench: Bench | None) -> Iterator[Attempt]:
    """How to take a trial: here, or on the cluster that the settings name. Call it in a flow."""
    if not bench or not bench.config.scheduler:
        yield attempt
        return
    with _connected(bench.config.scheduler) as client:
        cluster = _Cluster(client, bench)
        try:
            cluster.check_workers()
            yield cluster.attempt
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


class _Cluster:
    def __init__(self, client: Any, bench: Bench) -> None:
        self._client, self._bench = client, bench
        self._charter = Charter.of(bench, secrets.token_hex(8))
        # Prefect sends the current context along, and a shard's would bring the whole run with it.
        self._flow_context = contextvars.copy_context()
        self._homes: dict[object, str] = {}
        self._owners: set[str] = set()
        self._lock = threading.Lock()

    def check_workers(self) -> None:
        found = self._client.run(stations.set_up, self._charter, on_error="return")
        if problems := [f"The Dask worker {name}: {why}" for name, why in found.items() if why]:
            raise Refused(*problems[:20], "docs/cluster.md lists what workers have to share.")

    def attempt(self, trials: Trials, trial: Trial) -> Record | None:
        bench, folder = self._bench, trials.folder
        if bench.halted and not trials.rollout(trial):
            return None
        folder.path.mkdir(parents=True, exist_ok=True)
        order = Order(
            charter=self._charter,
            folder=folder.path.resolve(),
            agent=trials.agent.source,
            behaviour=trials.agent.identity.behaviour,
            seat=trials.seat_of(trial.instance_id),
            trial=trial,
            cap=trials.spending.cap,
        )
        before = spent(folder.spent_path(trial))
        try:
            delivery = self._send(order)
        except TransientFault as fault:
            return trials.give_up(trial, fault)
        finally:
            trials.spending.count(spent(folder.spent_path(trial)) - before)
        bench.halted = bench.halted or delivery.halted
        for notice in delivery.notices:
            bench.notice(notice)
        if delivery.record:
            listener().finished(delivery.record)
        return delivery.record

    def close(self) -> None:
        with contextlib.suppress(Exception):  # The scheduler may be gone.
            token, owners = self._charter.token, sorted(self._owners)
            self._client.run(stations.close, token, owners, on_error="ignore")

    def _send(self, order: Order) -> Delivery:
        from distributed import KilledWorker

        self._owners.add(order.seat.owner)
        try:
            with contextlib.suppress(KilledWorker):
                for _ in range(_MOST_SENDINGS):
                    if delivery := self._delivered(order):
                        return delivery
        except Stopped:
            raise
        except Exception as error:  # Dask has many ways to say that its scheduler is gone.
            lost = f"The Dask cluster failed ({type(error).__name__}: {error}). Check it."
            return Delivery(None, WorkRemains(lost))
        raise TransientFault("Each Dask worker that took this trial died.")

    def _delivered(self, order: Order) -> Delivery | None:
        """None if the order is stranded.

        That is when all workers were away at once: Dask does not offer a waiting task to a new
        worker unless the task names it, even if other workers are allowed.
        """
        home = self._home(order)
        future = self._flow_context.copy().run(
            self._client.submit,
            take_order,
            parameters={"order": order, "name": str(order.trial)},
            key=f"evoshard-{secrets.token_hex(8)}",
            workers=home,
            allow_other_workers=True,
        )
        was_stranded = False
        while True:
            with contextlib.suppress(TimeoutError):
                delivery: Delivery = future.result(_LOOK_SECONDS)
                return delivery
            if self._bench.sandboxes.stopped.is_set():
                raise Stopped
            if not (keys_at := self._client.processing()):
                self._bench.notice("The Dask cluster has no worker, so the run waits for one.")
            is_homeless = bool(home and keys_at and home[0] not in keys_at)
            is_stranded = is_homeless and not any(future.key in each for each in keys_at.values())
            # Twice, since a task that has just ended is at no worker either.
            if is_stranded and was_stranded:
                future.cancel()
                return None
            was_stranded = is_stranded

    def _home(self, order: Order) -> list[str] | None:
        """The worker that has the images already: the shard's, or in a study the instance's."""
        group = order.trial.instance_id if order.seat.shard is None else order.seat.shard
        workers = sorted(self._client.nthreads())
        with self._lock:
            if workers and self._homes.get(group) not in workers:
                load = Counter(self._homes.values())
                self._homes[group] = min(workers, key=load.__getitem__)
            return [self._homes[group]] if workers else None
