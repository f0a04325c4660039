"""The paired test and interval behind every verdict of `compare` and of a study's audit.

The test is the exact sign-flip (paired permutation) test, which on single passes and fails is
McNemar's. The unit of evidence is a task, however often it was repeated.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, TypeVar

from evoshard.stats.rates import Score, Z

Conclusion = Literal["improved", "inconclusive", "worse"]

LEVEL = 0.05
FEWEST_TASKS = 6
"""Fewer can give no verdict: five gains and no loss have p = 0.0625."""

# Additions, about a second's worth. A distribution that would take more is sampled.
_MOST_WORK = 300_000_000
_DRAWS = 100_000

_Key = TypeVar("_Key")
_Chances = tuple[tuple[Fraction, float], ...]
"""The differences that one task could have shown between equal agents, each with its chance."""


class Pair(NamedTuple):
    """The passes and trials of both runs on one task."""

    base: Score
    new: Score

    @property
    def difference(self) -> Fraction:
        base, new = self
        gap = new.resolved * base.trials - base.resolved * new.trials
        return Fraction(gap, base.trials * new.trials)


class Judgement(NamedTuple):
    """The mean difference, its 95% interval and the two-sided p-value.

    The verdict is inconclusive exactly when the interval holds 0, and when p is 0.05 or more.
    """

    difference: float
    interval: tuple[float, float]
    p_value: float
    verdict: Conclusion


class _Term(NamedTuple):
    """A distribution on whole numbers, and how many tasks have it."""

    steps: list[int]
    chances: list[float]
    times: int


def judge(pairs: Mapping[Pair, int]) -> Judgement:
    """Judge a new run against a base, given how many tasks had each pair of results.

    Flipping signs is unfair if the two sides have different numbers of trials: against a base that
    passes 9 times in 10, the same agent run once shows many small gains and a rare large loss. The
    result must then also be rare among all the ways to reassign each task's trials to the runs.
    """
    differences: Counter[Fraction] = Counter()
    for pair, count in pairs.items():
        differences[pair.difference] += count
    reassigned: Counter[_Chances] = Counter()
    if any(base.trials != new.trials for base, new in pairs):
        for pair, count in pairs.items():
            reassigned[_reassignments(pair)] += count
    return _judged(differences, reassigned)


def judge_differences(differences: Iterable[float]) -> Judgement:
    """The same for scores from 0 to 1: the new mean minus the base's, for each task.

    Both sides must have the same number of trials on a task.
    """
    # This undoes rounding, so that a third is a third and a tie of averages is no gain.
    exact: Counter[Fraction] = Counter()
    for each, count in Counter(differences).items():
        exact[Fraction(each).limit_denominator(10**9)] += count
    return _judged(exact, {})


def holm(p_values: Mapping[_Key, float]) -> set[_Key]:
    """The tests that are significant by Holm's method: the chance that any is false is 5%."""
    significant: set[_Key] = set()
    for key in sorted(p_values, key=p_values.__getitem__):
        if p_values[key] * (len(p_values) - len(significant)) >= LEVEL:
            break
        significant.add(key)
    return significant


def _judged(differences: Mapping[Fraction, int], reassigned: Mapping[_Chances, int]) -> Judgement:
    size, p = sum(differences.values()), 1.0
    if total := sum((count * each for each, count in differences.items()), Fraction()):
        flipped: Counter[_Chances] = Counter()
        for each, count in differences.items():
            if each:
                flipped[(-abs(each), 0.5), (abs(each), 0.5)] += count
        p = min(1.0, 2 * max(_tail(terms, total) for terms in (flipped, reassigned) if terms))
    # A normal interval with one gain and one loss added, as Bonett and Price do for paired
    # proportions. Without them, ten ties would prove the two sides equal.
    squares = 2 + math.fsum(count * each**2 for each, count in differences.items())
    difference, centre = float(total) / max(size, 1), float(total) / (size + 2)
    margin = Z * math.sqrt((squares / (size + 2) - centre**2) / (size + 2))
    low, high = centre - margin, centre + margin
    if (p < LEVEL) == (low <= 0 <= high):
        # The approximation contradicts the exact test. The test then places the end that is nearer
        # to 0: as many standard errors away as its p-value implies.
        seen = -statistics.NormalDist().inv_cdf(min(max(p / 2, 1e-300), 0.499))
        near = difference * (1 - Z / seen)
        low, high = (near, high) if difference > 0 else (low, near)
    verdict: Conclusion = "improved" if low > 0 else "worse" if high < 0 else "inconclusive"
    return Judgement(difference, (max(-1.0, low), min(1.0, high)), p, verdict)


