"""A tag that moves to a new image."""

import pytest

import evoshard
from evoshard import Refused
from tests.support import BASE_IMAGE, records, run_plainly

TAG = "evoshard-test/moving"


@pytest.fixture
def push(rebuilt, engine):
    made = []

    def new_image():
        container = engine.containers.create(BASE_IMAGE, "true")
        made.append(container.commit(TAG, changes=f"LABEL build={len(made)}"))
        container.remove()

    yield new_image
    for image in made:
        image.remove(force=True)


@pytest.mark.thorough
def test_a_new_digest_misses_the_cache_and_does_not_merge(project, push):
    settings = {"tasks": project.tasks("a", "b", image=TAG), "agent": "gold", "shards": 2}
    push()
    run_plainly(**settings, only_shard=0, out="old-0")
    push()
    run_plainly(**settings, only_shard=0, out="new-0")
    run_plainly(**settings, only_shard=1, out="new-1")
    assert not records("new-0")[0]["verdict_cached"]
    with pytest.raises(Refused, match=f"image digest of {TAG} differs.*old-0.*new-1"):
        evoshard.merge(["old-0", "new-1"], "merged")
    with pytest.raises(Refused, match="has changed since old-0 was scored"):
        run_plainly(**settings, only_shard=1, out="old-0")
    assert evoshard.merge(["new-0", "new-1"], "merged").counts["resolved"] == 2


def test_other_limits_miss_the_cache(project, rebuilt):
    settings = {"tasks": project.tasks(image=BASE_IMAGE), "agent": "gold"}
    assert run_plainly(**settings, out="a").cached_verdicts == 0
    assert run_plainly(**settings, out="b", memory="256m").cached_verdicts == 0
    assert run_plainly(**settings, out="c", memory="0.25G").cached_verdicts == 1
