import numpy as np
import pytest

from evoshard.search.rasch import Estimator, logistic


def trials(rng, ability, difficulties, instances):
    return {i: float(rng.random() < logistic(ability - difficulties[i])) for i in instances}


def test_candidates_that_ran_on_different_instances_are_ranked_by_ability():
    rng, difficulties = np.random.default_rng(0), np.linspace(-3, 3, 80)
    estimator = Estimator(80)
    for _ in range(4):
        estimator.observe(0, None, trials(rng, 0, difficulties, range(80)))
    on_easy = trials(rng, -1, difficulties, range(40))
    on_hard = trials(rng, 1.3, difficulties, range(40, 80))
    estimator.observe(1, 0, on_easy)
    estimator.observe(2, 0, on_hard)
    assert sum(on_easy.values()) > sum(on_hard.values())
    seed, weak, strong = estimator.rates()
    assert weak < seed < strong
    truth = logistic(1.3 - difficulties).mean()
    assert estimator.extrapolated(2, on_hard) == pytest.approx(truth, abs=0.08)


@pytest.mark.parametrize(("varies", "least", "most"), [(True, 0.5, 1), (False, 0, 0.05)])
def test_repeats_count_only_as_far_as_they_vary(varies, least, most):
    estimator = Estimator(40)
    for repeat in range(4):
        rng = np.random.default_rng(repeat * varies)
        estimator.observe(0, None, trials(rng, 0, np.zeros(40), range(40)))
    first, second = estimator.weights(np.array([0, 1]))
    assert first == pytest.approx(1) and least <= second <= most


def test_a_small_steady_gain_in_a_graded_score_is_noticed():
    estimator = Estimator(8)
    for _ in range(8):
        estimator.observe(0, None, dict.fromkeys(range(8), 0.5))
    estimator.observe(1, 0, dict.fromkeys(range(8), 0.55))
    seed, child = estimator.rates()
    assert child > seed


def test_a_good_parent_is_not_dragged_down_by_broken_children():
    rng, estimator = np.random.default_rng(0), Estimator(40)
    estimator.observe(0, None, trials(rng, 1.5, np.zeros(40), range(40)))
    before = estimator.rates()[0]
    for child in range(1, 11):
        estimator.observe(child, 0, dict.fromkeys(rng.choice(40, 8, replace=False).tolist(), 0.0))
    assert estimator.rates()[0] > before - 0.15


def test_on_the_very_same_trials_the_better_result_wins_and_a_tie_goes_to_the_parent():
    estimator = Estimator(1)
    for candidate, parent, score in ((0, None, 0.0), (1, 0, 0.0), (2, 0, 1.0)):
        estimator.observe(candidate, parent, {0: score})
    seed, equal, better = estimator.rates()
    assert equal < seed < better
