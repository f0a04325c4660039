"""The merge stage."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from evoshard.runs.run import Run
from evoshard.runs.summary import Summary


@task(task_run_name="merge", cache_policy=NO_CACHE, persist_result=False)
def merge(run: Run) -> Summary:
    """Gather the shards' records into `records.parquet`, and count `summary.json` from them."""
    return run.finish()
