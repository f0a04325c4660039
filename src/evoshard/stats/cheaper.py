"""The test of "as good and cheaper": no worse than a margin, at a lower cost.

Each half is one end of a 95% interval, and the claim needs both. It is then false no more often
than the half that is untrue errs (an intersection-union test), so neither needs a correction.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from evoshard.stats.paired import FEWEST_TASKS, Conclusion
from evoshard.stats.power import Z_POWER
from evoshard.stats.rates import Z
from evoshard.stats.sequential import RERUN_DISCORDANT, bisect, share_lost


class CostFinding(BaseModel):
    """What the audit of a cheaper champion found."""

    model_config = ConfigDict(frozen=True)

    margin: float
    """The loss in score that was allowed, from 0 to 1."""
    as_good: bool
    """Whether the interval of the difference in score rules out a larger loss."""
    cheaper: bool
    """Whether the interval of the ratio lies under 1."""
    ratio: float | None
    """The champion's cost over the seed's. None if a cost is unknown, or the seed's is 0."""
    interval: tuple[float, float] | None
    """The ratio's, at 95%. None also for fewer than 6 tasks."""
    unpriced_tasks: int
    """Those on which a trial's cost is unknown. With any, nothing is said of the cost."""


class CheaperJudgement(NamedTuple):
    verdict: Conclusion
    """`worse` if it is shown to lose more than the margin, or to cost more."""
    difference: float
    interval: tuple[float, float]
    cost: CostFinding


def judge_cheaper(
    differences: Sequence[float], costs: Sequence[tuple[float | None, float | None]], margin: float
) -> CheaperJudgement:
    """By task: the new score minus the base's, and the base's cost with the new one."""
    low, high = _score_interval(differences)
    known = [(base, new) for base, new in costs if base is not None and new is not None]
    ratio = interval = None
    # Unknown costs are not left out, since they may be the high ones, such as a timeout's.
    if len(known) == len(costs) and (total := math.fsum(base for base, _ in known)):
        ratio = math.fsum(new for _, new in known) / total
        interval = _ratio_interval(known) if len(known) >= FEWEST_TASKS else None
    cost = CostFinding(
        margin=margin,
        as_good=low > -margin,
        cheaper=bool(interval and interval[1] < 1),
        ratio=ratio,
        interval=interval,
        unpriced_tasks=len(costs) - len(known),
    )
    is_worse = high < -margin or bool(interval and interval[0] > 1)
    verdict: Conclusion = "worse" if is_worse else "inconclusive"
    difference = math.fsum(differences) / max(len(differences), 1)
    return CheaperJudgement(
        "improved" if cost.as_good and cost.cheaper else verdict, difference, (low, high), cost
    )


def tasks_needed(margin: float) -> tuple[int, int]:
    """To show an equal agent within the margin: if every task ties, and 4 times in 5 if it is as
    noisy as real agents are."""
    noisy = (Z + Z_POWER) ** 2 * max(RERUN_DISCORDANT, margin) / margin**2
    fewest = max(math.ceil(Z**2 * (1 - margin) / margin), FEWEST_TASKS)
    return fewest, max(math.ceil(noisy), fewest)


def _score_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Tango's score interval. Unlike the usual one, it holds for a true difference other than 0."""
    if not (tasks := len(differences)):
        return -1.0, 1.0
    mean = math.fsum(differences) / tasks
    gains = math.fsum(each**2 for each in differences if each > 0) / tasks
    losses = math.fsum(each**2 for each in differences if each < 0) / tasks

    def z(true: float) -> float:
        implied = 2 * share_lost(gains, losses, true) + true * (1 - true)
        variance = max(implied, gains + losses - mean**2, 1e-30)
        return (mean - true) / math.sqrt(variance / tasks)

    return (
        bisect(lambda true: z(true) > Z, -1.0, mean, steps=30),
        bisect(lambda true: z(true) > -Z, mean, 1.0, steps=30),
    )


def _ratio_interval(costs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    high = _upper_bound(costs)
    is_free = not any(new for _, new in costs)
    return 0.0 if is_free else 1 / _upper_bound([(new, base) for base, new in costs]), high


def _upper_bound(costs: Sequence[tuple[float, float]]) -> float:
    """Of the ratio of the mean costs, by the delta method on its logarithm.

    Costs have a long tail, and a sample that has missed it looks both cheap and precise. So one
    task is added on which the new agent costs the most that was seen.
    """
    costs = [*costs, (statistics.fmean(base for base, _ in costs), max(map(max, costs)))]
    old_mean, new_mean = map(statistics.fmean, zip(*costs, strict=True))
    freedom = len(costs) - 1
    squares = math.fsum((new / new_mean - base / old_mean) ** 2 for base, new in costs)
    student = Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2)
    return new_mean / old_mean * math.exp(student * math.sqrt(squares / freedom / len(costs)))
