"""The stages of a benchmark around its trials."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from prefect import get_run_logger, task

from evoshard.comparing.early_stopping import open_checked, run_until_decided
from evoshard.runs.config import RunConfig
from evoshard.runs.run import Run
from evoshard.runs.summary import Summary
from evoshard.trial.lifecycle import Execute

# A flow's parameters have to be plain data, so a run that is open already travels beside them.
_opened: ContextVar[Run | None] = ContextVar("opened", default=None)


@contextlib.contextmanager
def already_open(run: Run) -> Iterator[None]:
    """Inside, `shard` gives this run, and does not read its inputs a second time."""
    token = _opened.set(run)
    try:
        yield
    finally:
        _opened.reset(token)


def _open(config: RunConfig, retry: bool) -> Run:
    # Apart from the task, since Dask pickles a task with its globals, and cannot a ContextVar.
    run = _opened.get()
    if run and (run.config.out, run.is_retry) == (config.out, retry):
        return run
    return open_checked(config, retry=retry)


@task(task_run_name="shard", persist_result=False)
def shard(config: RunConfig, retry: bool = False) -> Run:
    """Check the input, plan the shards and open the run's folder."""
    run = _open(config, retry)
    for notice in run.notices:
        get_run_logger().warning(notice)
    return run


@task(task_run_name="shard-{index:02d}", persist_result=False)
def run_and_score(run: Run, index: int, execute: Execute) -> None:
    """Take a shard's unfinished trials through run and score. Fails if any fault remains."""
    run.run_shard(next(each for each in run.shards if each.index == index), execute)


@task(task_run_name="decide", persist_result=False)
def decide(run: Run, execute: Execute) -> Summary:
    """Run and score trials in random order, until the verdict against the baseline is known."""
    return run_until_decided(run, execute)


@task(task_run_name="merge", persist_result=False)
def merge(run: Run) -> Summary:
    """Gather the shards' records into `records.parquet`, and count `summary.json` from them."""
    return run.finish()
