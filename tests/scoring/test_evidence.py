"""The cache keeps only what the patch decided, and the rest is counted apart."""

import os
from pathlib import Path

import pytest

import evoshard
from evoshard.sandboxes.base import Completed, SandboxSpec
from evoshard.sandboxes.local import LocalSandbox
from evoshard.scoring.scorer import Scorer, VerdictCache
from evoshard.suites.base import Verdict
from evoshard.suites.load import load_suite
from tests.support import FIX, predictions, records, run_plainly

NO_NETWORK = "echo 'pip: Temporary failure in name resolution'"


def test_a_failure_that_may_be_the_machines_is_scored_again_and_counted_apart(project):
    cases = {  # The command, whether its tests ran, and whether the next run reuses the verdict.
        "killed": ("kill -KILL $$", False, False),
        "terminated-child": ("sh -c 'kill $$'; exit $?", False, False),
        "killed-child": ("sh -c 'kill -KILL $$'; exit 1", False, False),
        "no-network": (f"{NO_NETWORK}; false", False, False),
        "ran-with-no-network": (f"{NO_NETWORK}; echo '1 failed'; false", True, False),
        "passed-with-no-network": (NO_NETWORK, True, True),
        "crashed": ("ulimit -c 0; kill -SEGV $$", True, True),
        "past-its-own-limit": ("ulimit -t 1; python -c 'while True: pass'", True, True),
        "broken-import": ("python -c 'import calc.missing'", True, True),
        "empty": ("true", None, False),
        "bad-patch": ("true", None, True),
    }
    tasks = project.tasks(*({"id": name, "test_command": case[0]} for name, case in cases.items()))
    agent = predictions("p.jsonl", dict.fromkeys(cases, FIX) | {"empty": "", "bad-patch": "no"})
    run_plainly(tasks=tasks, agent=agent, out="first")
    summary = run_plainly(tasks=tasks, agent=agent, out="o")
    found = {row["instance_id"]: (row["tests_ran"], row["verdict_cached"]) for row in records("o")}
    assert found == {name: case[1:] for name, case in cases.items()}
    assert {row["attempts"] for row in records("o")} == {1}
    assert summary.untested == ("killed", "killed-child", "no-network", "terminated-child")
    assert summary.counts["unresolved"] == 8
    evoshard.report("o", "o.html")
    assert "The tests of 4 trials never ran to their end" in Path("o.html").read_text()


def test_the_words_of_a_printed_diff_are_no_outage():
    diff = b"+ git diff\n@@ -1,2 +1,2 @@\n x\n-Could not resolve host\n+Network is unreachable\n"
    assert Verdict.of(Completed(1, diff, False, 1)).tests_ran
    assert not Verdict.of(Completed(1, diff + b"  Network is unreachable\n", False, 1)).tests_ran


@pytest.mark.parametrize(
    ("command", "limit", "ran"),
    [("false", None, False), ("kill -KILL $$", 1 << 28, True), ("true", None, True)],
)
def test_out_of_memory_is_the_machines_doing_unless_a_limit_was_set(project, command, limit, ran):
    class Short(LocalSandbox):
        runs_images = True

        def ran_out_of_memory(self):
            return True

    suite = load_suite(project.tasks(test_command=command))
    scorer = Scorer(suite, Short.provider(), VerdictCache())
    spec = SandboxSpec("", "/testbed", memory_bytes=limit)
    (verdict, _), (_, cached) = (
        scorer.score(suite.instances["a"], FIX.encode(), spec, 60) for _ in range(2)
    )
    assert (verdict.out_of_memory, verdict.tests_ran, cached) == (True, ran, ran)


def test_a_timeout_on_an_overloaded_machine_is_counted_and_not_cached(project, monkeypatch):
    monkeypatch.setattr(os, "getloadavg", lambda: (4 * os.cpu_count(), 0, 0))
    settings = {"tasks": project.tasks(test_command="sleep 60"), "agent": "gold", "timeout": 0.1}
    run_plainly(**settings, out="first")
    summary = run_plainly(**settings, out="o")
    assert (summary.timeouts_under_load, summary.cached_verdicts, summary.untested) == (1, 0, ())
    assert [(row["status"], row["load_per_core"]) for row in records("o")] == [("timeout", 4)]


PASS = Verdict(status="resolved", test_seconds=2)


@pytest.mark.parametrize(
    ("other", "is_served"),
    [
        (PASS, True),
        (Verdict(status="unresolved"), False),
        (Verdict(status="timeout", test_seconds=9), False),
        (Verdict(status="timeout", test_seconds=1), True),
        (Verdict(status="timeout", test_seconds=9, load_per_core=8), True),
        (Verdict(status="unresolved", tests_ran=False), True),
    ],
)
def test_a_key_whose_verdicts_disagree_is_never_served_again(other, is_served):
    cache = VerdictCache()
    for key, verdicts in {"one": (PASS, other, PASS), "two": (other, PASS, PASS)}.items():
        for verdict in verdicts:
            cache.put(key, verdict)
        assert cache.get(key, 60) == (PASS if is_served else None)
