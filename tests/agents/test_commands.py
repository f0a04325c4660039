import json
import os
import subprocess
from pathlib import Path

import pytest

from evoshard import Refused, WorkRemains
from evoshard.agents import workspace
from evoshard.agents.load import load_agent
from tests.support import FIXING, attempt, read_lines, where, write, write_lines

KEY = "sk-test-0123456789abcdefghij"
UPHEAVAL = r"""
set -e
printf 'one\r\nTWO\r\n' >crlf.txt
printf 'caf\351 cr\350me\n' >latin1.txt
printf '\0\1\377' >'new dätä.bin'
printf 'no newline' >>tracked.log
echo junk >ignored.log
rm gone.txt; mv moved.txt renamed.txt; chmod +x calc.py; ln -s calc.py link
rm swap; mkdir swap; touch swap/empty
mkdir -p nested __pycache__; echo x >nested/file; git init -q nested; touch __pycache__/a.pyc
git add calc.py; git commit -qm mine; rm -rf .git
"""


def tree(folder):
    files = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {
        str(path.relative_to(folder)): (
            path.readlink() if path.is_symlink() else (path.read_bytes(), os.access(path, os.X_OK))
        )
        for path in files
        if path.is_symlink() or (path.is_file() and path.name not in ("ignored.log", "a.pyc"))
    }


@pytest.mark.parametrize("form", ["cmd", "host"])
def test_the_patch_reproduces_the_agents_tree_byte_for_byte(project, kind, form, tmp_path):
    repo = project.path / "repo"
    before = {"crlf.txt": b"one\r\ntwo\r\n", "latin1.txt": b"caf\xe9\n", ".gitignore": "*.log\n"}
    before |= {name: name + "\n" for name in ("gone.txt", "moved.txt", "swap", "tracked.log")}
    for name, content in before.items():
        write(repo / name, content)
    record = attempt(project.tasks(), f"{form}:{UPHEAVAL}", **where(kind))
    assert (record.agent_exit, record.status) == ("finished", "unresolved"), record.detail
    assert b"ignored.log" not in record.patch
    assert b"__pycache__" not in record.patch

    expected, patched = tmp_path / "expected", tmp_path / "patched"
    for copy in (expected, patched):
        subprocess.run(["cp", "-r", repo, copy], check=True)
    identity = "git init -q; git config user.name a; git config user.email a@b\n"
    subprocess.run(["bash", "-c", identity + UPHEAVAL], cwd=expected, check=True)
    subprocess.run(["git", "apply"], input=record.patch, cwd=patched, check=True)
    assert tree(patched) == tree(expected)


def test_the_statement_is_a_file_and_the_answers_are_not_there(project, kind):
    statement = "$(touch pwned) `id` \"'; {issue} {project_path} {{ x }} é\n"
    command = 'cmd:cp "$EVOSHARD_STATEMENT" copy; echo $EVOSHARD_INSTANCE_ID; ls'
    record = attempt(project.tasks(statement=statement), command, **where(kind))
    assert record.patch.decode().endswith(f"@@ -0,0 +1 @@\n+{statement}")
    assert record.messages[-1]["text"].split() == ["a", "calc.py", "copy"]
    assert (record.cost_usd, record.input_tokens) == (None, None)


@pytest.mark.parametrize(
    ("ending", "agent_exit"),
    [("echo oops; exit 3", "crashed"), ("trap '' TERM; sleep 600", "timeout")],
)
def test_a_fix_counts_though_the_agent_then_crashes_or_hangs(project, kind, ending, agent_exit):
    record = attempt(project.tasks(), f"cmd:{FIXING}; {ending}", agent_timeout=3, **where(kind))
    assert (record.status, record.agent_exit, record.attempts) == ("resolved", agent_exit, 1)


def test_an_agent_that_wrecks_its_sandbox_has_crashed(project, kind):
    record = attempt(project.tasks(), 'cmd:rm -rf "$EVOSHARD_SCRATCH"/*', **where(kind))
    assert (record.status, record.agent_exit) == ("empty_patch", "crashed")


def test_a_patch_past_the_limit_is_the_agents_failure(project, monkeypatch):
    monkeypatch.setattr(workspace, "MAX_PATCH_BYTES", 1 << 20)
    assert attempt(project.tasks(), f"cmd:{FIXING}; seq 1000000 >big.log").status == "resolved"
    record = attempt(project.tasks(), "cmd:seq 1000000 >calc.py")
    assert (record.status, record.agent_exit) == ("empty_patch", "crashed")
    assert "limit of 1 MiB" in record.detail


