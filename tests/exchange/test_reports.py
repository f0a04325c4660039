import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import evoshard
from evoshard import Refused
from tests.exchange.support import OUTCOMES, report
from tests.support import FIX, predictions, records, run_plainly, statuses, write


def test_each_real_report_imports_to_its_own_counts(shared):
    paths = sorted((shared / "reports").iterdir())
    assert len(paths) == 6
    for path in paths:
        stated = json.loads(path.read_text())
        summary = evoshard.import_results(path, shared / "verified.parquet", path.stem)
        assert [summary.counts[each] for each in OUTCOMES] == [
            stated.get(f"{each}_instances", 0) for each in OUTCOMES
        ]
        assert {(row["patch"], row["cost_usd"]) for row in records(path.stem)} == {(None, None)}


def test_two_halves_of_250_merge_back_to_the_whole(shared):
    tasks = shared / "verified.parquet"
    submission = [("submission", "=", "openhands-index/Kimi-K2.5")]
    rows = pq.read_table(shared / "outcomes.parquet", filters=submission).to_pylist()
    stated = {row["instance_id"]: OUTCOMES[not row["resolved"]] for row in rows}
    failed = [each for each, status in stated.items() if status == "unresolved"]
    stated |= {failed[0]: "empty_patch", failed[-1]: "error"}
    for shard in evoshard.shard(tasks, 2, "plan").shards:
        half = report("half.json", {each: stated[each] for each in shard.ids})
        assert evoshard.import_results(half, tasks, f"half-{shard.index}").total == 250
    merged = evoshard.merge(["half-0", "half-1"], "merged", tasks=tasks)
    assert +Counter(merged.counts) == Counter(resolved=344, unresolved=154, empty_patch=1, error=1)
    assert merged.errors == (failed[-1],)


def test_an_import_merges_with_a_run_and_says_what_was_not_compared(project):
    tasks = project.tasks("a", "b")
    evoshard.import_results(report("r.json", {"a": "resolved"}), tasks, "old", name="model")
    run_plainly(tasks=tasks, agent=predictions("p", {"b": ""}), ids=write("ids", "b"), out="new")
    merged = evoshard.merge(["old", "new"], "merged", tasks=tasks)
    assert merged.unchecked == ("configuration", "harness version", "image digests")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resolved_instances": 7}, "resolved_instances is 7, but resolved_ids has 1"),
        ({"error_ids": ["a"], "error_instances": 1}, "a cannot be both error and resolved"),
        ({"resolved_ids": ["z"]}, "1 id not in"),
        ({"resolved_ids": "a"}, "not a list of ids"),
        ({"completed_ids": ["a", "b"]}, "no outcome: b"),
        ({"completed_ids": ["a"], "completed_instances": 2}, "completed_instances is 2"),
        ({"submitted_ids": ["a"], "submitted_instances": 9}, "submitted_instances is 9"),
        ({"failed_instances": 3}, "failed_instances is 3, but failed_ids has 0"),
        ({"total_instances": 0}, "total_instances is 0, but 1"),
        ({"incomplete_ids": ["a"]}, "both graded and incomplete"),
        ({"schema_version": 3}, "Upgrade"),
    ],
)
def test_a_report_that_cannot_be_right_is_refused(project, changes, message):
    with pytest.raises(Refused, match=f"r.json.*{message}"):
        evoshard.import_results(
            report("r.json", {"a": "resolved"}, **changes), project.tasks(), "o"
        )


