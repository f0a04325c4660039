import functools
import itertools

import pytest

from evoshard.errors import Refused, TransientFault
from evoshard.search.models import Outcome
from evoshard.search.proposal import Reply
from evoshard.studies import scheduler
from evoshard.studies.budget import Budget, Ledger, caps_from_text
from evoshard.studies.progress import Progress
from evoshard.workflows.canonical import behaviour
from tests.studies.scripted import HOLDOUT, in_memory, is_large, large_wins, notices

both_strategies = pytest.mark.parametrize("strategy", ["joint", "classic"])


def priced(small, large):
    def evaluate(workflow, *trial):
        cost = large if is_large(workflow) else small
        return Outcome(score=large_wins(workflow, *trial), cost_usd=cost)

    return evaluate


@both_strategies
@pytest.mark.parametrize("cap", [72, 73, 101, 187])
def test_a_cap_inside_a_batch_holds_and_what_was_paid_for_is_kept(strategy, cap):
    study = in_memory(large_wins, strategy=strategy, budget=cap, prune=False)
    result = study.complete()
    kept = [each.request for batch in study.state.search.batches for each in batch]
    assert len(kept) == cap - 2 * len(HOLDOUT)
    assert kept + [each.request for each in study.state.holdout] == study.evaluator.calls
    assert result.rollouts_spent == len(study.evaluator.calls) <= cap
    assert (result.stop_reason, result.pairs) == ("rollouts", len(HOLDOUT))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"subset": "fixed"},
        {"strategy": "classic"},
        {"strategy": "classic", "subset": "informative"},
    ],
)
def test_no_trial_is_paid_for_twice_and_what_is_known_is_free(settings):
    study = in_memory(large_wins, holdout_each_generation=True, budget=400, **settings)
    result = study.complete()
    calls = study.evaluator.calls
    assert result.rollouts_spent == len(calls) == len(set(calls)) <= 400


@both_strategies
@pytest.mark.parametrize("cap", [25, 40, 77.7])
def test_a_dollar_cap_holds_though_the_champion_is_dearer_than_the_seed(strategy, cap):
    study = in_memory(priced(0.1, 0.5), strategy=strategy, budget={"usd": cap})
    result = study.complete()
    assert 0.7 * cap < result.usd_spent <= cap
    assert (result.stop_reason, result.pairs) == ("usd", len(HOLDOUT))


def test_a_holdout_that_is_much_dearer_ends_the_audit_and_not_the_cap(caplog):
    def evaluate(workflow, instance_id, repeat):
        return priced(*[1 if instance_id in HOLDOUT else 0.1] * 2)(workflow, instance_id, repeat)

    result = in_memory(evaluate, budget={"usd": 20}).complete()
    assert result.usd_spent <= 20
    assert 0 < result.pairs < len(HOLDOUT)
    assert f"ended the audit after {result.pairs} of 12" in notices(caplog)[-1]


def test_reflection_and_lost_attempts_are_paid_from_the_budget():
    numbers = itertools.count()

    def evaluate(*trial):
        return Outcome(score=large_wins(*trial), cost_usd=0.1, lost_cost_usd=0.01)

    def ask(prompt):
        return Reply(f"<prompt>Fix it, take {next(numbers)}.</prompt>", 2.0)

    study = in_memory(evaluate, ask=ask, budget={"usd": 40}, strategy="classic")
    result = study.complete()
    reflections = next(numbers)
    assert reflections > 2
    assert result.usd_spent == pytest.approx(0.11 * result.rollouts_spent + 2 * reflections)
    assert result.usd_spent <= 40


def test_a_cap_on_hours_leaves_time_for_the_audit(monkeypatch):
    def clock():
        return 60.0 * len(calls)

    calls = []
    monkeypatch.setattr(scheduler, "time", type("Minutes", (), {"monotonic": clock}))
    study = in_memory(large_wins, budget={"hours": 3}, workers=1)
    calls = study.evaluator.calls
    result = study.complete()
    assert (result.stop_reason, result.pairs) == ("hours", len(HOLDOUT))
    assert 150 < result.rollouts_spent <= 180


