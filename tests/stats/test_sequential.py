import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from evoshard import Refused
from evoshard.stats import sequential
from evoshard.stats.paired import judge_differences
from evoshard.stats.sequential import StoppingRule


def draw(rng, gain, tasks=200, rate=0.5):
    """Two agents that find the same tasks hard."""
    chances = rng.beta(rate, 1 - rate, tasks)
    better = chances + (1 - chances) * gain / (1 - rate)
    return [(rng.random(tasks) < own).astype(float).tolist() for own in (chances, better)]


def decide(base, new, **options):
    return StoppingRule(len(base), baseline=base, **options).decide(base, new)


@pytest.mark.parametrize("two_sided", [True, False])
def test_thresholds_are_crossed_by_simulated_random_walks_as_often_as_they_should(two_sided):
    looks = np.array(StoppingRule(300).looks)
    steps = np.random.default_rng(0).normal(
        0, np.diff(looks, prepend=0) ** 0.5, (10**5, len(looks))
    )
    z = steps.cumsum(axis=1) / looks**0.5 * (looks / 300) ** 0.15
    crossed = (abs(z) if two_sided else z) > sequential._threshold(300, 0.15, two_sided=two_sided)
    assert crossed.any(axis=1).mean() == pytest.approx(sequential._LEVEL, abs=0.002)
    single = stats.norm.isf(sequential._LEVEL / (1 + two_sided))
    assert sequential._threshold(8, 0.15, two_sided=two_sided) == pytest.approx(single, abs=0.001)


@pytest.mark.parametrize("rate", [0.1, 0.6])
def test_equal_agents_seldom_get_a_verdict_and_a_gain_of_the_margin_is_seldom_denied(rate):
    rng = np.random.default_rng(0)
    equal = [decide(*draw(rng, 0, rate=rate)) for _ in range(500)]
    gains = [decide(*draw(rng, 0.1, rate=rate), margin=0.1) for _ in range(500)]
    assert np.mean([each.verdict != "inconclusive" for each in equal]) < 0.07
    assert {each.tasks for each in equal if each.verdict == "inconclusive"} == {200}
    assert np.mean([each.verdict == "no_better" for each in gains]) < 0.07
    assert np.mean([each.interval[0] <= 0.1 <= each.interval[1] for each in gains]) > 0.92


def test_clear_cases_stop_early_and_the_baseline_saves_trials():
    rng = np.random.default_rng(0)
    runs = [draw(rng, 0.2, 500) for _ in range(100)]
    known = [decide(base, new) for base, new in runs]
    plain = [StoppingRule(500).decide(base, new) for base, new in runs]
    assert {each.verdict for each in known + plain} == {"improved"}
    assert sum(each.tasks for each in known) < sum(each.tasks for each in plain) < 100 * 130
    assert {decide(new, base).verdict for base, new in runs} == {"worse"}
    same = decide(runs[0][0], runs[0][0], margin=0.05)
    assert same.verdict == "no_better" and 50 < same.tasks < 150 and same.interval[1] < 0.05


SCORES = st.sampled_from([0.0, 1.0]), st.sampled_from([0, 1 / 3, 2 / 3, 1])
RUNS = st.sampled_from(SCORES).flatmap(lambda s: st.lists(st.tuples(s, s), min_size=1, max_size=45))


@settings(max_examples=60)
@given(RUNS, st.sampled_from([None, 0.05, 0.3]), st.booleans())
def test_a_decision_never_changes_and_agrees_with_its_interval(pairs, margin, equal_repeats):
    base, new = zip(*pairs, strict=True)
    rule = StoppingRule(len(base), margin=margin, baseline=base, equal_repeats=equal_repeats)
    final = rule.decide(base, new)
    assert final.verdict != "open" and final.tasks in rule.looks
    for size in range(len(base)):
        found = rule.decide(base[:size], new[:size])
        assert found == final if size >= final.tasks else found.verdict == "open"
    low, high = final.interval
    assert -1 <= low <= final.difference + 1e-6 and final.difference - 1e-6 <= high <= 1
    assert (final.verdict == "improved", final.verdict == "worse") == (low > 0, high < 0)
    assert final.verdict != "no_better" or high <= margin


def test_an_audit_is_never_bolder_than_the_exact_test_and_finds_small_graded_gains():
    for gained in range(13):
        for lost in range(13 - gained):
            base, new = [0] * gained + [1] * (12 - gained), [1] * (12 - lost) + [0] * lost
            exact = judge_differences(np.subtract(new, base).tolist()).verdict
            assert StoppingRule(12).decide(base, new).verdict in (exact, "inconclusive")
    found = StoppingRule(40).decide([0.5] * 40, [0.52] * 40)
    assert (found.verdict, found.tasks, found.difference) == ("improved", 10, 0.02)


def test_an_agent_run_once_does_not_beat_its_own_ten_runs():
    base = [0.9, 1.0] * 15
    assert StoppingRule(100, equal_repeats=False).decide(base, [1] * 30).verdict == "open"


def test_a_run_with_a_margin_is_given_up_once_no_verdict_is_likely():
    base, new = [0, 1, 1, 1, 0, 1, 0, 0] * 25, [1, 0, 1, 1, 0, 1, 0, 0] * 25
    assert decide(base, new)[:2] == ("inconclusive", 200)
    found = decide(base, new, margin=0.03)
    assert found.verdict == "inconclusive" and 100 <= found.tasks < 200


def test_a_gate_does_not_let_a_regression_pass_as_no_better():
    rng = np.random.default_rng(0)
    runs = [draw(rng, 0.15, 500)[::-1] for _ in range(40)]
    assert sum(decide(*each, margin=0.05).verdict == "no_better" for each in runs) > 30
    assert {decide(*each, margin=0.05, gate=True).verdict for each in runs} == {"worse"}
    same = decide(runs[0][0], runs[0][0], margin=0.05, gate=True)
    assert same.verdict == "no_better" and same.tasks < 200


def test_what_a_size_cannot_settle_is_said_before_any_trial():
    assert len(StoppingRule(500, margin=0.05).check()) == 1
    gain, margin = StoppingRule(150, margin=0.05).check()
    assert "about 14 points" in gain and "a margin of 8 points or more" in margin
    for planned, given_margin, cause in (
        (30, 0.05, "even if both agents agree"),
        (5, None, "6 or more"),
        (500, 0.0, "between 0 and 100"),
        (500, float("nan"), "between 0 and 100"),
    ):
        with pytest.raises(Refused, match=cause):
            StoppingRule(planned, margin=given_margin).check()
    for base, new in (([0], [0, 1]), ([0] * 21, [0] * 21), ([0], [2]), ([0], [float("nan")])):
        with pytest.raises(ValueError, match="cores"):
            StoppingRule(20).decide(base, new)
