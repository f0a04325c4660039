"""What holds for every kind of agent."""

import json

import pytest

from evoshard import Instance
from evoshard.agents.base import BarePrompt
from evoshard.agents.load import load_agent
from evoshard.plugins import BUILT_IN
from tests.support import FIX, FIXING, attempt, predictions, write, write_yaml

SOLO = {
    "name": "solo",
    "start_node": "b",
    "nodes": {"b": {"_type": "AgentNode", "role": "builder"}},
}
AGENTS = {
    "gold": "gold",
    "empty": "empty",
    "noop": "noop",
    "repair": "repair",
    "command": f"cmd:{FIXING}",
    "host": f"host:{FIXING}",
    "python": "python:mine:solve",
    "class": "sorter:Sorter",
    "predictions": "p.jsonl",
    "workflow": "solo.yaml",
    "mini": "mini:openai/some-model",
    "mini-swebench": "mini-swebench:openai/some-model",
    "claude-code": "claude-code",
    "codex": "codex",
}
NEED_A_MODEL = ("mini", "mini-swebench", "claude-code", "codex")
"""They take their turns in test_mini.py and test_presets.py."""


@pytest.fixture(autouse=True)
def _their_files(plugins):
    write("mine.py", f"def solve(job):\n    job.run({FIXING!r})\n")
    predictions("p.jsonl", {"a": FIX})
    write_yaml("solo.yaml", SOLO | {"models": {"default": f"cmd:{FIXING}"}})


def test_every_built_in_agent_is_covered():
    in_one_process = {"function"}
    assert BUILT_IN["agents"].keys() - in_one_process <= AGENTS.keys()


@pytest.mark.parametrize("kind", AGENTS)
def test_another_process_loads_the_same_agent_from_plain_data(kind, monkeypatch, tmp_path_factory):
    agent = load_agent(AGENTS[kind])
    sent = json.loads(json.dumps(agent.source))
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert load_agent(sent).identity == agent.identity


@pytest.mark.parametrize("kind", ["command", "mini", "claude-code", "codex"])
def test_a_bare_prompt_gets_no_instructions(kind):
    agent = load_agent(AGENTS[kind])
    assert agent.statement(BarePrompt(id="a", statement="Edit.")) == "Edit."
    usual = agent.statement(Instance(id="a", statement="Edit."))
    assert usual.startswith("Edit." if kind == "command" else "Resolve the issue")


def test_no_two_have_one_identity():
    assert len({load_agent(each).identity.behaviour for each in AGENTS.values()}) == len(AGENTS)


@pytest.mark.parametrize("kind", [kind for kind in AGENTS if kind not in NEED_A_MODEL])
def test_a_trial_records_its_name_its_exit_and_only_its_edits(kind, project):
    write(project.path / "repo/list", "2\n1\n")
    record = attempt(project.tasks(), AGENTS[kind])
    edited = {"empty": [], "repair": [], "noop": [".evoshard-noop"], "class": ["list"]}
    paths = [line.split(" b/")[1] for line in record.patch.decode().split("\n") if "--git" in line]
    assert paths == edited.get(kind, ["calc.py"])
    assert record.resolved == (kind not in edited)
    assert (record.agent, record.agent_exit) == (load_agent(AGENTS[kind]).identity.name, "finished")
