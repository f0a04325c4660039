"""A dry run finds what would make the run fail, and stores nothing."""

import shutil
from pathlib import Path

import pytest

import evoshard
from evoshard import Refused
from evoshard.agents.command import Command
from evoshard.sandboxes.provider import Provider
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


def test_with_no_image_here_it_checks_what_it_can_of_a_hosts_command(project, monkeypatch):
    monkeypatch.setattr(Provider, "download_size", lambda _, images: (list(images), None))
    given = {"tasks": project.tasks(), "out": "run"}
    for command, cause in (("my-agnet --go", "my-agnet: not found"), ("if true", "syntax")):
        with pytest.raises(Refused, match=cause):
            evoshard.dry_run(agent=f"host:{command}", **given)
    monkeypatch.setattr(Command, "built", None)  # To build it takes a Python from conda-forge.
    write("kit/bin/my-agent", "#!/bin/sh\n").chmod(0o755)
    agent = {"type": "command", "where": "host", "command": "my-agent"}
    installed = write_yaml("agent.yaml", agent | {"install": {"folder": "kit"}})
    assert evoshard.dry_run(agent=installed, **given).trials == 1


def test_it_counts_a_pruned_runs_trials_as_the_run_would(project):
    tasks = project.tasks("a", {"id": "slow", "test_command": "sleep 9"})
    given = {"tasks": tasks, "agent": "gold", "out": "run", "timeout": 1}
    timeouts = run_plainly(**given).counts["timeout"]
    shutil.rmtree("run/trials")
    assert evoshard.dry_run(**given).trials == 0
    assert evoshard.dry_run(**given, rescore_timeouts=True).trials == timeouts > 0


def test_it_tries_the_key(project, model):
    agent = {"type": "mini", "model": "scripted", "api_base": f"{model.url}/v1"}
    given = {"tasks": project.tasks(), "agent": write_yaml("agent.yaml", agent), "out": "run"}
    model.script = ["OK", Fail(401, "Incorrect API key")]
    assert "scripted answers, so the key works" in evoshard.dry_run(**given).checked
    with pytest.raises(Refused, match="Incorrect API key"):
        evoshard.dry_run(**given)


def test_a_model_that_is_priced_at_0_is_expected_to_cost_nothing(project, model):
    agent = {"type": "mini", "model": "scripted", "api_base": f"{model.url}/v1"}
    free = write_yaml("agent.yaml", agent | {"prices": {"input": 0, "output": 0}})
    model.script = ["OK"]
    assert evoshard.dry_run(tasks=project.tasks(), agent=free, out="run").cost_usd == (0, 0)
