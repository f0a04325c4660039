"""Studies of real trials in local sandboxes, with agents and tests that are broken or edited."""

from pathlib import Path

import pytest

from evoshard.errors import Refused, WorkRemains
from evoshard.studies.config import load_study
from evoshard.studies.opening import StudySetup
from evoshard.suites.base import Verdict
from evoshard.suites.custom import CustomSuite
from tests.studies.scripted import SOLO
from tests.support import write

MEND = "sed -i 's/a - b/a + b/' calc.py"


@pytest.fixture
def set_up(project):
    """The seed uses `small`, and its one mutant `large`. The last task is held out."""

    def make(small, large, training=2, **settings):
        tasks = [f"task-{n}" for n in range(training + 1)]
        SOLO.changed(models={"small": small, "large": large}).save(Path("seed.yaml"))
        fixed = {
            "out": "study",
            "tasks": project.tasks(*tasks),
            "holdout_instances": [tasks[-1]],
            "seed_workflow": "seed.yaml",
            "models": ["small", "large"],
            "mutations": {"weights": {"parameter": 1}, "prompts": False, "roles": []},
            "strategy": "classic",
            "designs": 0,
            "population": 2,
            "budget": 2 * len(tasks),
        }
        return StudySetup(load_study(None, fixed | settings))

    return make


def complete(setup):
    with setup.working() as study:
        return setup.finish(study, study.complete())


def test_an_agent_edited_during_a_study_changes_nothing_and_is_refused_on_a_resume(set_up):
    script = write("agent/run.sh", MEND)
    large = {"type": "command", "command": 'bash "$EVOSHARD_FILES/run.sh"', "files": "agent"}
    setup = set_up("cmd:true", large, 1)
    script.write_text("true")
    assert complete(setup).holdout_score == 1
    with pytest.raises(Refused, match="the agents behind"):
        set_up("cmd:true", large, 1)


def test_a_seed_that_cannot_start_stops_the_study_and_no_crash_of_it_stays(set_up):
    line = write("line", "mistyped").resolve()
    agents = f'cmd:eval "$(cat {line})"', f"cmd:{MEND}"
    with pytest.raises(WorkRemains, match=r"first 2 trials failed in the same way(?s:.*)mistyped"):
        complete(set_up(*agents, workers=4))
    line.write_text(MEND)
    assert complete(set_up(*agents)).seed_train_score == 1


def test_a_mutant_that_crashes_before_the_seed_has_ended_is_a_result(set_up):
    result = complete(set_up(f"cmd:sleep 1; {MEND}", "cmd:no-such-program", workers=4))
    assert (result.champion, result.candidates, result.holdout_score) == (result.seed, 2, 1)


def test_workflows_that_worked_and_now_all_crash_stop_the_study(set_up):
    key = write("key", "").resolve()
    agents = f"cmd:cat {key}", f"cmd:cat {key} && {MEND}"
    setup = set_up(*agents, 1, max_streak=2)
    with setup.working() as study:
        study.seed()
        study.select(study.evaluate())
        key.unlink()
        with pytest.raises(WorkRemains, match="2 trials in a row failed"):
            study.audit()
    key.touch()
    assert complete(set_up(*agents, 1, max_streak=2)).holdout_score == 1


def test_dollars_are_no_cap_if_a_mutation_may_choose_an_unpriced_model(set_up, model):
    unpriced = {"type": "mini", "model": "unheard-of", "api_base": model.url}
    with pytest.raises(Refused, match="a budget in dollars could not hold"):
        set_up("cmd:true", unpriced, budget="50,5usd")
    assert not Path("study").exists()


def skipping_tests(monkeypatch, times):
    """The suite's next verdicts say that the tests did not run. Returns those that are left."""
    verify = CustomSuite.verify
    left = [Verdict(status="unresolved", tests_ran=False, detail="No start.")] * times
    monkeypatch.setattr(
        CustomSuite, "verify", lambda *given: left.pop() if left else verify(*given)
    )
    return left


@pytest.mark.parametrize(("times", "score"), [(1, 1), (2, 0)])
def test_a_trial_whose_tests_did_not_run_is_scored_once_more(set_up, monkeypatch, times, score):
    left = skipping_tests(monkeypatch, times)
    result = complete(set_up(f"cmd:echo >> {Path.cwd()}/paid; {MEND}", "cmd:true", 1, cache=False))
    assert (left, result.seed_train_score) == ([], score)
    assert len(Path("paid").read_text()) == 1 + result.pairs


def test_tests_that_never_run_stop_the_study_and_leave_no_fitness(set_up, monkeypatch):
    left = skipping_tests(monkeypatch, 99)
    with pytest.raises(WorkRemains, match="No start"):
        complete(set_up(f"cmd:{MEND}", "cmd:true", max_streak=2, cache=False))
    left.clear()
    assert (
        complete(set_up(f"cmd:{MEND}", "cmd:true", max_streak=2, cache=False)).seed_train_score == 1
    )
