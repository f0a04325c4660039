import math
import random
from collections import Counter

import numpy as np
import pytest

from evoshard.search.measures import Features
from evoshard.search.selection import Standing, archive, pareto_front, survivors, tournament
from evoshard.search.settings import Weights
from evoshard.search.strategy import fitness
from evoshard.search.subsets import informative

NAN = math.nan


def standing(number, score, cost=1.0, nodes=1):
    return Standing(number, score, score, cost, nodes, Features(nodes, 0, nodes, 0))


def numbers(standings):
    return [each.number for each in standings]


def fit(*columns, **weights):
    return fitness(Weights(**weights), *map(np.array, columns)).tolist()


def test_fitness_weighs_score_hygiene_cost_and_complexity():
    columns = [0.5, 0.5], [1.0, 0.25], [2.0, 6.0], [0.0, 0.2]
    assert fit(*columns) == pytest.approx([0.3 + 0.2 + 0.05 + 0.1, 0.3 + 0.05 + 0.025 + 0.08])
    assert fit(*columns, benchmark=3, hygiene=1, cost=0, complexity=0) == [0.625, 0.4375]


def test_what_was_not_measured_neither_helps_nor_hurts():
    assert fit([1.0], [NAN], [NAN], [0.0]) == [1]
    cheap, dear, silent = fit([0.5] * 3, [1.0] * 3, [1.0, 3.0, NAN], [0.0] * 3)
    assert cheap > silent > dear


def test_the_pareto_front_prefers_cheaper_and_smaller():
    pool = [
        standing(0, 0.5),
        standing(1, 0.5, nodes=4),
        standing(2, 0.5, cost=2),
        standing(3, 0.7, cost=5, nodes=6),
        standing(4, 0.3, cost=0.1),
        standing(5, 0.5, cost=NAN),
    ]
    assert numbers(pareto_front(pool)) == [3, 0, 4]


def test_the_archive_keeps_the_best_of_each_shape_beside_the_population():
    pool = [standing(0, 0.5), standing(1, 0.6), standing(2, 0.1, nodes=2), standing(3, 0.4)]
    assert numbers(archive(pool).values()) == [1, 2]
    assert numbers(survivors(pool, population=2)) == [1, 0, 2]


def test_a_tournament_favours_the_fit_and_leaves_others_a_chance():
    pool, rng = [standing(n, n / 10) for n in range(4)], random.Random(0)
    wins = Counter(tournament(pool, 3, rng).number for _ in range(500))
    assert wins[3] > wins[2] > wins[1] > wins[0] > 0


def test_informative_subsets_favour_close_calls():
    rng = random.Random(0)
    chosen = Counter(i for _ in range(100) for i in informative([0.25, 0.02, 0.2, 0], 2, rng))
    assert chosen.total() == 200 and chosen[0] + chosen[2] > 195
