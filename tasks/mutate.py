"""The mutate stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.studies.study import Study


@task(task_run_name="mutate", cache_policy=NO_CACHE, persist_result=False)
def mutate(study: Study) -> None:
    """Give each chosen parent a child that is valid, allowed and new."""
    study.mutate()
