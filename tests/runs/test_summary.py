import pytest
from scipy.stats import binomtest

from evoshard.runs.rates import Score, interval


@pytest.mark.parametrize(("resolved", "total"), [(0, 5), (1, 1), (22, 30), (344, 500), (72, 72)])
def test_the_interval_is_wilsons(resolved, total):
    expected = binomtest(resolved, total).proportion_ci(method="wilson")
    outcomes = [Score(number < resolved, 1) for number in range(total)]
    assert interval(outcomes) == pytest.approx(expected)


def test_repeats_narrow_the_interval_only_as_far_as_they_add_knowledge():
    once = [Score(number < 10, 1) for number in range(20)]
    assert interval([Score(5 * each.resolved, 5) for each in once]) == pytest.approx(interval(once))
    low, high = interval([Score(3, 4)] * 10 + [Score(1, 4)] * 10)
    assert interval(once)[0] < low < 0.5 < high < interval(once)[1]
