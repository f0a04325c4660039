"""Sample sizes of the paired test, for 80% power: finding a true difference 4 times in 5."""

import math
import statistics
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict

from evoshard.stats.paired import FEWEST_TASKS, Pair, common_unit
from evoshard.stats.rates import Score, Z

MOST_REPEATS = 100
DISCORDANT = 0.23
"""The share of tasks on which two related agents are assumed to differ, before either has run."""
Z_POWER = statistics.NormalDist().inv_cdf(0.8)


class Needed(BaseModel):
    """Two ways to a likely verdict, if the true difference is the one that was seen."""

    model_config = ConfigDict(frozen=True)

    tasks: int
    """Paired tasks in all, with the repeats as they are."""
    more_trials: int
    """What the added tasks take, over both runs."""
    repeats: int | None
    """Or this many repeats of the same tasks in each run; None if no number is enough."""
    noise_measured: bool
    """Whether both runs have repeats. If not, `repeats` is the best case."""


def detectable_gain(tasks: int, z: float = Z) -> float | None:
    """The least true gain, in whole points, that so many tasks are likely to show. None if none."""
    gains = (points / 100 for points in range(1, 101))
    found = (g for g in gains if _tasks(g, 0.0, max(DISCORDANT, g) - g**2, 1.0, z) <= tasks)
    return next(found, None)


def needed(pairs: Mapping[Pair, int]) -> Needed | None:
    """What it would take to show a difference like the one seen. None if none was seen."""
    size = sum(pairs.values())
    total, squares = (
        float(sum(count * pair.difference**power for pair, count in pairs.items()))
        for power in (1, 2)
    )
    if not total:
        return None
    gap = abs(total) / size
    variance = max(0.0, squares / size - gap**2)
    step = float(common_unit([pair.difference for pair in pairs]))
    tasks = max(math.ceil(_tasks(gap, 0.0, variance, step)), FEWEST_TASKS, size + 1)
    trials = sum(count * (base.trials + new.trials) for (base, new), count in pairs.items())

    sides = [[(pair[side], count) for pair, count in pairs.items()] for side in (0, 1)]
    measured = [each for each in map(_noise, sides) if each is not None]
    noise = sum(of_trial for of_trial, _ in measured)
    # What the noise does not explain is real: the agents are good at different tasks.
    lasting = max(0.0, variance - sum(of_mean for _, of_mean in measured))
    if len(measured) < len(sides):  # A single trial cannot tell the two apart. Assume the best.
        noise, lasting = noise + lasting, 0.0
    fewest = min(score.trials for pair in pairs for score in pair)
    enough = (
        repeats
        for repeats in range(fewest + 1, MOST_REPEATS + 1)
        if _tasks(gap, lasting, noise / repeats, 1 / repeats) <= size
    )
    return Needed(
        tasks=tasks,
        more_trials=math.ceil((tasks - size) * trials / size),
        repeats=next(enough, None) if noise and size >= FEWEST_TASKS else None,
        noise_measured=len(measured) == len(sides),
    )


def _tasks(gap: float, fixed: float, fresh: float, step: float, z: float = Z) -> float:
    """The usual sample size of a paired test, with a continuity correction of one step.

    `fresh` is the variance that a further run would draw anew. `fixed` is the variance that it
    would repeat, which widens the test's threshold but does not make the result vary.
    """
    spread = z * math.sqrt(fixed + fresh + gap**2) + Z_POWER * math.sqrt(fresh)
    return ((spread + math.sqrt(spread**2 + 4 * gap * step)) / (2 * gap)) ** 2


def _noise(scores: list[tuple[Score, int]]) -> tuple[float, float] | None:
    """The variance between attempts at one task: of a trial, and of the task's rate."""
    size = sum(count for _, count in scores)
    repeated = [(score, count) for score, count in scores if score.trials > 1]
    known = sum(count for _, count in repeated)
    if 2 * known < size:
        return None
    of_trial = math.fsum(
        count * score.rate * (1 - score.rate) * score.trials / (score.trials - 1) / known
        for score, count in repeated
    )
    return of_trial, of_trial * math.fsum(count / score.trials for score, count in scores) / size
