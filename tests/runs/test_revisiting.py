"""Looking into a trial: its output and logs, the gold patch, and its sandbox."""

import subprocess
import sys
from pathlib import Path

import pytest

import evoshard
from evoshard.threads import in_background
from tests.support import (
    FIX,
    FIXING,
    WRONG,
    eventually,
    predictions,
    run_plainly,
    where,
    write,
)


def test_logs_are_kept_and_stay_out_of_the_patch(project, kind):
    agent = f"cmd:mkdir $EVOSHARD_LOGS/a; echo thought >$EVOSHARD_LOGS/a/b.txt; {FIXING}; ls gone"
    run_plainly(tasks=project.tasks(), agent=agent, out="run", **where(kind))
    assert Path("run/trials/a/0/logs/a/b.txt").read_text() == "thought\n"
    assert b"thought" not in evoshard.show("run", "a").record.patch
    assert b"cannot access 'gone'" in b"".join(evoshard.follow("run", "a"))


def test_a_running_trial_is_followed_to_its_end(project):
    go = Path("go").resolve()
    agent = f"host:echo early; until [ -e {go} ]; do sleep 0.05; done; echo late"
    running = in_background(lambda: run_plainly(tasks=project.tasks(), agent=agent, out="run"))
    eventually(Path("run/trials/a/0/agent.log").exists)
    seen = b""
    for lines in evoshard.follow("run", "a"):
        seen += lines
        if b"\nearly\n" in seen:
            write(go, "")
    assert b"\nearly\nlate\n" in seen and running.result().total == 1


def test_failures_are_listed_and_shown_beside_the_gold_patch(project, cli):
    patches = predictions("p.jsonl", {"a": FIX, "b": WRONG})
    run_plainly(tasks=project.tasks("a", "b"), agent=patches, out="run")
    assert cli("status", "run", "--list", "unresolved").out == "b\n"
    assert cli("show", "run", "b", "--statement").out == "add() subtracts.\n"
    own, gold = cli("show", "run", "b", "--gold").out.split("Gold patch")
    assert "+    return a * b" in own and "+    return a + b" in gold
    project.path.rename("moved")
    assert "--tasks" in cli("show", "run", "b", "--gold").err
    assert evoshard.show("run", "b").gold_patch("moved") == FIX.encode()


def test_a_shell_has_the_trials_patch(project, kind):
    run_plainly(
        tasks=project.tasks(), agent=predictions("p.jsonl", {"a": WRONG}), out="run", **where(kind)
    )
    done = subprocess.run(
        [sys.executable, "-m", "evoshard", "shell", "run", "a"],
        input="python -c 'import calc; print(calc.add(2, 3))'; exit 7",
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout) == (7, "6\n"), done.stderr


def test_following_ends_with_the_last_words_and_refuses_a_repeat_that_is_not_planned(project):
    run_plainly(tasks=project.tasks(), agent="cmd:true", out="run")
    write("run/trials/a/0/agent.log", "killed in mid")
    assert b"".join(evoshard.follow("run", "a")) == b"killed in mid"
    with pytest.raises(evoshard.Refused, match="no repeat 1"):
        next(evoshard.follow("run", "a", repeat=1))
