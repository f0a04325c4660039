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
