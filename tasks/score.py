"""The score stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.runs.records import Record, Trial
from evoshard.runs.trials import Trials


@task(task_run_name="score {instance_id} #{repeat}", cache_policy=NO_CACHE, persist_result=False)
def score(trials: Trials, instance_id: str, repeat: int) -> Record:
    """Test the patch in a fresh sandbox, or take its verdict from the cache."""
    return trials.score(Trial(instance_id, repeat))
