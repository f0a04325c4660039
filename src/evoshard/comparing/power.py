"""How much more it would take to reach a verdict."""

import math
from collections.abc import Mapping

from evoshard.comparing.judging import sums
from evoshard.comparing.models import Needed
from evoshard.comparing.permutation import Pair, common_unit
from evoshard.runs.paired import Z_POWER
from evoshard.runs.rates import Score, Z

MOST_REPEATS = 100
FEWEST_TASKS = 6
"""Five gains and no loss have p = 0.0625, however often they are repeated."""


def needed(pairs: Mapping[Pair, int]) -> Needed | None:
    """What finds a difference like the one seen 4 times in 5. None if none was seen."""
    size, total, squares = sums(pairs)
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
    # What the noise does not explain is real: the agents are good at different instances.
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


def _tasks(gap: float, fixed: float, fresh: float, step: float) -> float:
    """The usual sample size of a paired test, with a continuity correction of one step.

    All the variance between instances raises the bar, but only what is drawn afresh adds luck.
    """
    spread = Z * math.sqrt(fixed + fresh + gap**2) + Z_POWER * math.sqrt(fresh)
    return ((spread + math.sqrt(spread**2 + 4 * gap * step)) / (2 * gap)) ** 2


def _noise(scores: list[tuple[Score, int]]) -> tuple[float, float] | None:
    """The variance between attempts at one instance: of a trial, and of the instance's rate."""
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
