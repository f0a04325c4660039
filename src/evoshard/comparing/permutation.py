"""Exact paired tests. The unit of evidence is an instance, however often it was repeated."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from evoshard.runs.rates import Score

# Additions, about a second's worth. A distribution that would take more is sampled.
_MOST_WORK = 300_000_000
_DRAWS = 100_000

_Chances = tuple[tuple[Fraction, float], ...]
"""The differences that one instance could have shown, each with its chance."""


class Pair(NamedTuple):
    base: Score
    new: Score

    @property
    def difference(self) -> Fraction:
        base, new = self
        gap = new.resolved * base.trials - base.resolved * new.trials
        return Fraction(gap, base.trials * new.trials)


class _Term(NamedTuple):
    """A distribution on whole numbers, and how many instances have it."""

    steps: list[int]
    chances: list[float]
    times: int


def p_value(pairs: Mapping[Pair, int]) -> float:
    """Two-sided, given how many instances had each pair of scores.

    If the runs are alike, an instance's two results could as well have been swapped. With one trial
    a side, that is McNemar's exact test.

    One trial cannot be swapped for ten: against a base that passes 9 times in 10, the same agent
    run once shows many small gains and a rare large loss. So where the numbers differ, the result
    must also be rare among all the ways to deal each instance's trials to the two runs.
    """
    observed = sum((count * pair.difference for pair, count in pairs.items()), Fraction())
    if not observed:
        return 1.0
    swapped: Counter[_Chances] = Counter()
    for pair, count in pairs.items():
        if size := abs(pair.difference):
            swapped[(-size, 0.5), (size, 0.5)] += count
    tail = _tail(swapped, observed)
    if any(base.trials != new.trials for base, new in pairs):
        dealt: Counter[_Chances] = Counter()
        for pair, count in pairs.items():
            dealt[_deals(pair)] += count
        tail = max(tail, _tail(dealt, observed))
    return min(1.0, 2 * tail)


def _deals(pair: Pair) -> _Chances:
    """The number of an instance's passes that fall to the new run is hypergeometric."""
    base, new = pair.base.trials, pair.new.trials
    passes = pair.base.resolved + pair.new.resolved
    possible = range(max(0, passes - base), min(passes, new) + 1)
    logs = [_log_comb(new, own) + _log_comb(base, passes - own) for own in possible]
    most = max(logs)
    ways = [math.exp(each - most) for each in logs]
    total = math.fsum(ways)
    return tuple(
        (Fraction(own, new) - Fraction(passes - own, base), each / total)
        for own, each in zip(possible, ways, strict=True)
    )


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
            raised.append(([(sign * value - least, chance) for value, chance in chances], count))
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
