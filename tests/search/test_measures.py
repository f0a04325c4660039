import random
from itertools import combinations

import pytest

from evoshard.search import measures
from evoshard.search.measures import SMALLEST_EDIT, complexity, diversity, features, shape
from evoshard.workflows.roles import PROMPTS
from tests.search.graphs import SEED, SOLO, TANGLE, agent, children, edited, lineage, only, workflow


def distance(one, other):
    return measures.distance(shape(one), shape(other))


def test_features_are_depth_fork_degree_agents_and_gates():
    assert [features(w) for w in (SOLO, SEED, TANGLE)] == [(1, 0, 1, 0), (4, 0, 3, 1), (7, 2, 4, 1)]


def test_complexity_grows_with_nodes_and_loops():
    no_loop = SEED.changed(edges=SEED.edges[:-1])
    assert 0 == complexity(SOLO) < complexity(no_loop) < complexity(SEED) < complexity(TANGLE) < 1


def test_distance_counts_nodes_edges_fields_and_words():
    advised = workflow({"a": agent("researcher", writes=["n"]), "b": agent("builder", reads=["n"])})
    assert distance(SOLO, advised) == 1 + 2 * SMALLEST_EDIT
    assert distance(SEED, edited(SEED, "builder", max_steps=5, model="x")) == 2 * SMALLEST_EDIT
    longer = edited(SEED, "builder", prompt_template=PROMPTS["builder"] + " Hurry.")
    other = edited(SEED, "builder", prompt_template="Hurry.")
    assert SMALLEST_EDIT < distance(SEED, longer) < distance(SEED, other) < 1


def test_distance_is_the_same_both_ways_round():
    for one, other in combinations(lineage(SEED, random.Random(0), 12), 2):
        assert distance(one, other) == distance(other, one) >= distance(one, one) == 0


def test_every_change_of_a_prompt_or_parameter_is_a_new_shape():
    assert all(shape(c.workflow) != shape(SEED) for c in children(SEED, only("parameter"), 100))


def test_other_names_and_spacing_are_the_same_shape():
    spaced = PROMPTS["builder"].replace(". ", ".\n")
    assert shape(workflow({"other": agent("builder", prompt_template=spaced)})) == shape(SOLO)
    assert shape(edited(SOLO, "build", max_steps=5)) != shape(SOLO)


def test_diversity_runs_from_clones_to_strangers():
    assert diversity([]) == diversity([SEED]) == diversity([SEED, SEED]) == 0
    assert diversity([SEED, edited(SEED, "builder", max_steps=5)]) == pytest.approx(0.2)
    assert 0.8 < diversity([SOLO, SEED, TANGLE]) < 1
