"""The run stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.runs.records import Trial
from evoshard.runs.trials import Trials


@task(task_run_name="run {instance_id} #{repeat}", cache_policy=NO_CACHE, persist_result=False)
def run(trials: Trials, instance_id: str, repeat: int) -> None:
    """Have the agent make a patch."""
    trials.roll_out(Trial(instance_id, repeat))
