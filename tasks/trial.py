"""The two steps of a trial as Prefect tasks, for both flows."""

import functools
from typing import Any

from prefect import Task, task

from evoshard.faults import RetryPolicy
from evoshard.tasks.prefect_internals import outside_transaction
from evoshard.trial.config import TrialConfig, TrialResult
from evoshard.trial.lifecycle import TrialRunner, run_trial
from evoshard.trial.records import Record
from evoshard.trial.remote import run_remote_trial


@task(task_run_name="run {instance_id} #{repeat}", persist_result=False)
def run(trial: TrialRunner, instance_id: str, repeat: int) -> None:
    """Have the agent make its attempt."""
    trial.roll_out()


@task(task_run_name="score {instance_id} #{repeat}", persist_result=False)
def score(trial: TrialRunner, instance_id: str, repeat: int) -> Record:
    """Verify the work in a fresh sandbox, or take its verdict from the cache."""
    return trial.score()


@task(name="trial", task_run_name="trial {name}", persist_result=False)
def remote_trial(config: TrialConfig, name: str) -> TrialResult:
    """Run and score one trial on a Dask worker."""
    return run_remote_trial(config, execute)


def execute(config: TrialConfig) -> TrialResult:
    """`run_trial`, with each step as a task that Prefect shows and retries."""

    def steps(trial: TrialRunner) -> Record:
        delays = trial.runtime.policy.delays
        retrying(run, delays)(trial, *config.trial)
        record: Record = retrying(score, delays)(trial, *config.trial)
        return record

    with outside_transaction():
        return run_trial(config, steps)


@functools.cache
def retrying(stage: Task[..., Any], delays: tuple[float, ...]) -> Task[..., Any]:
    """The task, retried as the library's policy says."""
    if not delays:
        return stage
    return stage.with_options(
        retries=len(delays),
        retry_delay_seconds=list(delays),
        retry_jitter_factor=0.25,
        retry_condition_fn=lambda task, task_run, state: RetryPolicy.is_transient(
            state.result(raise_on_failure=False)
        ),
    )