def _reassignments(pair: Pair) -> _Chances:
    base, new = pair.base.trials, pair.new.trials
    passes = pair.base.resolved + pair.new.resolved
    return tuple(
        (Fraction(own, new) - Fraction(passes - own, base), chance)
        for own, chance in hypergeometric(passes, new, base).items()
    )


def hypergeometric(passes: int, own: int, others: int) -> dict[int, float]:
    """The chance of each number of passes among `own` trials, if the passes fall at random."""
    possible = range(max(0, passes - others), min(passes, own) + 1)
    every = _log_comb(own + others, passes)
    return {
        k: math.exp(_log_comb(own, k) + _log_comb(others, passes - k) - every) for k in possible
    }


def _log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _tail(terms: Mapping[_Chances, int], observed: Fraction) -> float:
    """The chance that a sum of independent terms is as far out as `observed`, on the same side."""
    sign = 1 if observed > 0 else -1
    # Each term is counted from its least value, in units that make all of them whole.
    goal, raised = sign * observed, []
    for chances, count in sorted(terms.items()):
        least = min(sign * value for value, _ in chances)
        goal -= count * least
        if len(chances) > 1:
            raised.append((sorted((sign * value - least, p) for value, p in chances), count))
    unit = common_unit([value for chances, _ in raised for value, _ in chances])
    whole = [
        _Term([int(value / unit) for value, _ in chances], [each for _, each in chances], count)
        for chances, count in raised
    ]
    if len(whole) == 1 and whole[0].chances == [0.5, 0.5]:
        return _binomial(whole[0].times, int(goal / unit))
    width = sum(max(term.steps) * term.times for term in whole)
    work = width * sum(len(term.steps) * term.times for term in whole) // 2
    return (_convolved if work <= _MOST_WORK else _sampled)(whole, int(goal / unit))


def common_unit(values: Sequence[Fraction]) -> Fraction:
    """The largest number of which all are whole multiples."""
    return Fraction(
        math.gcd(*(each.numerator for each in values)),
        math.lcm(*(each.denominator for each in values)),
    )


def _convolved(terms: Sequence[_Term], goal: int) -> float:
    import numpy as np

    sums = np.ones(1)
    for steps, chances, times in terms:
        for _ in range(times):
            before, sums = sums, np.zeros(len(sums) + max(steps))
            for step, chance in zip(steps, chances, strict=True):
                sums[step : step + len(before)] += chance * before
    return float(sums[goal:].sum())


def _binomial(tosses: int, goal: int) -> float:
    ways, total = 1, 0
    for tails in range(tosses - goal + 1):
        total += ways
        ways = ways * (tosses - tails) // (tails + 1)
    return total / (1 << tosses)


def _sampled(terms: Sequence[_Term], goal: int) -> float:
    """Seeded, so that the same records always give the same verdict."""
    import numpy as np

    random = np.random.default_rng(0)
    shares = np.zeros(_DRAWS)
    for steps, chances, times in terms:
        sizes = np.array([step / goal for step in steps])
        if times < len(steps):
            shares += random.choice(sizes, (_DRAWS, times), p=chances).sum(axis=1)
        else:
            shares += random.multinomial(times, chances, _DRAWS) @ sizes
    return (int((shares >= 1 - 1e-12).sum()) + 1) / (_DRAWS + 1)
