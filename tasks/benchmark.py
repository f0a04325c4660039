"""The stages of a benchmark around its trials."""

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from evoshard.runs.config import RunConfig
from evoshard.runs.opening import open_run
from evoshard.runs.run import Run
from evoshard.runs.summary import Summary
from evoshard.trial.lifecycle import Execute


@task(task_run_name="shard", cache_policy=NO_CACHE, persist_result=False)
def shard(config: RunConfig, retry: bool = False) -> Run:
    """Check the input, plan the shards and open the run's folder."""
    run = open_run(config, retry=retry)
    for notice in run.notices:
        get_run_logger().warning(notice)
    return run


@task(task_run_name="shard-{index:02d}", cache_policy=NO_CACHE, persist_result=False)
def run_and_score(run: Run, index: int, execute: Execute) -> None:
    """Take a shard's unfinished trials through run and score. Fails if any fault remains."""
    run.run_shard(next(each for each in run.shards if each.index == index), execute)


@task(task_run_name="merge", cache_policy=NO_CACHE, persist_result=False)
def merge(run: Run) -> Summary:
    """Gather the shards' records into `records.parquet`, and count `summary.json` from them."""
    return run.finish()
