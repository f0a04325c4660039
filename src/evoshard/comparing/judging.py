"""From paired scores to a difference, an interval and a verdict that agree with each other."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

from evoshard.comparing.permutation import Pair, p_value
from evoshard.runs.paired import LEVEL, Conclusion, conclusion, paired_interval
from evoshard.runs.rates import Z


class Judgement(NamedTuple):
    difference: float
    interval: tuple[float, float]
    p_value: float
    verdict: Conclusion


def judge(pairs: Mapping[Pair, int]) -> Judgement:
    """Judge the new run, given how many instances had each pair of scores."""
    size, total, squares = sums(pairs)
    difference, p = total / size, p_value(pairs)
    low, high = paired_interval(size, total, squares)
    if (p < LEVEL) == (low <= 0 <= high):
        # Near the threshold this approximation can differ from the exact test, which then places
        # the end that is nearer to 0: as many standard errors away as its p-value implies.
        seen = -statistics.NormalDist().inv_cdf(min(max(p / 2, 1e-300), 0.499))
        near = difference * (1 - Z / seen)
        low, high = (near, high) if difference > 0 else (low, near)
    return Judgement(difference, (max(-1.0, low), min(1.0, high)), p, conclusion(low, high))


def sums(pairs: Mapping[Pair, int]) -> tuple[int, float, float]:
    """The number of instances, the sum of their differences, and the sum of the squares."""
    differences = [(pair.difference, count) for pair, count in pairs.items()]
    return (
        sum(pairs.values()),
        float(sum(count * each for each, count in differences)),
        float(sum(count * each**2 for each, count in differences)),
    )
