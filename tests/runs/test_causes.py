import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import evoshard
from evoshard.runs.causes import CAUSES
from evoshard.runs.folder import RunFolder
from tests.reports.folders import read, record, stored
from tests.support import FIX, WRONG, diff, predictions, records, run_plainly

ELSEWHERE = {"edited_gold_files": False, "broken_tests": 2}
TRIALS = {
    "error": {"status": "error", "agent_exit": "crashed"},
    "untested": {"agent_exit": "crashed", "tests_ran": False},
    "agent_crashed": {"status": "empty_patch", "agent_exit": "crashed"},
    "hit_limit": {"agent_exit": "timeout", **ELSEWHERE},
    "gave_empty_patch": {"status": "empty_patch", "agent_exit": "finished"},
    "did_not_apply": {"status": "patch_failed", **ELSEWHERE},
    "tests_timed_out": {"status": "timeout", **ELSEWHERE},
    "missed_gold_files": ELSEWHERE,
    "broke_tests": {"edited_gold_files": True, "broken_tests": 1},
    "target_tests_failed": {"broken_tests": 0},
    "unknown": {},
}


def test_each_failure_has_one_cause_in_the_summary_the_page_and_the_list(cli):
    failures = [record(name, **{"status": "unresolved"} | own) for name, own in TRIALS.items()]
    stored("run", [*failures, record("passed", agent_exit="crashed", **ELSEWHERE)])
    assert json.loads(Path("run/summary.json").read_text())["causes"] == dict.fromkeys(CAUSES, 1)
    printed, page = cli("merge", "run", "--out", "merged").out, read("run")
    tags = {row["title"]: row["tags"] for row in page.table["rows"]}
    for cause, meaning in CAUSES.items():
        assert cli("status", "run", "--list", cause).out == f"{cause}\n"
        assert f"1 {meaning} ({cause})" in printed
        assert meaning.capitalize() in page.html and tags[cause].count(cause) == 1


def test_a_real_run_records_whether_it_edited_the_gold_files(project, cli):
    patches = {"a": FIX, "b": WRONG, "c": diff("", "x = 1\n", "other.py"), "d": "", "e": WRONG}
    tasks = project.tasks(*"abcd", {"id": "e", "gold_patch": None})
    run_plainly(tasks=tasks, agent=predictions("p.jsonl", patches), out="new")
    assert [row["edited_gold_files"] for row in records("new")] == [True, True, False, None, None]
    expected = {"target_tests_failed": 2, "gave_empty_patch": 1, "missed_gold_files": 1}
    assert RunFolder(Path("new")).summary().causes == expected

    # The same run, as an older evoshard stored it, has no cause that moved.
    evoshard.merge(["new"], "old")
    table = pq.read_table("old/records.parquet").drop_columns(["edited_gold_files", "tests_ran"])
    pq.write_table(table, "old/records.parquet")
    rows = [(c.cause, c.base, c.new) for c in evoshard.compare("old", "new").causes]
    assert rows == [("gave_empty_patch", 1, 1), ("target_tests_failed", 3, 3)]
    assert "moved" not in cli("compare", "old", "new").out


def test_the_moves_of_the_causes_add_up_to_the_difference(cli):
    tested = {"status": "unresolved", "tests_ran": True, "agent_exit": "finished"}
    crashed = tested | {"agent_exit": "crashed"}
    stored("base", [record("a"), record("b"), record("c", **tested), record("only", **crashed)])
    stored("new", [record(name, repeat=k, **crashed) for name in "abc" for k in range(2)])
    found = json.loads(cli("compare", "base", "new", "--json").out)
    assert found["causes"] == [
        {"cause": "agent_crashed", "base": 0, "new": 6, "difference": 1},
        {"cause": "target_tests_failed", "base": 1, "new": 0, "difference": -1 / 3},
    ]
    assert found["difference"] == pytest.approx(-2 / 3)
    assert "agent_crashed from 0 to 6 (+100.0 points)" in cli("compare", "base", "new").out
    assert "-33.3" in read("new", baseline="base").html
