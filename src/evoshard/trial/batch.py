"""Many trials: the workers take them in turn, until all have ended or the run has to stop."""

import contextlib
from collections.abc import Sequence

from evoshard.errors import WorkRemains
from evoshard.files.urls import is_url
from evoshard.progress import listener
from evoshard.store.layout import Store
from evoshard.threads import in_parallel
from evoshard.trial.config import TrialConfig
from evoshard.trial.lifecycle import Execute, TrialRunner, run_trial
from evoshard.trial.records import Record
from evoshard.trial.runtime import Runtime


def run_trials(
    runtime: Runtime, configs: Sequence[TrialConfig], execute: Execute = run_trial
) -> list[Record]:
    """Have the runtime's workers run these trials, each once its image is here.

    Returns the records of those that ended in an error. If the run stopped before all had ended,
    it raises the reason.
    """
    errors, left = [], []

    def take(config: TrialConfig) -> None:
        _mind_the_cap(runtime)
        result = execute(config)
        for notice in result.notices:
            runtime.notice(notice)
        if result.stop_reason:
            runtime.stop.drain(result.stop_reason)
        if not result.record:
            left.append(config)
            return
        listener().finished(result.record)
        if result.record.status == "error":
            errors.append(result.record)
        if runtime.streak:
            runtime.streak.note(result.record, Store(config.folder).trial(*config.trial))
        _mind_the_cap(runtime, result.record, is_free=runtime.agent(config).is_free)

    if runtime.images:
        needs = list(zip(configs, _images_needed(runtime, configs), strict=True))
        runtime.images.each(runtime.pool.each, take, needs)
    else:
        runtime.pool.each(take, configs)
    if not runtime.sandboxes.tidy():  # An engine that is away still has containers of ours.
        with contextlib.suppress(WorkRemains):
            runtime.policy.wait_for_engine()
            runtime.sandboxes.tidy()
    if runtime.stop.reason and (left or (runtime.streak and runtime.streak.reopened)):
        raise runtime.stop.reason
    return errors


def _images_needed(runtime: Runtime, configs: Sequence[TrialConfig]) -> list[str | None]:
    """Each takes a read of the trial's rollout, so those in a bucket are read many at a time."""

    def image(config: TrialConfig) -> str | None:
        return TrialRunner(config).image()

    return in_parallel(image, configs) if is_url(runtime.folder) else list(map(image, configs))


def _mind_the_cap(runtime: Runtime, record: Record | None = None, *, is_free: bool = False) -> None:
    """Start no more trials at the cap, or once a record shows that no cap could hold."""
    if runtime.max_cost is None or runtime.stop_at_cap():
        return
    if record and record.cost_usd is None and record.agent_seconds is not None:
        runtime.notice("The agent reports no cost, or only part, so the cap cannot hold.")
        if record.agent_exit == "finished" and not runtime.spent_usd and not is_free:
            runtime.stop.drain(
                WorkRemains(
                    "The agent has reported no cost at all, so no more trials start. "
                    "Have it report its cost (see docs/reference/agents.md), "
                    "or repeat `evoshard run` without --max-cost."
                )
            )
