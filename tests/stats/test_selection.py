import random

import pytest
from scipy import stats

from evoshard.stats.selection import Task, chosen_by_outcome


def tasks(inside, outside, group=lambda number: None):
    rates = [(rate, True) for rate in inside] + [(rate, False) for rate in outside]
    return [Task(rate, group(number), own) for number, (rate, own) in enumerate(rates)]


@pytest.mark.parametrize("group", [lambda number: None, str], ids=["one group", "a group each"])
def test_without_large_groups_it_is_fishers_exact_test(group):
    for passes in range(41):
        found = chosen_by_outcome(tasks([1] * passes + [0] * (40 - passes), [0, 1] * 50, group))
        p = {
            name: stats.fisher_exact([[passes, 40 - passes], [50, 50]], side).pvalue
            for name, side in (("failures", "less"), ("passes", "greater"))
        }
        assert found == next((name for name in p if p[name] < 0.001), None)


def test_exactly_the_failures_count_even_where_the_test_has_no_power():
    assert chosen_by_outcome(tasks([0] * 6, [1] * 4)) == "failures"
    assert chosen_by_outcome(tasks([0] * 6, [1])) is None
    assert chosen_by_outcome(tasks([0] * 6, [0] * 9)) is None
    assert chosen_by_outcome(tasks([0] * 6, [])) is None


def test_tasks_that_ever_or_always_failed_in_repeats_are_both_noticed():
    assert chosen_by_outcome(tasks([0, 1 / 3, 2 / 3] * 10, [1] * 30)) == "failures"
    assert chosen_by_outcome(tasks([0] * 20, [1 / 3, 2 / 3, 1] * 10)) == "failures"


def test_random_samples_are_spared():
    rng, held = random.Random(0), 0
    for _ in range(500):
        rates = [float(rng.random() < 0.2 + n % 4 / 5) for n in range(100)]
        sample = set(rng.sample(range(100), 40))
        own = [Task(rate, str(n % 4), n in sample) for n, rate in enumerate(rates)]
        held += bool(chosen_by_outcome(own))
    assert held <= 3
