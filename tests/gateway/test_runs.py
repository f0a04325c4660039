"""Whole runs of a command that has the gateway, on this machine."""

import json
import sys
from pathlib import Path

import pytest

import evoshard
from evoshard import Refused, WorkRemains
from evoshard.agents.load import load_agent
from evoshard.sandboxes.base import Sandbox
from tests.gateway.support import AGENT, CALL_USD, KEY, in_turn, reaching
from tests.model_server import Fail, Run
from tests.support import FIXING, attempt, records, run_plainly, write, write_yaml

pytestmark = pytest.mark.slow


@pytest.fixture
def agent(model, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    command = f"{sys.executable} -IS {write('agent.py', AGENT).resolve()}"
    return {"type": "command", "command": command} | reaching(model)


@pytest.mark.parametrize("where", ["sandbox", "host"])
def test_a_command_is_metered_and_never_has_the_key(project, model, agent, where):
    model.script = [Run(f"{FIXING}; env"), "Fixed."]
    agent["command"] += """; echo '{"cost_usd": 9}' >$EVOSHARD_USAGE"""
    record = attempt(project.tasks(), agent | {"where": where})
    assert (record.status, record.input_tokens, record.output_tokens) == ("resolved", 2000, 200)
    assert (record.cost_usd, record.lost_cost_usd) == (pytest.approx(2 * CALL_USD), None)
    assert [each["role"] for each in record.messages] == ["user", "assistant", "tool", "assistant"]
    assert KEY not in str(model.requests)

    evoshard.export(record.out, "exported")
    trajectory = json.loads(Path("exported/atif/a.json").read_text())
    asked, called, ended = trajectory["steps"]
    assert (asked["source"], called["message"], ended["message"]) == ("user", "", "Fixed.")
    [call], [result] = called["tool_calls"], called["observation"]["results"]
    assert call["arguments"] == {"command": f"{FIXING}; env"}
    assert result["source_call_id"] == call["tool_call_id"] == "call_1"
    assert called["metrics"]["cost_usd"] * 2 == trajectory["final_metrics"]["total_cost_usd"]


def test_an_agent_that_will_not_stop_is_stopped_at_its_limits(project, model, agent, monkeypatch):
    monkeypatch.setattr("evoshard.agents.gateway.turn._SECONDS_OF_GRACE", 0)
    model.script = [Run(FIXING)]
    agent["command"] += "; sleep 600"
    record = attempt(project.tasks(), agent | {"max_cost": 2.5 * CALL_USD})
    assert (record.status, record.agent_exit, model.answered) == ("resolved", "limit", 3)

    model.script = [Run(FIXING), Fail(429, headers={"retry-after": "2.1"}), "Done."]
    record = attempt(project.tasks(), agent, agent_timeout=2)
    assert (record.agent_exit, record.messages[-1]["text"]) == ("timeout", "Done.")


def test_the_runs_cap_stops_a_turn_which_a_higher_one_takes_up_unpaid(project, model, agent):
    model.script = in_turn(Run("true"), Run("true"), Run(FIXING), "Done.")
    run = {"tasks": project.tasks(), "agent": write_yaml("agent.yaml", agent), "out": "out"}
    with pytest.raises(WorkRemains, match="--max-cost"):
        run_plainly(**run, max_cost=1.5 * CALL_USD)
    assert (model.answered, list(Path("out").rglob("record.json"))) == (2, [])
    run_plainly(**run, max_cost=1)
    [record] = records("out")
    assert (record["status"], record["lost_cost_usd"], model.answered) == ("resolved", None, 4)
    assert record["cost_usd"] == pytest.approx(4 * CALL_USD)


def test_a_workflow_replays_after_an_outage_but_never_from_turn_to_turn(project, model, agent):
    node = {"_type": "AgentNode", "role": "builder", "prompt_template": "Fix it."}
    workflow = {
        "name": "twice",
        "start_node": "first",
        "nodes": {name: node | {"id": name} for name in ("first", "second")},
        "edges": [{"source": "first", "target": "second"}],
        "models": {"default": agent | {"patience": 0}},
    }
    model.script = ["Nothing.", Run(FIXING), Fail(500), "Done."]
    record = attempt(project.tasks(), workflow)
    assert (record.status, record.attempts, record.lost_cost_usd) == ("resolved", 2, None)
    assert [each["cost_usd"] / CALL_USD for each in record.nodes] == pytest.approx([1, 2])
    assert model.answered == 3


def test_a_bad_key_stops_the_run_and_records_nothing(project, model, agent):
    model.script = [Fail(401, f"{KEY} is wrong")]
    agent["command"] += "; exit 0"
    with pytest.raises(Refused, match=r"m cannot be used: \[MY_KEY\] is wrong"):
        attempt(project.tasks("a", "b"), agent)
    assert not [*Path().rglob("record.json"), *Path().rglob("rollout.json")]


def test_an_install_may_not_carry_the_answers_in(project):
    write(project.path / "agent", "#!/bin/sh\n").chmod(0o755)
    agent = {"type": "command", "command": "true", "install": {"folder": str(project.path)}}
    with pytest.raises(Refused, match="give the answers away"):
        attempt(project.tasks(), agent)


def test_a_wheel_counts_by_its_content():
    agent = {"type": "command", "command": "true", "install": {"pip": ["./a-1-py3-none-any.whl"]}}
    found = [write("a-1-py3-none-any.whl", text) and load_agent(agent).identity for text in "aab"]
    assert found[0] == found[1] != found[2]


def test_a_sandbox_that_cannot_carry_calls_is_named(agent):
    with pytest.raises(Refused, match="Remote has no `attach`"):
        load_agent(agent).builds(type("Remote", (Sandbox,), {}))


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"type": "command", "command": "x", "max_cost": 1}, "Turn that on with model"),
        ({"type": "command", "command": "x", "model": "openai/new", "max_cost": 1}, "No price"),
        ({"type": "command", "command": "x", "model": "m", "api_key_env": "UNSET"}, "not set"),
        ({"type": "codex", "max_cost": 1}, "max_cost is for where: sandbox"),
        ({"type": "claude-code", "where": "sandbox", "program": "ldd"}, "Add `install"),
    ],
)
def test_a_setting_that_could_not_hold_is_refused(settings, told, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(Refused, match=told):
        load_agent(settings).check()
