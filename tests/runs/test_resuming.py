import shutil
from pathlib import Path

import pytest

import evoshard
from evoshard import Refused, RunConfig
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import open_run, stored_config
from tests.support import FIX, WRONG, predictions, records, run_plainly, statuses, write


@pytest.fixture
def settings(project):
    agent = predictions("p.jsonl", {"a": FIX, "b": WRONG})
    return {"tasks": project.tasks("a", "b"), "agent": agent, "out": "o"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"timeout": 9000}, r"--timeout differs: 1800 in o; 9000[\s\S]*retry o --timeout"),
        (lambda: {"shards": 2}, "--shards differs"),
        (lambda: {"agent": "gold"}, "agent differs"),
        (lambda: {"ids": write("ids", "a")}, "only one of the two has b"),
        (lambda: {"agent": predictions("p.jsonl", {"a": FIX, "b": FIX})}, "predictions .* for b"),
        (lambda: {"agent": predictions("p.jsonl", {"a": FIX})}, "only one file has b"),
        (lambda: write("project/hidden/check.py", "") and {}, "data source differs"),
    ],
)
def test_another_configuration_is_refused_by_name(settings, change, message):
    run_plainly(**settings)
    before = records("o")
    with pytest.raises(Refused, match=message):
        run_plainly(**settings | change())
    assert records("o") == before


def test_a_moved_folder_resumes_with_moved_tasks_and_does_only_what_is_left(settings):
    run_plainly(**settings)
    kept = records("o")[0]
    write("o/trials/b/0/record.json", "{cut")
    shutil.move("o", "elsewhere")
    shutil.move("project", "moved")
    run_plainly(**settings | {"tasks": "moved", "out": "elsewhere", "workers": 1})
    assert records("elsewhere")[0] == kept
    assert statuses("elsewhere") == {"a": "resolved", "b": "unresolved"}


def test_a_timeout_never_passes_for_one_at_a_raised_limit(project):
    run_plainly(tasks=project.tasks(test_command="sleep 9"), agent="gold", out="o", timeout=0.1)
    retried = open_run(stored_config(RunFolder(Path("o")), {"timeout": 50}), retry=True)
    assert RunFolder(Path("o")).manifest.conditions.timeout == 0.1
    with retried.working():
        pass
    assert [shard.state for shard in evoshard.status("o").shards] == ["stopped"]
    with pytest.raises(Refused, match="1 unscored rollout: a"):
        evoshard.merge(["o"], "whole")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("runs/first/run.json", "is a file"),
        ("study", "is a study"),
        ("runs", "has no run.json .did you mean runs/first"),
        ("runs/frist", "does not exist .did you mean first"),
    ],
)
def test_what_is_no_runs_folder_is_told_apart(path, cause):
    write("runs/first/run.json", "")
    write("study/study.json", "")
    with pytest.raises(Refused, match=cause):
        evoshard.status(path)


def test_someone_elses_folder_is_left_alone(settings):
    write("o/thesis.txt", "mine")
    with pytest.raises(Refused, match="not a run's folder"):
        run_plainly(**settings)
    assert [path.name for path in Path("o").iterdir()] == ["thesis.txt"]


def test_shards_may_share_a_folder_but_not_be_worked_on_twice(settings):
    first = open_run(RunConfig(**settings, shards=2, only_shard=0))
    with first.working():
        with pytest.raises(Refused, match="Another process is working on shard 0"):
            run_plainly(**settings, shards=2, only_shard=0)
        assert run_plainly(**settings, shards=2, only_shard=1).total == 1
        assert not Path("o/records.parquet").exists()
        assert [shard.state for shard in evoshard.status("o").shards] == ["running", "finished"]
    assert [shard.state for shard in evoshard.status("o").shards] == ["stopped", "finished"]
    assert run_plainly(**settings, shards=2, only_shard=0).total == len(records("o")) == 2
