"""Which instances a study trains on and which it holds out, and what its audit can then show."""

import random

from evoshard.errors import Refused, counted, listing
from evoshard.stats.paired import FEWEST_TASKS
from evoshard.stats.power import detectable_gain
from evoshard.studies.audit import margin_statement, stopping_rule
from evoshard.studies.config import SPLITS, StudyConfig
from evoshard.suites.base import Suite

HOLDOUT_FRACTION = 0.4


def with_splits(config: StudyConfig, suite: Suite | None) -> StudyConfig:
    """A copy with both lists. One that is not given is what the other leaves of the tasks.

    A holdout fraction is drawn from the training instances if they are listed, else from all.
    """
    training, holdout = set(config.training), set(config.holdout)
    if suite:
        for name in SPLITS:
            suite.select(getattr(config, name), name)
    everything = set(suite.instances) if suite else training
    if config.holdout_fraction or config.holdout_newest or not (training or holdout):
        pool = sorted(training or everything)
        size = max(1, round(len(pool) * (config.holdout_fraction or HOLDOUT_FRACTION)))
        if config.holdout_newest:
            holdout = set(_by_date(pool, suite)[-size:])
        else:
            holdout = set(random.Random(f"holdout {config.random_seed}").sample(pool, size))
        training = set(pool) - holdout
    else:
        training, holdout = training or everything - holdout, holdout or everything - training
    for name, ids in zip(SPLITS, (training, holdout), strict=True):
        if not ids:
            raise Refused(
                f"No task is left for {name}. A study needs some tasks to train on and others to "
                "hold out, so give more tasks or divide them differently."
            )
    lists = dict(zip(SPLITS, (tuple(sorted(training)), tuple(sorted(holdout))), strict=True))
    return config.model_copy(update=lists | {"holdout_fraction": None, "holdout_newest": False})


def _by_date(ids: list[str], suite: Suite | None) -> list[str]:
    """Oldest first. Tasks of the same date keep the suite's order."""
    wanted, instances = set(ids), suite.instances.values() if suite else ()
    dates = {each.id: each.date for each in instances if each.date and each.id in wanted}
    if undated := [each for each in ids if each not in dates]:
        raise Refused(
            f"holdout_newest needs each task's date, and {listing(undated, 3)} has none. "
            "Add `date:` in tasks.yaml, or leave holdout_newest out."
        )
    return sorted(dates, key=dates.__getitem__)


def order_warnings(config: StudyConfig, suite: Suite | None) -> list[str]:
    """Tasks that come from one history each start with the fixes of all earlier ones."""
    if not suite:
        return []
    training = [each for each in suite.select(config.training) if each.date]
    holdout = [each for each in suite.select(config.holdout) if each.date]
    newest = {each.repo: each.date for each in sorted(training, key=lambda each: str(each.date))}
    older = [each.id for each in holdout if str(each.date) < str(newest.get(each.repo, ""))]
    told = (
        f"Training tasks are newer than {counted(len(older), 'holdout task')}, so their "
        "repositories may hold those fixes and tests. Give --holdout-newest."
    )
    return [told] if older else []


def check_budget(config: StudyConfig) -> None:
    size, holdout = min(config.subset_size, len(config.training)), len(config.holdout)
    generation, audit = config.population * size, config.audit_rollouts
    generation += config.population - 1 if config.agent else 0  # Each child takes an edit.
    if (cap := config.budget.rollouts) and cap < generation + audit:
        raise Refused(
            f"The budget of {counted(cap, 'rollout')} cannot buy one generation "
            f"({config.population} candidates on {counted(size, 'task')}: {generation:,}) and the "
            f"audit (champion and seed on {counted(holdout, 'holdout task')}: {audit:,}). "
            f"Raise it to {generation + audit:,} or more, or shrink population or the holdout."
        )


def power_statement(config: StudyConfig) -> str:
    holdout = len(config.holdout)
    early = ", and stops once its verdict is clear" if stopping_rule(config) else ""
    reserved = (
        f"The audit has {config.audit_rollouts:,} rollouts reserved{early}. "
        f"With {counted(holdout, 'holdout task')} it"
    )
    if config.objective == "cheaper":
        return f"{reserved} {margin_statement(config)}"
    if gain := detectable_gain(holdout):
        return (
            f"{reserved} can detect a true gain of about {100 * gain:.0f} points or more "
            "(80% power). A smaller one will likely read as inconclusive."
        )
    return (
        f"{reserved} cannot detect any gain, and will be inconclusive. "
        f"Hold out {FEWEST_TASKS} or more."
    )
