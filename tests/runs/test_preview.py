"""A dry run finds what would make the run fail, and stores nothing."""

from pathlib import Path

import pytest

import evoshard
from evoshard import Refused
from tests.model_server import Fail
from tests.support import FIXING, run_plainly, where, write, write_yaml


def test_it_runs_no_agent_and_estimates_from_the_pilot(project, cli):
    paid = write("paid", "").resolve()
    agent = f"""host:echo >>{paid}; echo '{{"cost_usd": 0.5}}' >$EVOSHARD_USAGE; {FIXING}"""
    given = {"tasks": project.tasks(*"abcdef"), "agent": agent, "out": "run"}
    told = cli("run", "--dry-run", *(f"--{key}={value}" for key, value in given.items()))
    assert (told.code, paid.read_text(), Path("run").exists()) == (0, "", False)
    assert "6, on 6 tasks" in told.out and "published runs of other agents" in told.out
    run_plainly(**given, sample=2)
    found = evoshard.dry_run(**given, max_cost=1.5)
    assert (found.trials, found.finished, found.cost_usd) == (4, 2, (2, 2))
    assert any("--max-cost 1.5" in each for each in found.notices)


@pytest.mark.parametrize(
    ("command", "cause"), [("A=1 my-agnet --go", "my-agnet: not found"), ("if true", "syntax")]
)
def test_it_finds_a_command_that_cannot_start(project, kind, command, cause):
    with pytest.raises(Refused, match=cause):
        evoshard.dry_run(tasks=project.tasks(), agent=f"cmd:{command}", out="run", **where(kind))


def test_it_tries_the_key(project, model):
    agent = {"type": "mini", "model": "scripted", "api_base": f"{model.url}/v1"}
    given = {"tasks": project.tasks(), "agent": write_yaml("agent.yaml", agent), "out": "run"}
    model.script = ["OK", Fail(401, "Incorrect API key")]
    assert "scripted answers, so the key works" in evoshard.dry_run(**given).checked
    with pytest.raises(Refused, match="Incorrect API key"):
        evoshard.dry_run(**given)
