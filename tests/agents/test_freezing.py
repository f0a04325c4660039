"""A run measures the agent that it records, whatever is edited meanwhile."""

import shutil
from pathlib import Path

import pytest

import evoshard
from evoshard import Refused
from evoshard.api.running import run_config
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import open_run, stored_config
from tests.support import FIXING, attempt, records, run_plainly, statuses, write, write_yaml

SOLVER = "import helper\n\n\ndef solve(job):\n    job.run(helper.COMMAND)\n"
KEY = "--BEGIN KEY--\nfirst-half-of-the-key-0123\nsecond-half-of-the-key-4567\n--END KEY--"


def retry_plainly(folder):
    run = open_run(stored_config(RunFolder(Path(folder)), {}), retry=True)
    with run.working():
        for shard in run.shards:
            run.run_shard(shard)
        return run.finish()


def everything_in(folder):
    paths = [each for each in Path(folder).rglob("*") if each.is_file()]
    return b"".join(bytes(each) + each.read_bytes() for each in paths)


def test_a_second_run_in_one_process_takes_the_edited_helper_and_is_another_agent(project):
    tasks = project.tasks("a", "b")
    write("solver.py", SOLVER)
    write("helper.py", "COMMAND = 'true'\n")
    run_plainly(tasks=tasks, agent="python:solver:solve", ids=["a"], out="before")
    write("helper.py", f"COMMAND = {FIXING!r}\n")
    run_plainly(tasks=tasks, agent="python:solver:solve", ids=["b"], out="after")
    assert statuses("before") | statuses("after") == {"a": "empty_patch", "b": "resolved"}
    with pytest.raises(Refused, match=r"helper\.py differs"):
        evoshard.merge(["before", "after"], "both")
    with pytest.raises(Refused, match="finishes it with its own copy"):
        run_plainly(tasks=tasks, agent="python:solver:solve", ids=["a"], out="before")


@pytest.mark.parametrize("kind", ["files", "module"])
def test_retry_runs_the_frozen_copy_after_the_original_is_gone(project, kind):
    if kind == "files":
        write("mine/fix.sh", FIXING)
        settings = {"type": "command", "files": "mine", "command": "bash $EVOSHARD_FILES/fix.sh"}
    else:
        write("mine/solver.py", SOLVER)
        write("mine/helper.py", f"COMMAND = {FIXING!r}\n")
        settings = {"type": "python", "function": "solver:solve", "folder": "mine"}
    given = {"tasks": project.tasks(), "agent": write_yaml("agent.yaml", settings), "out": "run"}
    open_run(run_config(None, given))
    shutil.rmtree("mine")
    Path("agent.yaml").unlink()
    Path("run").rename("moved")
    assert retry_plainly("moved").counts["resolved"] == 1


def test_ignored_and_linked_files_reach_the_agent_and_count(project):
    write("mine/.gitignore", "local.sh\n")
    write("mine/local.sh", ". $EVOSHARD_FILES/linked.sh")
    Path("mine/linked.sh").symlink_to(write("outside/fix.sh", "true").resolve())
    agent = {"type": "command", "files": "mine", "command": ". $EVOSHARD_FILES/local.sh"}
    before = attempt(project.tasks(), agent)
    write("outside/fix.sh", FIXING)
    after = attempt(project.tasks(), agent)
    assert (before.status, after.status) == ("empty_patch", "resolved")
    assert f"+{FIXING}" in evoshard.compare(before.out, after.out).agent_diff.splitlines()


def test_an_agent_cannot_link_to_the_answers(project):
    write("mine/agent.sh", "")
    Path("mine/notes.py").symlink_to(project.path / "hidden/check.py")
    with pytest.raises(Refused, match="give the answers away"):
        attempt(project.tasks(), {"type": "command", "files": "mine", "command": "true"})


def test_a_plain_variable_is_part_of_the_agent_and_a_key_is_not(project, monkeypatch):
    agent = {"type": "command", "command": "true", "env": ["MODEL"], "secrets": ["MY_API_KEY"]}
    given = {"tasks": project.tasks("a", "b", "c"), "agent": write_yaml("agent.yaml", agent)}
    for name, model in zip("abc", ["big", "big", "small"], strict=True):
        monkeypatch.setenv("MODEL", model)
        monkeypatch.setenv("MY_API_KEY", f"rotated-key-number-{name}")
        run_plainly(**given, ids=[name], out=name)
    assert evoshard.merge(["a", "b"], "ab").total == 2
    with pytest.raises(Refused, match="variable MODEL differs"):
        evoshard.merge(["a", "c"], "ac")


def test_env_sets_values(project):
    agent = {"type": "command", "command": 'eval "$STEP"', "env": {"STEP": FIXING}}
    assert attempt(project.tasks(), agent).resolved


def test_a_script_that_cannot_be_frozen_stops_the_run_when_it_changes(project):
    script = write("agent.sh", "").resolve()
    script.write_text(f"{FIXING}\necho '# edited' >>{script}; exit")
    with pytest.raises(Refused, match=r"agent\.sh, which the agent reads, changed"):
        run_plainly(
            tasks=project.tasks("a", "b"), agent=f"host:bash {script}", out="run", workers=1
        )
    assert sum(evoshard.status("run").counts.values()) == 1


def test_a_key_of_several_lines_is_stored_nowhere(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", KEY)
    leak = 'echo "$DEPLOY_KEY" | tee key.txt $EVOSHARD_LOGS/key; echo $DEPLOY_KEY; exit 3'
    record = attempt(
        project.tasks(), {"type": "command", "command": leak, "secrets": ["DEPLOY_KEY"]}
    )
    assert b"key.txt" in record.patch
    assert b"half-of-the-key" not in everything_in(record.out) + record.patch


def test_a_key_that_is_typed_into_a_command_is_refused(project):
    with pytest.raises(Refused, match="OPENAI_API_KEY") as refusal:
        attempt(project.tasks(), "host:OPENAI_API_KEY=sk-typed-0123456789 my-agent")
    assert "sk-typed" not in str(refusal.value)


def test_a_pruned_run_pays_for_nothing_again(project):
    paid = write("paid", "").resolve()
    run_plainly(tasks=project.tasks("a", "b"), agent=f"host:echo >>{paid}; {FIXING}", out="run")
    before = records("run")
    shutil.rmtree("run/trials")
    assert evoshard.dry_run(stored_config(RunFolder(Path("run")), {})).trials == 0
    retry_plainly("run")
    assert (paid.read_text(), records("run")) == ("\n\n", before)


def test_a_function_is_an_agent_and_its_constants_are_part_of_it(project, server):
    def agent_that_runs(command):
        return lambda job: job.run(command)

    given = {"tasks": project.tasks("a", "b"), "ids": ["b"], "out": "run"}
    assert evoshard.run(agent=agent_that_runs(FIXING), **given).counts["resolved"] == 1
    assert evoshard.run(agent=agent_that_runs(FIXING), **given).total == 1
    with pytest.raises(Refused, match="holds another run"):
        evoshard.run(agent=agent_that_runs("true"), **given)
