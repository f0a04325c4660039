"""The shard stage, and the task whose state is a shard's."""

from collections import defaultdict
from typing import Any

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from evoshard.errors import Stopped, TransientFault, WorkRemains, counted, listing
from evoshard.runs.config import RunConfig
from evoshard.runs.opening import open_run
from evoshard.runs.plan import Shard
from evoshard.runs.records import Trial
from evoshard.runs.run import Run
from evoshard.tasks.run import run
from evoshard.tasks.score import score


@task(task_run_name="shard", cache_policy=NO_CACHE, persist_result=False)
def shard(config: RunConfig, retry: bool = False) -> Run:
    """Check the input, plan the shards and open the run's folder."""
    job = open_run(config, retry=retry)
    for notice in job.notices:
        get_run_logger().warning(notice)
    return job


@task(task_run_name="shard-{index:02d}", cache_policy=NO_CACHE, persist_result=False)
def run_and_score(job: Run, index: int) -> None:
    """Take a shard's unfinished trials through run and score. Fails if any fault remains."""
    own: Shard = next(each for each in job.shards if each.index == index)
    stages = [_retrying(stage, job.config) for stage in (run, score)]
    faults = defaultdict(list)

    def attempt(trial: Trial) -> None:
        try:
            for stage in stages:
                stage(job, trial.instance_id, trial.repeat)
        except Stopped:
            raise
        except Exception as error:
            faults[job.give_up(trial, error).detail].append(trial)

    job.pool.each(attempt, job.pending(own))
    if faults:
        failed = counted(sum(map(len, faults.values())), "trial")
        causes = [f"\n  {listing(trials, 3)}: {cause}" for cause, trials in faults.items()]
        raise WorkRemains(f"Shard {index} failed, with {failed} left:{''.join(causes[:3])}")


def _retrying(stage: Task[..., Any], config: RunConfig) -> Task[..., Any]:
    if not config.retries:
        return stage
    return stage.with_options(
        retries=config.retries,
        retry_delay_seconds=[config.retry_delay * 2**n for n in range(config.retries)],
        retry_jitter_factor=0.25,
        retry_condition_fn=lambda task, task_run, state: isinstance(
            state.result(raise_on_failure=False), TransientFault
        ),
    )
