"""Selection: the population, the MAP-Elites archive, tournaments and the Pareto front."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from evoshard.search.measures import Features


class Standing(NamedTuple):
    """A candidate's current fitness, with the figures that selection needs."""

    number: int
    fitness: float
    score: float
    cost: float
    """Dollars a rollout; NaN if unknown."""
    nodes: int
    features: Features


def ranked(standings: Sequence[Standing]) -> list[Standing]:
    """The fittest first. A tie goes to the older, so that nothing displaces the seed for free."""
    return sorted(standings, key=lambda each: (-each.fitness, each.number))


def archive(standings: Sequence[Standing]) -> dict[Features, Standing]:
    """The fittest candidate of each depth, fork degree, agent count and gate count."""
    elites: dict[Features, Standing] = {}
    for each in ranked(standings):
        elites.setdefault(each.features, each)
    return elites


def survivors(standings: Sequence[Standing], population: int) -> list[Standing]:
    """The population and the archive's elites, with the champion first."""
    kept = [*ranked(standings)[:population], *archive(standings).values()]
    return list({each.number: each for each in kept}.values())


def tournament(entrants: Sequence[Standing], size: int, rng: random.Random) -> Standing:
    return ranked(rng.choices(entrants, k=size))[0]


def pareto_front(standings: Sequence[Standing]) -> list[Standing]:
    """Those that no other matches in score, cost and size at once, by falling score.

    A cost that is unknown counts as the highest.
    """

    def costs(each: Standing) -> tuple[float, int]:
        return math.inf if math.isnan(each.cost) else each.cost, each.nodes

    front: list[Standing] = []
    for each in sorted(standings, key=lambda s: (-s.score, *costs(s), s.number)):
        cost, nodes = costs(each)
        if not any(c <= cost and n <= nodes for c, n in map(costs, front)):
            front.append(each)
    return front