def test_the_hours_of_a_batch_that_a_fault_broke_off_are_counted(monkeypatch):
    @functools.cache
    def once(behaviour, instance_id, repeat):
        minutes.append(1)
        if len(minutes) == 30:
            raise TransientFault
        return 1

    minutes = []
    clock = type("Minutes", (), {"monotonic": lambda: 60.0 * len(minutes)})
    monkeypatch.setattr(scheduler, "time", clock)
    study = in_memory(lambda workflow, *trial: once(behaviour(workflow), *trial), workers=1)
    study.seed()
    with pytest.raises(TransientFault):
        study.evaluate()
    assert study.evaluate().ledger.hours == pytest.approx(len(minutes) / 60)


def test_dollars_that_cannot_buy_a_generation_and_the_audit_are_refused_after_one_rollout():
    study = in_memory(priced(1, 1), budget={"usd": 30})
    with pytest.raises(Refused, match=r"take \$72.00, and the budget is \$30.00"):
        study.complete()
    assert len(study.evaluator.calls) == 1


def test_a_dollar_cap_with_no_cost_is_said_not_to_hold(caplog):
    result = in_memory(large_wins, budget="100,5usd").complete()
    assert notices(caplog)[0] == "The agent reports no cost, so the cap of $5.00 cannot hold."
    assert result.usd_spent is None
    with pytest.raises(Refused, match="cannot hold, and it is the only cap"):
        in_memory(large_wins, budget="5usd").complete()


def test_there_is_one_warning_at_80_and_one_at_95_percent(caplog):
    in_memory(large_wins).complete()
    warnings = [each for each in notices(caplog) if not each.startswith("Testing 2 edits")]
    assert warnings == [f"{n}% of the budget of 300 rollouts is spent." for n in (80, 95)]


@both_strategies
def test_the_search_stops_at_its_target(strategy):
    result = in_memory(large_wins, strategy=strategy, target_score=0.7, budget=3000).complete()
    assert (result.stop_reason, result.verdict) == ("target", "improved")
    assert result.train_score >= 0.7 and result.rollouts_spent < 500


@both_strategies
def test_a_plateau_raises_the_mutation_rate_and_then_stops_the_search(strategy):
    plateau = {"raise_after": 2, "stop_after": 5}
    study = in_memory(lambda w, i, r: is_large(w), strategy=strategy, plateau=plateau, budget=5000)
    propose, used = study._proposer.propose, []

    class Spy:
        def propose(self, parent, evidence, rate, rng):
            used.append(rate)
            return propose(parent, evidence, rate, rng)

    study._proposer = Spy()
    assert study.complete().stop_reason == "plateau"
    rates = [each.hyperparameters.mutation_rate for each in study.state.search.generations]
    assert (rates[0], rates[-1]) == (used[0], used[-1]) == (0.3, 0.5)


def test_a_space_with_nothing_more_in_it_ends_the_search():
    space = {"weights": {"parameter": 1}, "prompts": False, "roles": []}
    study = in_memory(lambda w, i, r: is_large(w), mutations=space, designs=0, budget=5000)
    result = study.complete()
    assert (result.stop_reason, result.candidates, result.verdict) == ("exhausted", 2, "improved")
    assert result.rollouts_spent < 200


@pytest.mark.parametrize(
    ("text", "caps"),
    [
        ("2,000", {"rollouts": "2000"}),
        ("$12.50", {"usd": "12.50"}),
        ("$1,000,2,500 rollouts", {"usd": "1000", "rollouts": "2500"}),
        ("2000,100 usd", {"rollouts": "2000", "usd": "100"}),
        ("2000,100.5usd", {"rollouts": "2000", "usd": "100.5"}),
        ("500, 100usd", {"rollouts": "500", "usd": "100"}),
        ("500 rollouts, 8h,100USD", {"rollouts": "500", "hours": "8", "usd": "100"}),
    ],
)
def test_a_budget_can_be_written_in_a_few_words(text, caps):
    assert caps_from_text(text) == caps


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("500,100 usd", "one cap or two"),
        ("1,000h", "one cap or two"),
        ("100, 50", "rollouts twice"),
    ],
)
def test_a_budget_that_could_mean_two_things_is_refused(text, told):
    with pytest.raises(ValueError, match=told):
        caps_from_text(text)


def test_progress_counts_edits_as_rollouts_and_shows_a_small_sum_as_more_than_nothing():
    progress = Progress(False, [], Ledger(rollouts=40, edits=10, usd=0.004), Budget(rollouts=200))
    assert (progress.spent, progress.share) == ("50 of 200 rollouts, $0.0040", 0.25)
