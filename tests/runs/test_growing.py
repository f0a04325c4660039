"""A run takes more tasks and repeats, and pays only for what it lacks."""

import shutil
from collections import Counter

import pytest

from evoshard import Refused
from evoshard.runs import wording
from evoshard.runs.extent import sampled
from evoshard.runs.folder import RunFolder
from evoshard.sandboxes.provider import Provider
from evoshard.suites.load import load_suite
from evoshard.trial.runtime import Runtime
from tests.support import FIXING, run_plainly, write


@pytest.fixture
def paying(project):
    paid = write("paid", "").resolve()
    agent = f"host:echo $EVOSHARD_INSTANCE_ID$EVOSHARD_REPEAT >>{paid}; {FIXING}"
    given = {"tasks": project.tasks(*"abcd"), "agent": agent, "out": "run"}
    return lambda **more: (run_plainly(**given | more), sorted(paid.read_text().split()))


def test_more_ids_shards_and_repeats_add_only_the_missing_trials(paying):
    assert paying(ids="b")[1] == ["b0"]
    assert paying(ids="a,b", shards=2)[1] == ["a0", "b0"]
    summary, paid = paying(ids=["a", "b"], shards=2, repeats=2)
    assert (summary.total, paid) == (4, ["a0", "a1", "b0", "b1"])
    with pytest.raises(Refused, match="can only rise"):
        paying(ids="a,b", shards=2)
    with pytest.raises(Refused, match="not taken away"):
        paying(ids="a,c", repeats=2)


def test_a_pilot_says_that_it_is_an_estimate_and_becomes_the_full_run(paying):
    def says_estimate(summary):
        return any("estimate of the score on all 4" in f.text for f in wording.facts(summary))

    pilot, paid = paying(sample=2)
    assert (pilot.total, len(paid), says_estimate(pilot)) == (2, 2, True)
    whole, paid = paying()
    assert (whole.total, paid, says_estimate(whole)) == (4, ["a0", "b0", "c0", "d0"], False)


def test_samples_nest_and_give_each_repository_its_share(shared):
    instances = load_suite(str(shared / "verified.parquet")).select(None)
    sizes, smaller = Counter(each.repo for each in instances), set()
    for size in (1, 20, 50, 200, 500):
        sample = sampled(instances[::-1], size)
        assert smaller <= (smaller := {each.id for each in sample}) and len(smaller) == size
        taken = Counter(each.repo for each in sample)
        assert all(abs(taken[repo] - size * own / 500) < 2.5 for repo, own in sizes.items())


def test_a_shard_of_a_sample_is_no_estimate_and_a_grown_run_gains_no_empty_shard(paying):
    assert paying(sample=2, shards=2, only_shard=0)[0].sample_of is None
    assert paying(shards=2)[1] == ["a0", "b0", "c0", "d0"]
    with pytest.raises(Refused, match="no shard 2"):
        paying(shards=3, only_shard=2)


def test_an_id_may_be_the_name_of_a_folder(paying):
    write("b/task.toml", "")
    assert paying(ids="b")[1] == ["b0"]


def test_a_pruned_run_does_not_grow_with_another_image(project, monkeypatch):
    given = {"tasks": project.tasks(), "agent": "gold", "out": "run"}
    run_plainly(**given)
    folder, used = RunFolder("run"), {"image": "tests", "image_digest": "old"}
    folder.save_result([each.model_copy(update=used) for each in folder.all_records()])
    shutil.rmtree("run/trials")
    monkeypatch.setattr(Provider, "current_digest", lambda *_: "new")
    monkeypatch.setattr(Runtime, "image_of", lambda *_: "tests")
    with pytest.raises(Refused, match="digest of tests has changed since run was scored"):
        run_plainly(**given, repeats=2)
