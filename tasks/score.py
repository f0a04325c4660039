"""The score stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.runs.records import Trial
from evoshard.runs.run import Run


@task(task_run_name="score {instance_id} #{repeat}", cache_policy=NO_CACHE, persist_result=False)
def score(job: Run, instance_id: str, repeat: int) -> None:
    """Test the patch in a fresh sandbox, or take its verdict from the cache."""
    job.score(Trial(instance_id, repeat))
