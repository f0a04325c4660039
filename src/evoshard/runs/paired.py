"""What a comparison of two runs and the audit of a study have in common."""

import math
import statistics
from typing import Literal

from evoshard.runs.rates import Z

Conclusion = Literal["improved", "inconclusive", "worse"]

LEVEL = 0.05
Z_POWER = statistics.NormalDist().inv_cdf(0.8)


def paired_interval(
    size: int, total: float, squares: float, whole: float = 1.0
) -> tuple[float, float]:
    """The 95% normal interval of a mean difference, from the differences' sum and sum of squares.

    One `whole` gain and one whole loss are added, as Bonett and Price do for paired proportions.
    Otherwise ten ties would prove the two sides equal.
    """
    centre = total / (size + 2)
    margin = Z * math.sqrt(((squares + 2 * whole**2) / (size + 2) - centre**2) / (size + 2))
    return max(-1.0, centre - margin), min(1.0, centre + margin)


def conclusion(low: float, high: float) -> Conclusion:
    return "improved" if low > 0 else "worse" if high < 0 else "inconclusive"
