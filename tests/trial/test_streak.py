"""A run that cannot work stops early, and what it did stays open to a retry."""

import pytest

import evoshard
from evoshard import WorkRemains
from tests.support import FIXING, run_plainly, write

IDS = [f"t{number:02}" for number in range(12)]


def test_the_first_trials_that_crash_alike_stop_the_run_and_are_taken_up_again(project):
    broken = write("broken", "").resolve()
    agent = f'host:[ ! -e {broken} ] || {{ echo "no credit for $EVOSHARD_INSTANCE_ID"; exit 1; }}'
    given = {"tasks": project.tasks(*IDS[:7]), "agent": f"{agent}; {FIXING}", "out": "run"}
    with pytest.raises(WorkRemains, match=r"(?s)The first 5 trials failed.*no credit for"):
        run_plainly(**given, workers=1)
    counts = evoshard.status("run").counts
    assert (counts["error"], sum(counts.values())) == (5, 5)
    broken.unlink()
    assert run_plainly(**given).counts["resolved"] == 7


def test_a_mistyped_command_stops_even_a_run_of_two(project):
    with pytest.raises(WorkRemains, match="my-agnet: command not found"):
        run_plainly(tasks=project.tasks("a", "b"), agent="cmd:my-agnet", out="run")


@pytest.mark.parametrize(("limit", "ended"), [(3, 4), (0, 6)])
def test_a_later_streak_stops_it_at_the_limit(project, limit, ended):
    once = write("once", "").resolve()
    given = {"tasks": project.tasks(*IDS[:6]), "out": "run", "workers": 1, "max_streak": limit}
    try:
        run_plainly(agent=f"host:rm {once} && {FIXING}", **given)
    except WorkRemains as remains:
        assert "3 trials in a row" in str(remains)
    assert sum(evoshard.status("run").counts.values()) == ended


def test_a_crash_after_an_edit_is_a_result(project):
    summary = run_plainly(tasks=project.tasks(*IDS[:6]), agent=f"cmd:{FIXING}; exit 1", out="run")
    assert summary.counts["resolved"] == 6


def test_an_agent_that_hangs_every_time_stops_the_run(project):
    given = {"tasks": project.tasks(*IDS[:5]), "out": "run", "workers": 5, "agent_timeout": 0.3}
    with pytest.raises(WorkRemains, match=r"(?s)The first 5 trials failed.*stopped after"):
        run_plainly(agent="cmd:sleep 60", **given)
    assert evoshard.status("run").counts["error"] == 5


def test_failures_that_differ_only_in_a_request_id_are_alike(project):
    agent = "cmd:echo no credit, req_01$(tr 0-9 a-j <<<$EVOSHARD_INSTANCE_ID); exit 1"
    with pytest.raises(WorkRemains, match="The first 5 trials"):
        run_plainly(tasks=project.tasks(*IDS[:5]), agent=agent, out="run")


def test_the_same_command_tests_again_what_a_streak_left_untested(project):
    broken = write("broken", "").resolve()
    tasks = project.tasks(
        *IDS[:6], test_command=f"[ ! -e {broken} ] || kill -9 $$ && python check.py"
    )
    given = {"tasks": tasks, "agent": "gold", "out": "run", "workers": 1, "retries": 0}
    with pytest.raises(WorkRemains, match="The first 5 trials"):
        run_plainly(**given)
    broken.unlink()
    assert run_plainly(**given).counts["resolved"] == 6
