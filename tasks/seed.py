"""The seed stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.studies.study import Study


@task(task_run_name="seed", cache_policy=NO_CACHE, persist_result=False)
def seed(study: Study) -> None:
    """Make the first population: the seed workflow, designs from scratch and mutants."""
    study.seed()
