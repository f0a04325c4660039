"""What a worker in another process adds around a trial."""

from evoshard.runs.config import RunConfig
from evoshard.runs.opening import open_run
from evoshard.trial import remote
from evoshard.trial.records import Spent
from tests.support import FIXING, config_of, eventually, write


def test_a_trial_that_is_sent_again_is_only_scored_again_if_its_tests_never_ran(project, tmp_path):
    tasks = project.tasks(test_command=f"{tmp_path}/runner")
    agent = f"cmd:echo >>{tmp_path}/paid; {FIXING}"
    run = open_run(RunConfig(tasks=tasks, agent=agent, out="o"))
    with run.working():
        config = config_of(run, "a")
        assert remote.run_remote_trial(config).record.tests_ran is False
        write("runner", "#!/bin/sh\n").chmod(0o755)
        second, third = (remote.run_remote_trial(config).record for _ in range(2))
    assert second.resolved and third == second
    assert (tmp_path / "paid").read_text() == "\n"


def test_a_worker_follows_what_the_others_spend_while_it_has_a_trial(project, monkeypatch):
    monkeypatch.setattr(remote, "_RECOUNT_SECONDS", 0.01)
    run = open_run(RunConfig(tasks=project.tasks("a", "b"), agent="gold", out="o", max_cost=5))
    elsewhere = run.folder.trial("b", 0).spent
    elsewhere.save(Spent(usd=1))

    def execute(config):
        assert run.runtime.spent_usd == 1
        elsewhere.save(Spent(usd=5))
        assert eventually(run.runtime.stop_at_cap, patience=20)
        return remote.TrialResult(None)

    with run.working():
        assert remote.run_remote_trial(config_of(run, "a"), execute).record is None
