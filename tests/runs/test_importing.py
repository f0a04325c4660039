import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

import evoshard
from evoshard import Refused
from tests.support import predictions, records, run_plainly, write

OUTCOMES = ("resolved", "unresolved", "empty_patch", "error")


def report(path, statuses, **changes):
    content = {"schema_version": 2}
    for outcome in OUTCOMES:
        ids = [each for each, status in statuses.items() if status == outcome]
        content |= {f"{outcome}_ids": ids, f"{outcome}_instances": len(ids)}
    return write(path, json.dumps(content | changes))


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
    statuses = {row["instance_id"]: OUTCOMES[not row["resolved"]] for row in rows}
    failed = [each for each, status in statuses.items() if status == "unresolved"]
    statuses |= {failed[0]: "empty_patch", failed[-1]: "error"}
    for shard in evoshard.shard(tasks, 2, "plan").shards:
        half = report("half.json", {each: statuses[each] for each in shard.ids})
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
    ],
)
def test_a_report_that_cannot_be_right_is_refused(project, changes, message):
    with pytest.raises(Refused, match=f"r.json.*{message}"):
        evoshard.import_results(
            report("r.json", {"a": "resolved"}, **changes), project.tasks(), "o"
        )