def test_only_named_variables_enter_the_sandbox_and_no_key_is_stored(project, kind, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "other-0123456789abcdef")
    monkeypatch.setenv("GIVEN", KEY)
    write("tools/fix.sh", f'{FIXING}; echo "[$GIVEN][$OTHER_API_KEY]" | tee leak; exit 1')
    agent = {"type": "command", "command": 'bash "$EVOSHARD_FILES/fix.sh"'}
    record = attempt(project.tasks(), agent | {"files": "tools", "env": ["GIVEN"]}, **where(kind))
    assert (record.status, record.messages[-1]["text"]) == ("resolved", "[[GIVEN]][]\n")
    assert b"+[[GIVEN]][]" in record.patch
    assert not [f for f in record.out.rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]


def test_a_patch_is_not_touched_for_a_value_that_the_agent_cannot_know(project, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "sum_of_two_numbers")
    assert (
        b"+sum_of_two_numbers" in attempt(project.tasks(), "cmd:echo sum_of_two_num'bers' >x").patch
    )


def test_no_part_of_a_key_survives_the_cutting_of_a_message(project, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    record = attempt(project.tasks(), "host:printf '%s%0280d' $MY_KEY 0; false")
    assert KEY[-10:] not in record.detail


def test_an_agents_files_may_not_hold_the_answers(project):
    with pytest.raises(Refused, match=r"fix\.patch.*give the answers away"):
        attempt(project.tasks(), {"type": "command", "command": "true", "files": "project"})


def test_what_the_surrounding_checkout_ignores_stays_behind(project):
    write(".gitignore", ".env\ncheck.py\n")
    write(project.path / "repo/.env", KEY)
    subprocess.run("git init -q; git add project", shell=True, check=True)
    record = attempt(project.tasks(), f"cmd:{FIXING}; ls -A")
    assert (record.status, record.messages[-1]["text"]) == ("resolved", ".git\ncalc.py\n")


@pytest.mark.parametrize(
    ("mischief", "status"),
    [
        ("rm calc.py; mkfifo calc.py", "unresolved"),
        ("mkdir check.py; echo >check.py/x", "resolved"),
    ],
)
def test_an_odd_tree_is_the_agents_doing_and_gets_a_verdict(project, mischief, status):
    assert attempt(project.tasks(), f"cmd:{FIXING}; {mischief}").status == status


def test_a_key_written_into_a_command_is_refused(project, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", KEY)
    with pytest.raises(Refused, match="value of MY_TOKEN") as refusal:
        attempt(project.tasks(), f"cmd:agent --key {KEY}")
    assert KEY not in str(refusal.value)


def test_a_command_reports_its_cost_in_a_file(project):
    usage = json.dumps({"cost_usd": 0.25, "input_tokens": 7})
    record = attempt(project.tasks(), f"cmd:for n in 1 2; do echo '{usage}'; done >$EVOSHARD_USAGE")
    assert (record.cost_usd, record.input_tokens, record.output_tokens) == (0.5, 14, None)
    assert record.lost_cost_usd is None


def test_usage_counts_up_to_the_first_thing_that_is_not_usage(project):
    write(
        "mine/usage", '\ufeff{\n"cost_usd": 1e-1}{"cost_usd": 0.4}\r\n{"cost": 9}\n{"cost_usd": 9}'
    )
    agent = {
        "type": "command",
        "files": "mine",
        "command": "cp $EVOSHARD_FILES/usage $EVOSHARD_USAGE",
    }
    assert attempt(project.tasks(), agent).cost_usd == 0.5


@pytest.mark.parametrize(
    ("command", "in_repository", "passes"),
    [
        ("A=1 exec bash x.sh", True, True),
        ("no-such-program", False, False),
        ("echo 'open", False, False),
        ("./absent.sh", True, False),
        ("./absent.sh", False, True),
    ],
)
def test_a_command_can_be_checked_without_being_run(command, in_repository, passes):
    check = load_agent(f"cmd:{command}").start_check(in_repository=in_repository)
    assert (subprocess.run(["bash", "-c", check], capture_output=True).returncode == 0) == passes


@pytest.mark.parametrize(("status", "error"), [(75, WorkRemains), (77, Refused)])
def test_a_command_can_say_that_the_failure_is_not_its_own(project, status, error):
    with pytest.raises(error, match="no provider"):
        attempt(project.tasks(), f"cmd:echo no provider; exit {status}")


@pytest.fixture
def real_task(rebuilt):
    row = read_lines(rebuilt)[0]
    return write_lines("one.jsonl", [row]), row


@pytest.mark.thorough
def test_a_host_agent_resolves_a_real_task(real_task):
    tasks, row = real_task
    fix = write("fix.diff", row["patch"]).resolve()
    record = attempt(tasks, f"host:! git rev-parse -q --verify release && git apply {fix}")
    assert (record.status, record.flags) == ("resolved", [])


def test_an_agent_has_the_tasks_python_and_no_network_or_future(real_task, engine):
    tasks, row = real_task
    hiding = """
        git branch later release; git checkout -q release; git checkout -q -
        git checkout -q release -- .; git -c user.name=a -c user.email=b stash -q
        git tag past HEAD~; echo edit >>README.rst; mkdir stray; touch stray/file
        git rev-parse release: $(git diff --name-only HEAD release | sed s/^/release:/)"""
    container = engine.containers.run(row["image"], ["bash", "-ec", hiding], detach=True)
    assert container.wait()["StatusCode"] == 0, container.logs()
    future, image = container.logs().decode().split(), container.commit()
    container.remove()
    looking = """cmd:
        which python; ls /sys/class/net; git tag; git branch; git stash list; git reflog
        git log --oneline | wc -l; git status --short
        git cat-file --batch-all-objects --batch-check"""
    try:
        record = attempt(write_lines(tasks, [row | {"image": image.id}]), looking)
    finally:
        image.remove()
    seen = record.messages[-1]["text"]
    assert seen.split("\n")[:7] == [
        *("/opt/miniconda3/envs/testbed/bin/python", "lo", "past", "* main", "2"),
        *(" M README.rst", "?? stray/"),
    ]
    assert len(future) > 1
    assert not [name for name in future if name in seen]
    assert record.status == "empty_patch"


FUNCTIONS = """
import time
import evoshard

def solve(job):
    assert job.statement == "add() subtracts." and not job.run("ls").exit_code
    job.write("calc.py", job.read("calc.py").replace(b"a - b", b"a + b"))
    job.charge(cost_usd=0.5, input_tokens=3)
    return "fixed"

async def solve_async(job):
    return solve(job)

def crash(job):
    solve(job)
    raise SystemExit("oops")

def hang(job):
    solve(job)
    time.sleep(600)

def unavailable(job):
    raise evoshard.TransientFault("provider down")

def no_argument():
    pass
"""


@pytest.fixture
def functions(tmp_path):
    name = f"agents_{tmp_path.name}"
    write(f"{name}.py", FUNCTIONS)
    return f"python:{name}"


@pytest.mark.parametrize(
    ("name", "agent_exit"),
    [("solve", "finished"), ("solve_async", "finished"), ("crash", "crashed"), ("hang", "timeout")],
)
def test_a_python_function_works_through_its_job(project, functions, name, agent_exit):
    record = attempt(project.tasks(), f"{functions}:{name}", agent_timeout=3)
    assert (record.status, record.agent_exit, record.cost_usd) == ("resolved", agent_exit, 0.5)


def test_a_function_can_raise_a_fault(project, functions):
    with pytest.raises(WorkRemains, match="provider down"):
        attempt(project.tasks(), f"{functions}:unavailable")


@pytest.mark.parametrize(
    ("agent", "told"),
    [
        ("{functions}:solv", "did you mean solve"),
        ("{functions}:no_argument", "one argument"),
        ("python:absent:f", "absent cannot be imported"),
        ("cmd:", "cmd needs a command"),
        ("mimi:gpt", "did you mean mini"),
        ("seed", "Give --model"),
        ({"type": "comand"}, "did you mean command"),
        ({"type": "command", "comand": "x"}, "did you mean command"),
        ({"type": "command", "command": "x", "env": ["NOT_SET_HERE"]}, "not set"),
        ({"type": "command", "command": "x", "files": "nowhere"}, "not a folder"),
        ({"type": "command", "command": "x", "files": "~nobody-here/" + "x" * 300}, "not a folder"),
        ({"type": "command", "command": "\0"}, "NUL"),
        ({"type": "mini", "model": "m", "parameters": {"a": {"Authorization": "x"}}}, "be stored"),
        ({"type": "codex", "program": "not-installed"}, "not on the PATH"),
    ],
)
def test_an_agent_that_cannot_work_is_refused_up_front(project, functions, agent, told):
    with pytest.raises(Refused, match=told):
        attempt(project.tasks(), agent if type(agent) is dict else agent.format(**locals()))
    assert not list(Path().glob("*/run.json"))


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        ("secrets: [MY_KEY=hunter2]", "secrets.0: give just the variable's name"),
        ("env: [$HOME]", "env.0: give just the variable's name"),
        ("env: {A: }", "env.A is empty"),
        ("model: m\napi_key_env: $MY_KEY", "api_key_env: give just the variable's name"),
        ("model: m\napi_base: https://me:hunter2@host", "api_base: write it like http"),
        ("install: {pip: [requirements.txt]}", "requirements.txt is not read"),
    ],
)
def test_a_usual_mistake_in_an_agent_file_gets_one_remedy_and_shows_no_key(project, setting, told):
    with pytest.raises(Refused) as refusal:
        load_agent(str(write("agent.yaml", f"type: command\ncommand: ls\n{setting}")))
    [problem] = refusal.value.problems
    assert told in problem and "hunter2" not in problem


def test_a_pattern_in_files_except_is_pointed_out(project):
    write("mine/notes.md", "")
    agent = load_agent(
        {"type": "command", "command": "ls", "files": "mine", "files_except": ["*.md"]}
    )
    assert "*.md leaves nothing out" in agent.check()[0]
