import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evoshard.search.audit import audit, detectable_gain, is_overfit


@pytest.mark.parametrize(("gained", "lost"), [(5, 0), (4, 0), (12, 3), (3, 12), (40, 31), (7, 7)])
def test_on_passes_and_fails_the_p_value_is_mcnemars_mid_p(gained, lost):
    found = audit([1] * gained + [-1] * lost + [0] * 30)
    coins = stats.binom(gained + lost, 0.5)
    fewer = min(gained, lost)
    assert found.p_value == pytest.approx(2 * coins.cdf(fewer) - coins.pmf(fewer))
    assert (found.pairs, found.gained, found.lost) == (gained + lost + 30, gained, lost)


def test_equal_agents_are_improved_with_a_chance_of_5_percent_at_most_for_any_number_of_pairs():
    for differing in range(1, 41):
        chance = sum(
            stats.binom.pmf(gained, differing, 0.5)
            for gained in range(differing + 1)
            if audit([1] * gained + [-1] * (differing - gained)).verdict == "improved"
        )
        assert chance <= 0.05


@given(st.lists(st.floats(-1, 1) | st.sampled_from([0.0, 1.0]), max_size=30))
def test_verdict_interval_and_p_value_agree_and_swapping_sides_mirrors_them(differences):
    found, mirrored = audit(differences), audit([-each for each in differences])
    low, high = found.interval
    assert (found.verdict == "inconclusive") == (low <= 0 <= high)
    assert found.verdict == "inconclusive" or found.p_value <= 0.05
    assert (found.verdict == "improved") == (mirrored.verdict == "worse")
    assert mirrored.interval == pytest.approx((-high, -low))


def test_a_small_gain_on_every_instance_is_proved():
    assert audit([0.02 + n / 1000 for n in range(12)]).verdict == "improved"


def test_the_sizes_that_an_audit_needs_are_the_known_ones():
    assert [round(100 * detectable_gain(pairs)) for pairs in (72, 172, 713)] == [15, 10, 5]
    assert detectable_gain(4) is None


@pytest.mark.parametrize("pairs", [12, 36, 172])
def test_the_stated_gain_is_detected_about_4_times_in_5_and_the_interval_covers_it(pairs):
    gain, rng = detectable_gain(pairs), random.Random(0)
    lost = max(0, (0.23 - gain) / 2)
    chances = [lost + gain, lost, 1 - gain - 2 * lost]
    audits = [audit(rng.choices([1, -1, 0], chances, k=pairs)) for _ in range(500)]
    assert sum(each.verdict == "improved" for each in audits) > 0.73 * 500
    assert sum(each.interval[0] <= gain <= each.interval[1] for each in audits) > 0.92 * 500


def test_overfit_is_a_fall_of_more_than_15_percent_of_the_training_score():
    cases = [(0.8, 0.67), (0.8, 0.68), (0.5, 0.6), (0, 0)]
    assert [is_overfit(*each) for each in cases] == [True, False, False, False]
