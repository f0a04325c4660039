"""Folders that c15262d wrote open whole, and resume with no rollout paid for twice."""

import shutil
from pathlib import Path

import pytest

import evoshard
from tests.support import records, write

WRITTEN_IN = "/project"


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "format-1", tmp_path, dirs_exist_ok=True)
    for path in (Path("half-run/run.json"), Path("half-run/inputs/agent.yaml")):
        path.write_text(path.read_text().replace(WRITTEN_IN, str(tmp_path)))
    monkeypatch.setenv("PAID", str(write(tmp_path / "paid", "")))
    monkeypatch.setenv("ALLOWED", str(write(tmp_path / "allowed", "99")))


def paid():
    return sorted(Path("paid").read_text().split())


def test_a_finished_run_opens_in_every_command(server):
    table = evoshard.records("finished").set_index("instance_id")
    assert table.resolved.to_dict() == {"a": True, "b": False, "c": True, "d": True}
    assert evoshard.status("finished").counts["resolved"] == 3
    assert evoshard.show("finished", "b").trajectory()[-1].text == "working on b\n"
    assert evoshard.merge(["finished"], "merged").cost_usd == 1
    assert evoshard.compare("finished", "merged").paired == 4
    assert "solver" in evoshard.report("finished", "page.html").read_text()
    again = evoshard.run(tasks="tasks", agent="agent.yaml", shards=2, out="finished")
    assert (again.resolve_rate, paid()) == (0.75, [])


def test_a_half_done_run_is_retried(server):
    assert evoshard.retry("half-run").counts["resolved"] == 3
    assert paid() == ["c", "d"]
    assert [row["cost_usd"] for row in records("half-run")] == [0.25] * 4


def test_a_half_done_study_resumes(server):
    result = evoshard.evolve("study.yaml", out="half-study")
    assert (result.pairs, result.holdout_score) == (2, 1)
    assert len(paid()) == result.rollouts_spent - 5


def test_a_finished_run_grows(server):
    grown = evoshard.run(tasks="tasks", agent="agent.yaml", shards=2, repeats=2, out="finished")
    assert (grown.total, paid()) == (8, ["a", "b", "c", "d"])
