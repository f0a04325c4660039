"""What a study may claim, and what it may look at."""

import random

import pytest

from evoshard.search.models import Evaluation, Outcome
from evoshard.search.proposal import Reply
from evoshard.studies.budget import Ledger
from evoshard.studies.config import StudyConfig
from evoshard.studies.editors import Briefing
from evoshard.studies.scheduler import EvaluationBatch
from evoshard.studies.splits import order_warnings, with_splits
from evoshard.suites.load import load_suite
from evoshard.workflows.canonical import behaviour
from tests.studies.scripted import HOLDOUT, TRAINING, in_memory, is_large, large_wins, notices

both_strategies = pytest.mark.parametrize("strategy", ["joint", "classic"])


@both_strategies
def test_a_real_gain_is_found_and_proved(strategy):
    study = in_memory(large_wins, strategy=strategy)
    result = study.complete()
    assert is_large(study.search.champion.individual.workflow)
    assert result.verdict == "improved"
    assert 0 < result.interval[0] < result.difference < result.interval[1]
    assert result.difference == pytest.approx(result.holdout_score - result.seed_holdout_score)


@both_strategies
def test_passing_all_training_and_no_holdout_reads_0_and_overfit(strategy):
    result = in_memory(lambda w, i, r: is_large(w) and i in TRAINING, strategy=strategy).complete()
    assert (result.train_score, result.holdout_score, result.overfit) == (1, 0, True)
    assert result.verdict == "inconclusive"


def test_a_champion_that_loses_on_the_holdout_is_worse():
    result = in_memory(lambda w, i, r: is_large(w) == (i in TRAINING)).complete()
    assert (result.verdict, result.lost) == ("worse", len(HOLDOUT))


@pytest.mark.thorough
def test_equal_candidates_are_improved_in_at_most_5_percent_of_studies():
    results = []
    for seed in range(200):
        coins = random.Random(seed)
        study = in_memory(
            lambda *_, coins=coins: coins.random() < 0.5,
            holdout_instances=[f"held-{n}" for n in range(30)],
            budget=120,
            population=3,
            designs=0,
            weights={"complexity": 0},
            random_seed=seed,
        )
        results.append(study.complete())
    assert sum(each.champion != each.seed for each in results) > 50
    assert sum(each.verdict == "improved" for each in results) <= 10


def test_repeats_of_an_instance_are_one_pair():
    study = in_memory(lambda w, i, r: is_large(w), holdout_instances=HOLDOUT[:3], audit_repeats=20)
    result = study.complete()
    assert (result.difference, result.pairs, result.verdict) == (1, 3, "inconclusive")
    assert len(study.state.holdout) == 2 * 3 * 20


@both_strategies
def test_a_holdout_score_each_generation_reaches_neither_selection_nor_reflection(strategy):
    searches, prompts = [], []

    def ask(prompt):
        prompts.append(prompt)
        return Reply(f"<prompt>Fix it, take {len(prompt)}.</prompt>", 0.0)

    for holdout_favours_large in (True, False):

        def evaluate(workflow, instance_id, repeat, favoured=holdout_favours_large):
            if instance_id in HOLDOUT:
                return is_large(workflow) == favoured
            return large_wins(workflow, instance_id, repeat)

        settings = {"strategy": strategy, "holdout_each_generation": True, "budget": 700}
        study = in_memory(evaluate, ask=ask, **settings)
        study.complete()
        searches.append(study.state.search)
        scores = study.state.holdout_scores
        assert list(scores) == [each.generation for each in study.state.search.generations]
        assert scores[max(scores)] == holdout_favours_large
    assert searches[0] == searches[1]
    assert any("train-" in each for each in prompts)
    assert not any("held-" in each for each in prompts)


def test_a_search_cannot_be_told_a_holdout_result():
    study = in_memory(large_wins)
    study.seed()
    [first, *_] = study.search.ask()
    stray = Evaluation.of(first._replace(instance_id=HOLDOUT[0]), Outcome(score=1))
    with pytest.raises(ValueError, match="not a training instance"):
        study.search.tell([stray])


def test_a_flagged_pass_is_no_pass():
    def evaluate(workflow, instance_id, repeat):
        if is_large(workflow):
            return Outcome(score=1, hygiene=1, flags=["edits_tests"])
        return Outcome(score=float(instance_id[-1] in "012"), hygiene=1)

    study = in_memory(evaluate)
    study.complete()
    cheats = [
        each for each in study.search.history.candidates if is_large(each.individual.workflow)
    ]
    assert {(e.score, e.hygiene) for each in cheats for e in each.evaluations} == {(0, 0)}
    assert not is_large(study.search.champion.individual.workflow)


@both_strategies
@pytest.mark.parametrize(
    ("evaluate", "seen"),
    [
        (lambda w, i, r: 0, "every trial has failed"),
        (lambda w, i, r: 1, "every trial has passed"),
        (lambda w, i, r: i[-1] in "02468", "gives all candidates the same score"),
    ],
)
def test_no_signal_is_told_early_and_ends_the_search(strategy, evaluate, seen, caplog):
    study = in_memory(evaluate, strategy=strategy, budget=5000)
    study.seed()
    study.select(study.evaluate())
    [notice] = notices(caplog)
    assert "no signal" in notice and seen in notice
    result = study.complete()
    assert (result.stop_reason, result.verdict) == ("no_signal", "inconclusive")
    assert result.rollouts_spent < 600


def test_a_pass_after_the_first_batch_is_not_told_as_every_trial_failing(caplog):
    study = in_memory(lambda w, i, r: 0)
    study.seed()
    first, *rest = study.search.ask()
    easy = first._replace(instance_id=min({*TRAINING} - {each.instance_id for each in rest}))
    study.search.tell([Evaluation.of(each, Outcome(score=0)) for each in (first, *rest)])
    study.select(EvaluationBatch([Evaluation.of(easy, Outcome(score=1))], Ledger(), None))
    [notice] = notices(caplog)
    assert "gives all candidates the same score" in notice


def test_a_seed_that_stays_champion_is_audited_once():
    study = in_memory(lambda w, i, r: behaviour(w) == behaviour(study.search.seed))
    result = study.complete()
    assert result.champion == result.seed
    assert (result.verdict, result.difference, result.holdout_score) == ("inconclusive", 0, 1)
    assert len(study.state.holdout) == len(HOLDOUT)


def test_a_clipped_holdout_statement_is_withheld_from_the_editor(project):
    secret = "The parser drops the last field of a quoted row."
    tasks = project.tasks("a", "b")
    config = StudyConfig(
        tasks=tasks,
        out="s",
        budget={"rollouts": 99},
        training_instances=["a"],
        holdout_instances=["b"],
    )
    briefing = Briefing(config, {"a": "Other.", "b": f"Title\n{secret}\nMore."})
    wording = {"where": "", "answer": ""}
    assert "saw [withheld] [...]" in briefing.statement(f"saw {secret} [...]", wording)


@pytest.mark.parametrize(("holdout", "warnings"), [("old", 1), ("new", 0)])
def test_a_holdout_that_is_older_than_its_training_tasks_is_warned_of(project, holdout, warnings):
    tasks = project.tasks({"id": "old", "date": "2024-01-01"}, {"id": "new", "date": "2025-01-01"})
    config = StudyConfig(tasks=tasks, out="s", budget={"rollouts": 99}, holdout_instances=[holdout])
    suite = load_suite(tasks)
    assert len(order_warnings(with_splits(config, suite), suite)) == warnings
