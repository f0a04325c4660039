"""The tests and the advice, against scipy and against enumeration."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evoshard.stats import paired
from evoshard.stats.paired import Pair, judge, judge_differences
from evoshard.stats.power import detectable_gain, needed
from evoshard.stats.rates import Score
from evoshard.studies.result import is_overfit


def pairs(counts, base=1, new=1):
    return Counter({Pair(Score(a, base), Score(b, new)): n for (a, b), n in counts.items() if n})


def single(gained, lost, tied):
    return pairs({(0, 1): gained, (1, 0): lost, (1, 1): tied})


def p_value(alike):
    return judge(alike).p_value


SCORES = st.integers(1, 5).flatmap(lambda n: st.builds(Score, st.integers(0, n), st.just(n)))
PAIRS = st.dictionaries(st.builds(Pair, SCORES, SCORES), st.integers(1, 12), min_size=1, max_size=5)


@pytest.mark.parametrize(
    ("gained", "lost"), [(1, 0), (5, 0), (0, 6), (7, 7), (60, 38), (300, 20), (5100, 4900)]
)
def test_single_trials_get_mcnemars_exact_test(gained, lost):
    expected = stats.binomtest(gained, gained + lost).pvalue
    assert p_value(single(gained, lost, 100)) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("seed", range(4))
def test_equal_repeats_get_the_paired_permutation_test(seed):
    base, new = np.random.default_rng(seed).binomial(4, [[0.4], [0.6]], (2, 11))
    expected = stats.permutation_test(
        (new - base,), np.sum, permutation_type="samples", n_resamples=np.inf
    )
    counts = Counter(zip(base.tolist(), new.tolist(), strict=True))
    assert p_value(pairs(counts, 4, 4)) == pytest.approx(expected.pvalue)


def test_the_same_outcomes_repeated_are_no_more_evidence():
    assert judge(pairs({(0, 9): 5, (9, 9): 20}, 9, 9)) == judge(single(5, 0, 20))


def test_an_agent_run_once_does_not_beat_its_own_ten_runs():
    """It passes 19 times in 20. Swapping signs alone would give p = 0.001."""
    assert judge(pairs({(9, 1): 11, (10, 1): 14}, 10, 1)).verdict == "inconclusive"
    assert judge(pairs({(2, 1): 11, (10, 1): 14}, 10, 1)).verdict == "improved"


@pytest.mark.parametrize(("base", "new", "chance"), [(3, 1, 0.8), (1, 3, 0.3), (1, 1, 0.5)])
def test_false_alarms_over_all_outcomes_are_within_the_level(base, new, chance):
    cells = list(itertools.product(range(base + 1), range(new + 1)))
    odds = [stats.binom.pmf(a, base, chance) * stats.binom.pmf(b, new, chance) for a, b in cells]
    alarms = 0
    for outcome in itertools.combinations_with_replacement(range(len(cells)), 6):
        counts = [outcome.count(index) for index in range(len(cells))]
        if p_value(pairs(dict(zip(cells, counts, strict=True)), base, new)) < 0.05:
            alarms += stats.multinomial.pmf(counts, 6, odds)
    assert 0 < alarms < 0.05


def test_sampling_is_seeded_and_close_to_the_exact_value(monkeypatch):
    uneven = pairs({(0, 2): 9, (3, 0): 4, (1, 1): 20, (2, 1): 12, (1, 2): 1}, 3, 2)
    exact = p_value(uneven)
    monkeypatch.setattr(paired, "_MOST_WORK", 0)
    assert p_value(uneven) == p_value(dict(reversed(uneven.items())))
    assert exact != p_value(uneven) == pytest.approx(exact, abs=0.005)


@given(PAIRS)
def test_the_verdict_the_interval_and_the_p_value_agree(alike):
    difference, (low, high), p, verdict = judge(alike)
    assert -1 <= low <= difference <= high <= 1 and low < high
    assert (verdict == "inconclusive") == (low <= 0 <= high) == (p >= 0.05)
    assert verdict != ("worse" if difference > 0 else "improved")
    mirror = judge({Pair(new, base): count for (base, new), count in alike.items()})
    assert (mirror.p_value, *mirror.interval) == pytest.approx((p, -high, -low))


def test_with_many_tasks_the_interval_is_the_paired_t_tests():
    expected = stats.ttest_1samp([1] * 600 + [-1] * 380 + [0] * 4020, 0).confidence_interval()
    assert judge(single(600, 380, 4020)).interval == pytest.approx(expected, abs=1e-4)


def test_ten_ties_do_not_prove_two_runs_equal():
    assert judge(single(0, 0, 10)).interval == pytest.approx((-0.23, 0.23), abs=0.01)
    assert needed(single(3, 3, 10)) is None


@pytest.mark.parametrize(("gained", "lost", "tied"), [(12, 7, 81), (4, 0, 26), (5, 15, 80)])
def test_the_tasks_advised_find_the_difference_about_four_times_in_five(gained, lost, tied):
    size, more = gained + lost + tied, needed(single(gained, lost, tied))
    differing = np.arange(more.tasks + 1)
    fewest = stats.binom.isf(0.025, differing, 0.5)
    found = stats.binom.sf(fewest, differing, max(gained, lost) / (gained + lost))
    assert 0.78 < found @ stats.binom.pmf(differing, more.tasks, (gained + lost) / size) < 0.95
    assert more.more_trials == 2 * (more.tasks - size)


def test_repeats_are_advised_only_where_noise_is_what_hides_the_difference():
    noisy = needed(pairs({(1, 2): 30, (2, 1): 20, (3, 3): 50}, 3, 3))
    assert noisy.noise_measured and 3 < noisy.repeats < 30
    assert needed(pairs({(0, 3): 30, (3, 0): 20, (3, 3): 50}, 3, 3)).repeats is None
    assert needed(pairs({(1, 2): 5}, 3, 3)).repeats is None
    assert not needed(single(30, 20, 50)).noise_measured


@given(PAIRS)
def test_advice_always_asks_for_more(alike):
    if more := needed(alike):
        assert more.tasks > sum(alike.values()) and more.more_trials >= 2
        assert (more.repeats or math.inf) > min(score.trials for pair in alike for score in pair)


def test_seven_gains_and_one_loss_are_inconclusive_to_compare_and_to_the_audit():
    found = judge_differences([1.0] * 7 + [-1.0] + [0.0] * 28)
    assert found == judge(single(7, 1, 28))
    assert (found.verdict, found.p_value) == ("inconclusive", pytest.approx(18 / 256))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_averaged_repeats_are_judged_as_their_counts_are(passes):
    averaged = judge_differences(new / 3 - base / 3 for base, new in passes)
    assert averaged == judge(pairs(Counter(passes), 3, 3))


@pytest.mark.parametrize("seed", range(3))
def test_graded_scores_get_the_paired_permutation_test(seed):
    differences = np.random.default_rng(seed).uniform(-0.3, 0.6, 11)
    expected = stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", n_resamples=np.inf
    )
    found, mirrored = judge_differences(differences), judge_differences(-differences)
    assert found.p_value == mirrored.p_value == pytest.approx(expected.pvalue, abs=0.005)
    assert found.interval == pytest.approx([-end for end in reversed(mirrored.interval)])


def test_a_small_gain_on_every_task_is_shown_and_no_task_shows_nothing():
    assert judge_differences(0.02 + n / 1000 for n in range(12)).verdict == "improved"
    assert judge_differences([0.1 + 0.2 - 0.3] * 12).verdict == "inconclusive"
    assert judge_differences([]) == (0, (-1, 1), 1, "inconclusive")


@pytest.mark.parametrize("tasks", [12, 36, 172])
def test_the_stated_gain_is_detected_4_times_in_5_and_the_interval_covers_it(tasks):
    gain, rng = detectable_gain(tasks), random.Random(0)
    lost = max(0, (0.23 - gain) / 2)
    chances = [lost + gain, lost, 1 - gain - 2 * lost]
    draws = (Counter(rng.choices([1, -1, 0], chances, k=tasks)) for _ in range(400))
    found = [judge(single(each[1], each[-1], each[0])) for each in draws]
    assert 0.77 < np.mean([each.verdict == "improved" for each in found]) < 0.97
    assert np.mean([each.interval[0] <= gain <= each.interval[1] for each in found]) > 0.92
    assert (detectable_gain(5), detectable_gain(6)) == (None, 1)


def test_overfit_is_a_fall_of_more_than_15_percent_of_the_training_score():
    cases = [(0.8, 0.67), (0.8, 0.68), (0.5, 0.6), (0, 0)]
    assert [is_overfit(*each) for each in cases] == [True, False, False, False]
