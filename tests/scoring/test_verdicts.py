"""Each kind of patch and of test behaviour gets its own status, and is paid for once."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import (
    BASE_IMAGE,
    FIX,
    WRONG,
    diff,
    our_containers,
    predictions,
    records,
    run_plainly,
    statuses,
    write,
)


def test_each_kind_of_patch_gets_its_status(project, kind):
    edits_the_test = FIX + diff("", "raise SystemExit(1)\n", "check.py").replace(
        "--- a/check.py", "new file mode 100644\n--- /dev/null"
    )
    cases = {
        "right": (FIX, "resolved"),
        "no-last-newline": (FIX[:-1], "resolved"),
        "crlf": (FIX.replace("\n", "\r\n"), "resolved"),
        "edits-the-test": (edits_the_test, "resolved"),
        "wrong": (WRONG, "unresolved"),
        "null": (None, "empty_patch"),
        "blank": (" \r\n\t", "empty_patch"),
        "prose": ("I fixed it.", "patch_failed"),
    }
    agent = predictions("p.jsonl", {name: patch for name, (patch, _) in cases.items()})
    run_plainly(tasks=project.tasks(*cases, image=BASE_IMAGE), agent=agent, out="o", sandbox=kind)
    assert statuses("o") == {name: status for name, (_, status) in cases.items()}
    patches = {row["instance_id"]: row["patch"] for row in records("o")}
    assert patches["no-last-newline"] == FIX.encode()
    assert patches["blank"] == b""


def test_odd_output_still_gives_a_verdict(project, kind):
    tasks = project.tasks(
        {"id": "byte", "test_command": r"printf '\xff'; python check.py"},
        {"id": "flood", "test_command": "yes zzzzzzzz | head -c 300M; python check.py"},
        {"id": "network", "test_command": "echo 'Could not resolve host'; false"},
        image=BASE_IMAGE,
    )
    run_plainly(tasks=tasks, agent="gold", out="o", sandbox=kind)
    byte, flood, network = records("o")
    assert (byte["status"], Path("o", byte["log_path"]).read_bytes()) == ("resolved", b"\xff")
    assert (flood["status"], flood["output_truncated"]) == ("resolved", True)
    assert Path("o", flood["log_path"]).stat().st_size < 16 << 20
    assert (network["status"], network["attempts"]) == ("unresolved", 1)


def test_stubborn_tests_time_out_and_leave_no_container(project, rebuilt, engine):
    tasks = project.tasks(test_command="trap '' TERM; sleep 7020 & sleep 7020", image=BASE_IMAGE)
    run_plainly(tasks=tasks, agent="gold", out="o", timeout=1)
    assert statuses("o") == {"a": "timeout"}
    assert not our_containers(engine)


@pytest.fixture
def scored(project, tmp_path):
    """Run once more in a new folder. Returns its statuses, and how often tests were started."""
    tally = tmp_path / "tally"
    outs = (f"run-{number}" for number in range(100))

    def run(patches=None, before=":", **settings):
        patches = patches or {"a": FIX}
        tasks = project.tasks(*patches, test_command=f"echo >>{tally}; {before}; python check.py")
        write(tally, "")
        out = next(outs)
        run_plainly(tasks=tasks, agent=predictions("p.jsonl", patches), out=out, **settings)
        started = len(tally.read_text())
        assert sum(not row["verdict_cached"] for row in records(out)) == started
        return list(statuses(out).values()), started

    return run


def test_only_a_changed_patch_is_scored_again(scored):
    assert scored({"a": FIX, "b": FIX}) == (["resolved", "resolved"], 2)
    assert scored({"a": FIX, "b": FIX}, repeats=3) == (["resolved", "resolved"], 0)
    assert scored({"a": FIX, "b": WRONG}) == (["resolved", "unresolved"], 1)
    assert scored({"a": FIX, "b": WRONG}, cache=False) == (["resolved", "unresolved"], 2)


def test_changed_hidden_tests_void_the_verdict(scored, project):
    assert scored() == (["resolved"], 1)
    write(project.path / "hidden/check.py", "assert False\n")
    assert scored() == (["unresolved"], 1)


def test_a_timeout_is_scored_again_only_for_a_higher_limit_or_on_request(scored, monkeypatch):
    monkeypatch.setattr(os, "getloadavg", lambda: (0, 0, 0))
    slow = {"before": "sleep 1.5"}
    assert scored(**slow, timeout=0.5) == (["timeout"], 1)
    assert scored(**slow, timeout=0.5) == (["timeout"], 0)
    assert scored(**slow, timeout=0.3) == (["timeout"], 0)
    assert scored(**slow, timeout=0.5, rescore_timeouts=True) == (["timeout"], 1)
    assert scored(**slow, timeout=60) == (["resolved"], 1)
    assert scored(**slow, timeout=90) == (["resolved"], 0)
    assert scored(**slow, timeout=0.5) == (["timeout"], 0)
    assert scored(**slow, timeout=1) == (["timeout"], 1)


def test_a_damaged_cache_entry_is_a_miss(scored):
    scored()
    [entry] = Path("cache").rglob("*.json")
    entry.write_text("{")
    assert scored() == (["resolved"], 1)


def test_runs_at_the_same_time_pay_for_a_verdict_once(project, tmp_path):
    tasks = project.tasks(test_command=f"echo >>{tmp_path}/tally; sleep 0.5")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda out: run_plainly(tasks=tasks, agent="gold", out=out), "abc"))
    assert Path("tally").read_text() == "\n"
