"""From what was measured of candidates to one number each."""

import numpy as np

from evoshard.search.ratings import Floats
from evoshard.search.settings import Weights


def fitness(
    weights: Weights, score: Floats, hygiene: Floats, cost: Floats, complexity: Floats
) -> Floats:
    """The weighted mean of score, hygiene, 1 - cost and 1 - complexity, for each candidate.

    `cost` is in dollars a rollout. It counts as cost / (cost + the first candidate's), which is
    1/2 at the seed's price. NaN marks what was not measured: a part that is NaN for all is left
    out, and one that is NaN for some takes the others' mean, so that silence does not pay.
    """
    known = cost[~np.isnan(cost)]
    # A seed that costs nothing sets no scale, so the first that costs something does.
    scale = next(iter(known[known > 0]), 1.0)
    parts = (
        (weights.benchmark, score),
        (weights.hygiene, hygiene),
        (weights.cost, 1 - cost / (cost + scale)),
        (weights.complexity, 1 - complexity),
    )
    total, weight_sum = np.zeros(len(score)), 0.0
    for weight, values in parts:
        if weight and not (missing := np.isnan(values)).all():
            total += weight * np.where(missing, values[~missing].mean(), values)
            weight_sum += weight
    return total / weight_sum
