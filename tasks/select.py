"""The select stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.studies.buying import Purchase
from evoshard.studies.study import Study


@task(task_run_name="select", cache_policy=NO_CACHE, persist_result=False)
def select(study: Study, results: Purchase) -> None:
    """Rank the candidates by their new results, and either stop or choose parents."""
    study.select(results)
