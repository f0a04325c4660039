"""From paired scores to a difference, an interval and a verdict that agree with each other."""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from evoshard.comparing.models import Verdict
from evoshard.comparing.permutation import Pair, p_value
from evoshard.runs.rates import Z

LEVEL = 0.05


class Judgement(NamedTuple):
    difference: float
    interval: tuple[float, float]
    p_value: float
    verdict: Verdict


def judge(pairs: Mapping[Pair, int]) -> Judgement:
    """Judge the new run, given how many instances had each pair of scores."""
    size, total, squares = sums(pairs)
    difference, p = total / size, p_value(pairs)
    # One whole gain and one whole loss are added, as Bonett and Price do for paired proportions.
    # Otherwise ten ties would prove the runs equal.
    centre = total / (size + 2)
    margin = Z * math.sqrt(((squares + 2) / (size + 2) - centre**2) / (size + 2))
    low, high = centre - margin, centre + margin
    if (p < LEVEL) == (low <= 0 <= high):
        # Near the threshold this approximation can differ from the exact test, which then places
        # the end that is nearer to 0: as many standard errors away as its p-value implies.
        seen = -statistics.NormalDist().inv_cdf(min(max(p / 2, 1e-300), 0.499))
        near = difference * (1 - Z / seen)
        low, high = (near, high) if difference > 0 else (low, near)
    verdict: Verdict = "improved" if low > 0 else "worse" if high < 0 else "inconclusive"
    return Judgement(difference, (max(-1.0, low), min(1.0, high)), p, verdict)


def sums(pairs: Mapping[Pair, int]) -> tuple[int, float, float]:
    """The number of instances, the sum of their differences, and the sum of the squares."""
    differences = [(pair.difference, count) for pair, count in pairs.items()]
    return (
        sum(pairs.values()),
        float(sum(count * each for each, count in differences)),
        float(sum(count * each**2 for each, count in differences)),
    )
