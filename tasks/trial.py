"""One trial through run and score, as both flows do it."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Protocol

from prefect import Task
from prefect.transactions import Transaction

from evoshard.errors import Refused, Stopped, TransientFault, WorkRemains
from evoshard.runs.records import Record, Trial
from evoshard.runs.trials import Trials
from evoshard.tasks.run import run
from evoshard.tasks.score import score


class _Retries(Protocol):
    @property
    def retries(self) -> int: ...
    @property
    def retry_delay(self) -> float: ...


@contextlib.contextmanager
def _on_their_own() -> Iterator[None]:
    """Else Prefect holds finished tasks in their shard's transaction, to roll back with it."""
    token = Transaction.__var__.set(None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        Transaction.__var__.reset(token)


@_on_their_own()
def attempt(trials: Trials, trial: Trial) -> Record | None:
    """Faults that may pass are retried; one that remains gives a record with status `error`.

    Returns None, and records nothing, if the bench is halted before the rollout is made, or if a
    full disk or an engine that stays away keeps the trial from its end.
    """
    bench = trials.bench
    if bench.outages.ended or (bench.halted and not trials.rollout(trial)):
        return None
    try:
        with trials.keeping_image(trial):
            retrying(run, bench.config)(trials, *trial)
            record: Record = retrying(score, bench.config)(trials, *trial)
    except Stopped:
        raise
    except Exception as error:
        if isinstance(error, Refused) and bench.halted:
            return None
        try:
            return trials.give_up(trial, error)
        except WorkRemains:
            return None
    return record


def retrying(stage: Task[..., Any], config: _Retries) -> Task[..., Any]:
    """The task, tried again with backoff after a fault that may pass."""
    return _with_retries(stage, config.retries, config.retry_delay) if config.retries else stage


@functools.cache
def _with_retries(stage: Task[..., Any], retries: int, delay: float) -> Task[..., Any]:
    return stage.with_options(
        retries=retries,
        retry_delay_seconds=[delay * 2**n for n in range(retries)],
        retry_jitter_factor=0.25,
        retry_condition_fn=lambda task, task_run, state: isinstance(
            state.result(raise_on_failure=False), TransientFault
        ),
    )
