"""shard -> run -> score -> merge"""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.futures import wait
from prefect.task_runners import ThreadPoolTaskRunner

from evoshard.errors import EvoshardError, Refused, WorkRemains
from evoshard.flows.cluster import dispatching
from evoshard.runs.checking import CheckResult, read_check
from evoshard.runs.config import MAX_SHARDS, RunConfig
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import stored_config
from evoshard.runs.run import Run
from evoshard.runs.summary import Summary
from evoshard.tasks.benchmark import decide, merge, run_and_score, shard

# A shard's thread only hands its trials to the run's own pool, so every shard gets one.
SHARD_THREADS: Any = ThreadPoolTaskRunner(max_workers=MAX_SHARDS)


@flow(name="benchmark", task_runner=SHARD_THREADS, persist_result=False)
def benchmark(config: RunConfig) -> Summary:
    """Measure an agent on a benchmark. A folder that holds this run already is resumed."""
    return complete(shard(config))


@flow(name="retry", task_runner=SHARD_THREADS, persist_result=False)
def retry(folder: Path, changes: dict[str, Any] | None = None) -> Summary:
    """Run only what a run's folder has left unfinished."""
    return complete(shard(stored_config(RunFolder(folder), changes or {}), retry=True))


@flow(name="check", task_runner=SHARD_THREADS, persist_result=False)
def check(runs: list[RunConfig]) -> CheckResult:
    """Run what `plan_check` gives, and name the tasks that cannot tell a fix from none."""
    for config in runs:
        run = shard(config)
        try:
            complete(run)
        except WorkRemains:
            # The result names the tasks with errors, but knows nothing of those that never ran.
            if not all(map(run.is_recorded, run.shards)):
                raise
    return read_check(runs)


def complete(run: Run) -> Summary:
    """run -> score -> merge, inside a flow. Raises WorkRemains if a shard failed."""
    with run.working(), dispatching(run.runtime) as execute:
        if run.stopping:
            return decide(run, execute)
        shards = [run_and_score.submit(run, each.index, execute) for each in run.shards]
        # Asking for a result at once would cancel the other shards at the first failure.
        wait(shards)
        failed = [each for each in shards if not each.state.is_completed()]
        if failed:
            raise _failure(run, [each.result(raise_on_failure=False) for each in failed])
        return merge(run, wait_for=shards)  # Which draws the arrows in the UI.


def _failure(run: Run, errors: list[object]) -> Exception:
    """The one error to raise for those of the shards: a refusal, else a bug, else WorkRemains."""
    if isinstance(run.runtime.stop.reason, Refused):
        return run.runtime.stop.reason
    for each in errors:
        if isinstance(each, Exception) and not isinstance(each, EvoshardError | OSError):
            return each
    return WorkRemains("\n".join(dict.fromkeys(map(str, errors))))
