"""The evaluate stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.studies.buying import Purchase
from evoshard.studies.study import Study


@task(task_run_name="evaluate", cache_policy=NO_CACHE, persist_result=False)
def evaluate(study: Study) -> Purchase:
    """Run and score the trials that the search asks for, as far as the budget goes."""
    return study.evaluate()
