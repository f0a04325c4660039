import json

import pytest

import evoshard
from evoshard.errors import DiskFull
from evoshard.trial import lifecycle
from tests.support import WRONG, predictions, records, run_plainly, write

pytestmark = pytest.mark.usefixtures("server")


def test_check_names_each_task_that_cannot_tell_a_fix_from_none(project, cli, tmp_path):
    write(project.path / "wrong.patch", WRONG)
    tasks = project.tasks(
        "sound",
        {"id": "bad-gold", "gold_patch": "wrong.patch"},
        {"id": "always-passes", "test_command": "true"},
        {"id": "flaky", "test_command": f"python check.py && mkdir {tmp_path}/once"},
        {"id": "killed", "test_command": "kill -KILL $$"},
        {"id": "no-gold", "gold_patch": None},
        {"id": "no-start", "repo_has_fix": True},
    )
    other = {"tasks": tasks, "agent": predictions("p.jsonl", {"sound": WRONG, "flaky": WRONG})}
    run_plainly(**other, out="before")
    checked = cli("check", "--tasks", tasks, "--repeats", 2, "--json")
    assert {
        task["instance_id"]: task["verdict"] for task in json.loads(checked.out)["findings"]
    } == {
        "always-passes": "broken",
        "bad-gold": "broken",
        "flaky": "flaky",
        "killed": "error",
        "no-gold": "no_gold",
        "no-start": "error",
    }
    assert checked.code == 1
    run_plainly(**other, out="after")
    assert [row["instance_id"] for row in records("after") if row["verdict_cached"]] == ["sound"]

    plain = cli("check", "--tasks", tasks, "--ids", write("ids.txt", "sound\nalways-passes"))
    assert (plain.code, plain.out.splitlines()[0]) == (
        0,
        "broken: always-passes: a patch with no fix passes.",
    )
    assert "should fail.\n1/2 trials" in plain.err
    assert "2/2 trials, 1 resolved\nScoring the gold patches.\n" in plain.err


@pytest.mark.parametrize("half", ["noop", "gold"])
def test_a_check_that_is_cut_short_gives_no_findings(project, monkeypatch, half):
    def check_room(folder):
        if folder.name == half:
            raise DiskFull("The disk")

    monkeypatch.setattr(lifecycle, "check_room", check_room)
    with pytest.raises(evoshard.WorkRemains, match="The disk is full"):
        evoshard.check(project.tasks(test_command="true"))


@pytest.mark.thorough
def test_real_tasks_are_sound(rebuilt):
    ids = write("ids.txt", json.loads(rebuilt.read_text().splitlines()[0])["instance_id"])
    assert evoshard.check(rebuilt, ids=ids) == evoshard.CheckResult(total=1, repeats=1, findings=[])
