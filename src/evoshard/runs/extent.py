"""Which trials a run holds: a sample of the tasks, and how a run grows."""

import random
from collections import defaultdict
from collections.abc import Sequence

from evoshard.errors import listing
from evoshard.runs.manifest import Manifest
from evoshard.runs.plan import Plan, Shard, make_plan
from evoshard.suites.base import Instance


def sampled(instances: Sequence[Instance], size: int) -> list[Instance]:
    """A seeded sample in which each repository has its share. A larger one contains a smaller.

    Each repository's tasks are shuffled and spaced evenly along one line, from a random start, and
    the sample is the start of that line.
    """
    by_repo = defaultdict(list)
    for instance in sorted(instances, key=lambda each: each.id):
        by_repo[instance.repo].append(instance)
    placed = []
    for repo, own in by_repo.items():
        rng = random.Random(f"sample {repo}")
        rng.shuffle(own)
        start = rng.random()
        placed += [((start + n) / len(own), each.id, each) for n, each in enumerate(own)]
    return [instance for *_, instance in sorted(placed)[:size]]


def shrinkage(stored: Manifest, wanted: Manifest) -> list[str]:
    """The ways in which `wanted` is not the stored run, or that run with more trials."""
    if wanted.repeats < stored.repeats:
        return [f"--repeats differs: it was {stored.repeats}, and can only rise."]
    before, now = stored.plan, wanted.plan
    if dropped := sorted(set(before.ids) - set(now.ids)):
        return [
            f"the chosen tasks (--ids, --sample) differ: only one of the two has "
            f"{listing(dropped)}. Tasks can be added, but not taken away."
        ]
    if len(now.ids) > len(before.ids) or stored.grown:
        return []
    if len(before.shards) != len(now.shards):
        return [f"--shards differs: it was {len(before.shards)}, and is {len(now.shards)}."]
    if any(set(a.ids) != set(b.ids) for a, b in zip(before.shards, now.shards, strict=True)):
        return ["--history differs: it puts the tasks in other shards."]
    return []


def extended(stored: Plan, instances: Sequence[Instance], shards: int) -> Plan:
    """The plan with the instances that it lacks. No task moves: its shard may be elsewhere."""
    known = set(stored.ids)
    if not (added := [each for each in instances if each.id not in known]):
        return stored
    ids = [list(shard.ids) for shard in stored.shards]
    ids += [[] for _ in range(min(shards - len(ids), len(added)))]
    parts = make_plan(added, min(len(ids), len(added))).shards
    largest_first = sorted(parts, key=lambda part: -len(part.ids))
    for own, part in zip(sorted(ids, key=len), largest_first, strict=False):
        own += part.ids
    return Plan(shards=tuple(Shard(index=n, ids=tuple(own)) for n, own in enumerate(ids)))
