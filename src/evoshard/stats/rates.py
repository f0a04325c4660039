"""One run's resolve rate with its interval, pass@k and pass^k."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

Z = statistics.NormalDist().inv_cdf(0.975)
# Beyond these, a value for every k would bury the summary.
_KS = (*range(1, 11), 16, 20, 25, 32, 50, 64, 100, 128, 200, 256, 500, 1000)


class Score(NamedTuple):
    """The passes and trials of one instance."""

    resolved: int
    trials: int

    @property
    def rate(self) -> float:
        return self.resolved / self.trials


def interval(scores: Collection[Score]) -> tuple[float, float]:
    """The 95% Wilson interval of the resolve rate, in which instances have equal weight.

    Repeats of an instance are not independent. The sample size is the one that gives the variance
    seen between instances, held between the number of instances and the number of trials.
    """
    alike = Counter(scores).items()
    trials = sum(count * each.trials for each, count in alike)
    rate = math.fsum(count * each.rate for each, count in alike) / len(scores)
    variance = (
        math.fsum(count * (each.rate - rate) ** 2 for each, count in alike) / len(scores) ** 2
    )
    varies = len({each.rate for each, _ in alike}) > 1
    size = rate * (1 - rate) / variance if varies else len(scores)
    size = min(max(size, len(scores)), trials)
    centre = rate + Z**2 / (2 * size)
    margin = Z * math.sqrt(rate * (1 - rate) / size + Z**2 / (4 * size**2))
    low, high = ((centre + sign * margin) / (1 + Z**2 / size) for sign in (-1, 1))
    return (0.0 if rate == 0 else low), (1.0 if rate == 1 else high)


def pass_at_k(scores: Collection[Score]) -> dict[int, float]:
    """By k, the chance that at least one of k attempts at an instance resolves it."""
    alike = Counter(scores).items()
    failures = {Score(trials - resolved, trials): count for (resolved, trials), count in alike}
    return {k: (len(scores) - total) / len(scores) for k, total in _all_of_k(failures).items()}


def pass_hat_k(scores: Collection[Score]) -> dict[int, float]:
    """By k, the chance that all of k attempts at an instance resolve it: pass^k."""
    return {k: total / len(scores) for k, total in _all_of_k(Counter(scores)).items()}


def _all_of_k(alike: Mapping[Score, int]) -> dict[int, float]:
    """The sum over instances of the share of their k-subsets of trials that hold only passes.

    That is unbiased, where the k-th power of a rate is not. It needs k trials of every instance.
    """
    fewest = min(each.trials for each in alike)
    return {
        k: math.fsum(
            count * (math.comb(each.resolved, k) / math.comb(each.trials, k))
            for each, count in alike.items()
        )
        for k in (*(k for k in _KS if k < fewest), fewest)
    }
