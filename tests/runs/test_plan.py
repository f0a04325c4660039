import itertools
import json
import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evoshard
from evoshard import Refused
from evoshard.runs.balance import deal
from evoshard.runs.history import read_history
from evoshard.runs.plan import make_plan
from evoshard.suites.load import load_suite
from tests.support import run_plainly, write


@pytest.fixture(scope="module")
def verified(shared):
    return load_suite(str(shared / "verified.parquet")).select(None)


def group_of(instance):
    return instance.repo, instance.version


def stretches(plan, instances):
    """How many separate stretches each group has in the running order of all shards."""
    groups = {each.id: group_of(each) for each in instances}
    return Counter(g for shard in plan.shards for g, _ in itertools.groupby(shard.ids, groups.get))


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_verified_and_any_360_of_it_split_evenly_in_whole_groups(verified, count):
    sizes = Counter(map(group_of, verified))
    by_size = sorted(verified, key=lambda each: (sizes[group_of(each)], group_of(each)))
    samples = [random.Random(seed).sample(verified, 360) for seed in range(20)]
    for instances in [verified, verified[:360], by_size[:360], by_size[-360:], *samples]:
        plan = make_plan(instances, count)
        counts = [len(shard.ids) for shard in plan.shards]
        assert max(counts) - min(counts) <= 1
        assert sorted(plan.ids) == sorted(each.id for each in instances)
        assert set(stretches(plan, instances).values()) == {1}


def test_the_order_of_the_rows_does_not_matter(verified):
    assert make_plan(verified, 4) == make_plan(random.Random(0).sample(verified, 500), 4)


@pytest.mark.parametrize("count", range(2, 9))
def test_history_evens_out_time_as_far_as_the_slowest_task_allows(shared, verified, count):
    seconds = read_history(shared / "sizes.parquet")
    loads = [
        sum(seconds.get(each, 0) for each in shard.ids)
        for shard in make_plan(verified, count, seconds).shards
    ]
    assert max(loads) <= max(1.05 * sum(loads) / count, *seconds.values())


@given(st.lists(st.lists(st.floats(0.01, 100), min_size=1, max_size=9), min_size=1), st.data())
def test_every_item_is_dealt_once_and_only_a_group_over_its_share_is_split(times, data):
    groups = [[f"{g}-{i}" for i in range(len(each))] for g, each in enumerate(times)]
    weights = dict(zip(itertools.chain(*groups), itertools.chain(*times), strict=True))
    count = data.draw(st.integers(1, len(weights)))
    shards = deal(groups, weights, count)
    assert len(shards) == count
    assert all(shards)
    assert sorted(itertools.chain(*shards)) == sorted(weights)
    for group, each in zip(groups, times, strict=True):
        if count <= len(groups) and sum(each) < sum(weights.values()) / count * 0.999:
            assert sum(not set(group).isdisjoint(shard) for shard in shards) == 1


@given(st.integers(1, 60), st.data())
def test_one_large_group_splits_into_even_counts(size, data):
    items = [str(number) for number in range(size)]
    shards = deal([items], dict.fromkeys(items, 1.0), data.draw(st.integers(1, size)))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_the_files_list_the_plan_and_are_never_overwritten():
    plan = evoshard.shard("demo", 2, "plan")
    assert tuple(Path("plan/shard-01.txt").read_text().splitlines()) == plan.shards[1].ids
    assert json.loads(Path("plan/plan.json").read_text())["format_version"] == 2
    assert evoshard.shard("demo", 2, "plan") == plan
    with pytest.raises(Refused, match="never overwritten"):
        evoshard.shard("demo", 3, "plan")
    with pytest.raises(Refused, match="1 task cannot fill 2 shards"):
        evoshard.shard("demo", 2, "other", ids=write("ids", plan.ids[0]))


def test_a_past_run_is_a_history_even_if_its_verdicts_were_cached(project):
    tasks = project.tasks("a", "b", "c", {"id": "slow", "test_command": "sleep 2"})
    run_plainly(tasks=tasks, agent="gold", out="cold")
    run_plainly(tasks=tasks, agent="gold", out="warm")
    assert read_history(Path("warm")) == read_history(Path("cold"))
    assert evoshard.shard(tasks, 2, "plan", history="warm").shards[0].ids == ("slow",)
