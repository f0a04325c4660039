import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import evoshard
from evoshard import Refused
from tests.support import FIX, WRONG, predictions, records, run_plainly, statuses, write


@pytest.fixture
def run_shard(project):
    tasks = project.tasks(*"abcd")
    agent = predictions("p.jsonl", {"a": FIX, "b": WRONG, "c": FIX, "d": ""})

    def run(index, out=None, **changes):
        out = out or f"s{index}"
        settings = {"tasks": tasks, "agent": agent, "shards": 2, "only_shard": index, "out": out}
        run_plainly(**settings | changes)
        return out

    return run


def problems(*folders, **options):
    before = set(Path().iterdir())
    with pytest.raises(Refused) as refusal:
        evoshard.merge(folders, "new/merged", **options)
    assert set(Path().iterdir()) == before
    return str(refusal.value)


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def test_shards_merge_to_the_unsharded_result_whatever_their_summaries_say(run_shard):
    shards = [run_shard(0), run_shard(1, workers=9)]
    edit("s0/summary.json", lambda summary: summary["counts"].update(resolved=99))
    merged = evoshard.merge(shards, "merged")
    run_shard(None, "whole", shards=1)
    assert statuses("merged") == statuses("whole")
    assert (merged.total, merged.resolve_rate) == (4, 0.5)
    assert json.loads(Path("merged/summary.json").read_text()) == merged.model_dump(mode="json")
    assert list(pd.read_parquet("merged/records.parquet")["shard"]) == [0, 0, 1, 1]
    assert "AssertionError" in Path("merged", records("merged")[1]["log_path"]).read_text()
    assert evoshard.merge(["merged"], "again").counts == merged.counts


def test_every_problem_is_reported_at_once(run_shard, project):
    run_shard(0)
    run_shard(0, "other", timeout=5, agent="gold")
    edit("other/run.json", lambda run: run.update(harness="swebench 4"))
    edit("other/run.json", lambda run: run["source"].update(digest="0" * 64, split="dev"))
    edit("s0/run.json", lambda run: run["source"].update(split="test"))
    found = problems("s0", "other", "gone", ids=write("ids", "a c d"))
    for expected in [
        "gone does not exist",
        "--timeout differs: 1800 in s0; 5 in other",
        "agent differs: model in s0; gold in other",
        "data source differs",
        "split differs: test in s0; dev in other",
        "harness version differs",
        "2 duplicate trials in s0 and other: a, b",
        "2 missing trials: c, d",
        "1 unexpected trial in s0: b",
    ]:
        assert expected in found


def test_a_forgotten_shard_and_one_listed_twice_are_noticed(run_shard):
    assert "2 missing trials: c, d" in problems(run_shard(0))
    assert "2 duplicate trials in s0 and s0: a, b" in problems("s0", run_shard(1), "s0")


def test_batches_of_one_model_merge_unless_their_patches_disagree(run_shard, project):
    for name, patches in {"x": {"a": FIX}, "y": {"b": FIX}, "z": {"a": WRONG, "b": FIX}}.items():
        agent = predictions(f"{name}.jsonl", patches)
        run_shard(None, name, shards=1, agent=agent, ids=write("ids", list(patches)[-1]))
    assert "predictions differ between x and z for a" in problems("x", "z")
    assert "2 missing trials: c, d" in problems("x", "y", tasks=project.path)
    assert evoshard.merge(["x", "y"], "merged").total == 2


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[30] ^= 1
    path.write_bytes(data)


def change_a_status(path):
    pd.read_parquet(path).assign(status="resolved", resolved=False).to_parquet(path)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("records.parquet", cut),
        ("records.parquet", flip_a_bit),
        ("records.parquet", change_a_status),
        ("records.parquet", Path.unlink),
        ("run.json", cut),
    ],
)
def test_a_damaged_or_missing_file_is_named(run_shard, name, damage):
    damage(Path(run_shard(1), name))
    assert f"s1/{name} is " in problems(run_shard(0), "s1")


def test_an_unfinished_shard_names_its_unscored_rollouts_and_damaged_records(run_shard):
    run_shard(0)
    for name in ("records.parquet", "summary.json", "trials/a/0/record.json"):
        Path("s0", name).unlink()
    cut(Path("s0/trials/b/0/record.json"))
    found = problems("s0", run_shard(1))
    assert "1 unscored rollout: a" in found
    assert "1 damaged record: b" in found
    assert "missing" not in found


def test_an_unreadable_record_is_listed_with_the_other_problems(run_shard):
    run_shard(0)
    for name in ("records.parquet", "summary.json", "trials/a/0/record.json"):
        Path("s0", name).unlink()
    Path("s0/trials/a/0/record.json").mkdir()
    cut(Path("s0/trials/b/0/record.json"))
    found = problems("s0")
    assert "s0/trials/a/0/record.json cannot be read: Is a directory" in found
    assert "1 damaged record: b" in found and "2 missing trials: c, d" in found


def test_trials_of_two_versions_of_an_image_make_no_result(run_shard):
    run_shard(0)
    for name in "ab":
        used = {"image": "tests", "image_digest": name}
        edit(f"s0/trials/{name}/0/record.json", lambda record, used=used: record.update(used))
    for name in ("records.parquet", "summary.json"):
        Path("s0", name).unlink()
    conflict = "image digest of tests differs: a in s0; b in s0"
    assert conflict in problems("s0")
    with pytest.raises(Refused, match=conflict):
        run_shard(0)


def test_the_three_result_files_are_enough_to_merge(run_shard):
    for folder in ("trials", "shards", "inputs"):
        shutil.rmtree(Path(run_shard(0) if folder == "trials" else "s0", folder))
    assert evoshard.merge(["s0", run_shard(1)], "merged").total == 4
    assert sum(evoshard.status("s0").counts.values()) == evoshard.status("s0").total == 2


def test_of_many_racing_merges_one_wins_and_none_leaves_a_draft(run_shard):
    shards = [run_shard(0), run_shard(1)]
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(evoshard.merge, shards, "race/merged") for _ in range(8)]
    assert sorted(isinstance(each.exception(), Refused) for each in tries) == [False] + [True] * 7
    assert [path.name for path in Path("race").iterdir()] == ["merged"]
    assert len(records("race/merged")) == 4
