"""The task that a cluster's worker is sent."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.runs.stations import Delivery, Order, fulfil
from evoshard.tasks.trial import attempt


@task(name="trial", task_run_name="trial {name}", cache_policy=NO_CACHE, persist_result=False)
def take_order(order: Order, name: str) -> Delivery:
    """Run and score one trial, on this worker's engine."""
    return fulfil(order, attempt)
