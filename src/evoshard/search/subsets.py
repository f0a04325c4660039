"""Which training instances a candidate is run on."""

import random
from collections.abc import Callable, Sequence

Subset = Callable[[Sequence[float], int, random.Random], Sequence[int]]
"""Given what a trial on each instance is worth, a size and a generator: that many positions.

The instances are in a random order that stays the same throughout a study.
"""

# Choosing the very best every time would fit the search to a handful of instances.
_SHARPNESS = 3


def fixed(worth: Sequence[float], size: int, rng: random.Random) -> list[int]:
    """The same instances every time."""
    return list(range(size))


def informative(worth: Sequence[float], size: int, rng: random.Random) -> list[int]:
    """A weighted sample that favours the instances on which candidates may differ."""
    waits = [rng.expovariate(1) / (each**_SHARPNESS + 1e-300) for each in worth]
    return sorted(range(len(worth)), key=waits.__getitem__)[:size]


SUBSETS: dict[str, Subset] = {"fixed": fixed, "informative": informative}
