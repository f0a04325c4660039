"""The shard stage, and the task whose state is a shard's."""

from collections import defaultdict

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from evoshard.errors import WorkRemains, counted, listing
from evoshard.runs.config import RunConfig
from evoshard.runs.opening import open_run
from evoshard.runs.records import Trial
from evoshard.runs.run import Run
from evoshard.runs.stations import Attempt


@task(task_run_name="shard", cache_policy=NO_CACHE, persist_result=False)
def shard(config: RunConfig, retry: bool = False) -> Run:
    """Check the input, plan the shards and open the run's folder."""
    run = open_run(config, retry=retry)
    for notice in run.notices:
        get_run_logger().warning(notice)
    return run


@task(task_run_name="shard-{index:02d}", cache_policy=NO_CACHE, persist_result=False)
def run_and_score(run: Run, index: int, attempt: Attempt) -> None:
    """Take a shard's unfinished trials through run and score. Fails if any fault remains."""
    own = next(each for each in run.shards if each.index == index)
    faults = defaultdict(list)
    held = []

    def take(trial: Trial) -> None:
        run.mind_the_cost()
        if not (record := attempt(run.trials, trial)):
            held.append(trial)
        elif record.status == "error":
            faults[record.detail].append(trial)

    run.bench.each(take, run.pending(own), run.trials.image_for)
    if held and run.bench.halted:
        raise run.bench.halted
    if faults:
        failed = counted(sum(map(len, faults.values())), "trial")
        causes = [f"\n  {listing(trials, 3)}: {cause}" for cause, trials in faults.items()]
        raise WorkRemains(f"Shard {index} failed, with {failed} left:{''.join(causes[:3])}")