def test_a_plain_report_imports_nothing_slow(tasks):
    code = (
        "import sys, evoshard; evoshard.import_results(*sys.argv[1:]); "
        "print(*{'swebench', 'prefect', 'docker', 'datasets'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", code, report("r.json", {"a": "resolved"}), tasks, "o"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b"\n"


def test_a_reports_errors_stay_in_the_score_and_are_blamed_on_no_one(tasks, cli):
    pending = {"pending_ids": ["c"], "pending_instances": 1}
    report("r.json", {"a": "resolved", "b": "error"}, **pending)
    done = cli("import", "r.json", "--tasks", tasks, "--out", "o")
    assert "The cause of 1 error is not known" in done.err
    assert "resolved 1 of 3" in done.out
    assert "still being scored" in records("o")[2]["detail"]
    assert evoshard.merge(["o"], "merged").unchecked == ("the cause of its errors",)


def test_tasks_with_no_result_are_left_out_aloud_or_counted(tasks, caplog):
    path = report("r.json", {"a": "resolved", "b": "unresolved", "stranger": "resolved"})
    ids = write("ids", "a b c d")
    assert evoshard.import_results(path, tasks, "some", ids=ids).resolve_rate == 0.5
    assert "2 tasks with no result" in caplog.text
    assert "the score is 25.0%" in caplog.text
    whole = evoshard.import_results(path, tasks, "all", ids=ids, count_missing=True)
    assert (whole.resolve_rate, whole.counts["empty_patch"]) == (0.25, 2)


def test_fifty_batches_add_up_unless_one_is_there_twice(shared):
    stated = json.loads((shared / "reports/swe-agent-lm-32b.json").read_text())
    pairs = sorted((each, name) for name in OUTCOMES for each in stated[f"{name}_ids"])
    for number in range(50):
        report(f"batches/model.{number}.json", dict(pairs[number::50]))
    write("batches/notes.json", '{"resolved": "soon"}')
    tasks = shared / "verified.parquet"
    summary = evoshard.import_results("batches", tasks, "o", name="model")
    assert [summary.counts[each] for each in OUTCOMES] == [179, 282, 36, 3]
    assert "harness version" in summary.unchecked
    report("batches/model.again.json", dict(pairs[7::50]))
    with pytest.raises(Refused, match=r"10 duplicate trials in .*model.7.json and .*again.json"):
        evoshard.import_results("batches", tasks, "twice")


def test_whole_runs_of_one_agent_become_repeats(tasks):
    first = report("1.json", {"a": "resolved", "b": "unresolved"})
    second = report("2.json", {"a": "unresolved", "b": "unresolved"})
    evoshard.import_results([first, second], tasks, "o", as_repeats=True)
    evoshard.merge(["o"], "merged")
    assert [(row["repeat"], row["resolved"]) for row in records("merged")[:2]] == [(0, 1), (1, 0)]
    assert evoshard.status("merged").total == 4
    short = report("3.json", {"c": "resolved"})
    with pytest.raises(Refused, match="has no result for c, and another repeat has"):
        evoshard.import_results([first, short], tasks, "uneven", as_repeats=True)
    evoshard.import_results(short, tasks, "once")
    with pytest.raises(Refused, match="--repeats differs: 2 in o; 1 in once"):
        evoshard.merge(["o", "once"], "mixed")


def test_a_leaderboard_entry_without_logs_covers_the_whole_benchmark(tasks):
    results = {"resolved": ["a"], "no_generation": ["b"], "no_logs": ["c"]}
    write("entry/results/results.json", json.dumps(results))
    details = {"a": {"resolved": True, "cost": 0.5}, "d": {"resolved": False, "cost": 0}}
    write("entry/per_instance_details.json", json.dumps(details))
    summary = evoshard.import_results("entry", tasks, "o")
    assert list(statuses("o").values()) == ["resolved", "empty_patch", "error", *["unresolved"] * 3]
    assert (summary.cost_usd, summary.trials_without_cost) == (0.5, 5)


def test_predictions_give_a_report_its_patches_and_its_name_if_they_fit(tasks):
    path = report("r.json", {"a": "resolved", "b": "empty_patch"})
    given = predictions("p.jsonl", {"a": FIX, "b": None, "c": FIX}, "org/model")
    assert evoshard.import_results([path, given], tasks, "o").agent == "org/model"
    assert [row["patch"] for row in records("o")] == [FIX.encode(), b""]
    with pytest.raises(Refused) as refusal:
        evoshard.import_results([path, predictions("p.jsonl", {"a": "", "b": FIX})], tasks, "x")
    assert "says resolved, but there is no patch for a" in str(refusal.value)
    assert "says empty_patch, but there is a patch for b" in str(refusal.value)
    assert not Path("x").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_reads_as_people_save_it(tasks, encoding):
    text = json.dumps({"resolved_ids": ["a "], "unresolved_ids": ["b"]}, indent=1)
    write("in/REPORT.JSON", f"\n{text}\n\n".replace("\n", "\r\n").encode(encoding))
    for out, path in enumerate(["in", "in/REPORT.JSON"]):
        assert evoshard.import_results(path, tasks, str(out)).resolve_rate == 0.5


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gone", "does not exist"),
        ("empty", "holds no results"),
        ("tasks.jsonl", "no resolved_ids"),
        ("cut.json", "not valid JSON"),
        ("p.jsonl", "no verdicts.*evoshard run --tasks tasks.jsonl --agent p.jsonl"),
        ("ours", "own records"),
    ],
)
def test_what_holds_no_verdicts_is_refused_with_a_remedy(tasks, path, message):
    Path("empty").mkdir()
    write("cut.json", '{"resolved_ids": ["a", ')
    predictions("p.jsonl", {"a": FIX})
    evoshard.import_results(report("r.json", {"a": "resolved"}), tasks, "ours")
    with pytest.raises(Refused, match=f"{path}.*{message}"):
        evoshard.import_results(path, tasks, "o")
