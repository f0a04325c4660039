"""Whether the champion beats the seed, from paired results on instances that neither has seen."""

import math
import statistics
from collections.abc import Sequence

from evoshard.files.settings import StrictModel
from evoshard.runs.paired import LEVEL, Z_POWER, Conclusion, conclusion, paired_interval
from evoshard.runs.rates import Z

OVERFIT = 0.15
# The share of tasks on which two related agents are taken to differ.
_DISCORDANT = 0.23
# Five gains and no loss is the least that passes the test. Where 6.7 are expected,
# five or more are seen 4 times in 5.
_FEWEST_GAINS, _EXPECTED_GAINS = 5, 6.7
_GRID = 60


class Audit(StrictModel):
    pairs: int
    """Instances. The repeats of one are averaged, and make one pair."""
    gained: int
    lost: int
    difference: float
    interval: tuple[float, float]
    """95%. It holds 0 exactly when the verdict is inconclusive."""
    p_value: float
    verdict: Conclusion


def audit(differences: Sequence[float]) -> Audit:
    """Judge the champion's score minus the seed's, given for each instance."""
    # What is left of a tie after averaging must not count as a gain.
    differences = [round(each, 12) for each in differences]
    p_value = _p_value([each for each in differences if each])
    largest = max(map(abs, differences), default=0) or 1.0
    squares = math.fsum(each**2 for each in differences)
    low, high = paired_interval(len(differences), math.fsum(differences), squares, largest)
    if p_value > LEVEL:
        low, high = min(low, 0.0), max(high, 0.0)
    return Audit(
        pairs=len(differences),
        gained=sum(each > 0 for each in differences),
        lost=sum(each < 0 for each in differences),
        difference=statistics.fmean(differences or [0]),
        interval=(low, high),
        p_value=p_value,
        verdict=conclusion(low, high),
    )


def is_overfit(train: float, holdout: float) -> bool:
    """This fires by chance on small sets, so it is reported and decides nothing."""
    return train > 0 and (train - holdout) / train > OVERFIT + 1e-12


def detectable_gain(pairs: int) -> float | None:
    """The true gain that an audit finds about 4 times in 5; None if it could find none."""
    if pairs < _FEWEST_GAINS:
        return None
    z = Z + Z_POWER
    return min(1.0, max(z * math.sqrt(_DISCORDANT / (pairs + z**2)), _EXPECTED_GAINS / pairs))


def _p_value(differences: Sequence[float]) -> float:
    """The two-sided mid-p of the sign-flip test, which on passes and fails is McNemar's.

    If the two are equal, each difference is as likely to have the other sign. A mid-p of 5% here
    implies an exact one-sided p of 5% or less, whatever the number of pairs.
    """
    import numpy as np

    if not differences:
        return 1.0
    # Sizes are rounded to a grid. The test stays exact, as the rounding is blind to signs.
    largest = max(map(abs, differences))
    sizes = [max(1, round(abs(each) / largest * _GRID)) for each in differences]
    unit = math.gcd(*sizes)
    chances = np.ones(1)
    for size in sizes:
        padding = np.zeros(size // unit)
        chances = (np.append(chances, padding) + np.append(padding, chances)) / 2
    gains = sum(size for size, each in zip(sizes, differences, strict=True) if each > 0) // unit
    tail = min(chances[:gains].sum(), chances[gains + 1 :].sum()) + chances[gains] / 2
    return min(1.0, 2 * float(tail))
