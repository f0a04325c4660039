"""Whether a subset of a run's tasks was chosen by that run's outcomes.

A run's failures include its bad luck, so any second run does better on them, even one of the same
agent: regression to the mean. On its passes, any second run does worse.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from evoshard.stats.paired import FEWEST_TASKS, hypergeometric

LEVEL = 0.001
"""Of each direction, so at most 1 random sample in 500 is taken for a chosen one."""
# Smaller groups are pooled, or a suite of one task a repository could not be tested at all.
_SMALLEST_GROUP = 10


class Task(NamedTuple):
    rate: float
    group: str | None
    """Such as its repository."""
    in_subset: bool


def chosen_by_outcome(tasks: Sequence[Task]) -> Literal["failures", "passes"] | None:
    """What the subset favours, or None if it could be a random sample within each group.

    This is the exact Cochran-Mantel-Haenszel test: Fisher's exact test, stratified by group. Whole
    groups therefore never count as chosen, however hard they are. With repeats, a pass is a task
    whose rate is above the run's mean.
    """
    import numpy as np

    subset = sum(task.in_subset for task in tasks)
    if not FEWEST_TASKS <= subset < len(tasks):
        return None
    mean = statistics.mean(task.rate for task in tasks)
    sizes = Counter(task.group for task in tasks)
    strata: defaultdict[str | None, list[tuple[bool, bool]]] = defaultdict(list)
    for rate, group, in_subset in tasks:
        strata[group if sizes[group] >= _SMALLEST_GROUP else None].append((rate > mean, in_subset))

    # Exactly the failures, or exactly the passes, count at a chance of 1 in 100 already.
    agreements = {passed == inside for own in strata.values() for passed, inside in own}
    if len(agreements) == 1 and math.comb(len(tasks), subset) > 100:
        return "passes" if agreements.pop() else "failures"

    chances, seen = np.ones(1), 0
    for own in strata.values():
        passes, inside = map(sum, zip(*own, strict=True))
        possible = hypergeometric(passes, inside, len(own) - inside)
        chances = np.convolve(chances, list(possible.values()))
        seen += own.count((True, True)) - min(possible)
    if chances[: seen + 1].sum() < LEVEL:
        return "failures"
    return "passes" if chances[seen:].sum() < LEVEL else None
