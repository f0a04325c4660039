"""Which instance goes to which shard. The plan is a pure function of its inputs."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from evoshard.errors import Refused, counted, listing
from evoshard.files import atomic
from evoshard.files.stored import Stored
from evoshard.notebook import short_table
from evoshard.runs.balance import deal
from evoshard.store.files import File
from evoshard.store.layout import shard_name
from evoshard.suites.base import Instance

# No trial is free, and a weight of zero would let any number of them pile up in one shard.
_LEAST_SECONDS = 0.01


class Shard(BaseModel):
    model_config = ConfigDict(frozen=True)

    index: int
    ids: tuple[str, ...]
    """In running order."""
    seconds: float | None = None
    """The time that one repeat is expected to take, if there was a history."""

    def id_list(self) -> bytes:
        return "".join(f"{each}\n" for each in self.ids).encode()


class Plan(Stored):
    """The content of `plan.json`: each shard's tasks, in running order."""

    shards: tuple[Shard, ...]

    @property
    def ids(self) -> list[str]:
        return [each for shard in self.shards for each in shard.ids]

    def shard_of(self, instance_id: str) -> Shard:
        return next(each for each in self.shards if instance_id in each.ids)

    def _repr_html_(self) -> str:
        rows = [
            {"shard": each.index, "tasks": len(each.ids), "ids": listing(each.ids, 2)}
            | ({} if each.seconds is None else {"expected seconds": f"{each.seconds:,.0f}"})
            for each in self.shards
        ]
        size = f"{counted(len(self.ids), 'task')} in {counted(len(self.shards), 'shard')}"
        return short_table(rows, size)

    @classmethod
    def whole(cls, ids: Sequence[str]) -> "Plan":
        return cls(shards=(Shard(index=0, ids=tuple(ids)),))

    def write(self, out: Path) -> None:
        """Write `plan.json` and the id lists to a new folder, unless it holds them already."""
        there = File(out, "plan.json").find(Plan) if File(out).is_folder() else None
        if there and there.shards == self.shards:
            return
        with File(out).creating() as draft:
            self.save(draft / "plan.json", indent=2)
            for shard in self.shards:
                atomic.write(draft / f"{shard_name(shard.index)}.txt", shard.id_list())


def make_plan(
    instances: Sequence[Instance], count: int, history: Mapping[str, float] | None = None
) -> Plan:
    """Balance shards by count, or by the seconds in `history`, keeping each group together."""
    if not 1 <= count <= len(instances):
        raise Refused(
            f"{counted(len(instances), 'task')} cannot fill {counted(count, 'shard')}. "
            f"Give --shards from 1 to {len(instances)}."
        )
    by_environment = defaultdict(list)
    for instance in sorted(instances, key=lambda each: (each.group, each.id)):
        by_environment[instance.group].append(instance.id)
    groups = list(by_environment.values())
    if history is None:
        weights = {instance.id: 1.0 for instance in instances}
    else:
        weights = _expected_seconds(groups, history)
    return Plan(
        shards=tuple(
            Shard(
                index=index,
                ids=tuple(ids),
                seconds=None if history is None else round(sum(weights[each] for each in ids), 2),
            )
            for index, ids in enumerate(deal(groups, weights, count))
        )
    )


def _expected_seconds(groups: list[list[str]], history: Mapping[str, float]) -> dict[str, float]:
    """An instance with no history is taken to be typical of its group, or else of all."""
    known = [[history[each] for each in group if each in history] for group in groups]
    everything = [seconds for times in known for seconds in times]
    if not everything:
        raise Refused("--history has no times for these tasks. Give a run of the same tasks.")
    overall = statistics.median(everything)
    weights: dict[str, float] = {}
    for group, times in zip(groups, known, strict=True):
        typical = statistics.median(times) if times else overall
        weights |= {each: max(history.get(each, typical), _LEAST_SECONDS) for each in group}
    return weights
