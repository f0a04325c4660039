"""How far a run has come, read from its folder alone."""

from collections import Counter, defaultdict
from typing import Literal, get_args

from pydantic import BaseModel

from evoshard.errors import Refused, counted, suggestion
from evoshard.notebook import short_table
from evoshard.runs.causes import CAUSES, Signs
from evoshard.runs.decision import Decision
from evoshard.runs.folder import RunFolder
from evoshard.runs.plan import Shard
from evoshard.suites.base import Status
from evoshard.trial.records import STATUSES
from evoshard.trial.table import values
from evoshard.workflows.trace import AgentExit

ShardState = Literal["running", "finished", "failed", "stopped"]


class ShardStatus(BaseModel):
    shard: int
    state: ShardState
    """`failed` has errors of ours; `stopped` has trials left and no process at work."""
    total: int
    counts: dict[Status, int]


class RunStatus(BaseModel):
    """How far a run and each of its shards have come."""

    total: int
    """Trials in the shards that were given to this folder."""
    counts: dict[Status, int]
    """Of the trials that are finished so far."""
    shards: list[ShardStatus]
    planned_shards: int
    decision: Decision | None = None
    """Of a run that stopped once its answer was known."""

    def seen_statuses(self) -> list[Status]:
        """The columns of a table of shards: `resolved`, and each status that some trial has."""
        return [name for name in STATUSES if self.counts[name] or name == "resolved"]

    def shard_rows(self) -> list[dict[str, object]]:
        """The table of shards, as the cells of each row by heading."""
        seen = self.seen_statuses()
        return [
            {"shard": each.shard, "state": each.state, "trials": each.total}
            | {name: each.counts[name] for name in seen}
            for each in self.shards
        ]

    def _repr_html_(self) -> str:
        done = f"{sum(self.counts.values()):,} of {counted(self.total, 'trial')} finished"
        decision = self.decision._repr_html_() if self.decision else ""
        return short_table(self.shard_rows(), done) + decision


def read_status(folder: RunFolder) -> RunStatus:
    manifest = folder.manifest
    is_run = manifest.kind == "run"
    started = folder.started_shards()
    # Before the records, or a shard that ends in between would look stopped.
    busy = {shard.index for shard in started if folder.is_busy(shard)}

    by_instance: defaultdict[str, list[Status]] = defaultdict(list)
    if folder.is_finished() and not busy:
        for batch in folder.batches():
            for instance_id, status in zip(
                values(batch, "instance_id"), values(batch, "status"), strict=True
            ):
                by_instance[instance_id].append(status)
    else:
        for record in folder.records(started):
            by_instance[record.instance_id].append(record.status)

    def describe(shard: Shard) -> ShardStatus:
        counts = Counter(status for each in shard.ids for status in by_instance[each])
        total = len(shard.ids) * manifest.repeats
        state: ShardState = "finished"
        if shard.index in busy and (counts.total() < total or counts["error"]):
            state = "running"
        elif counts.total() < total:
            state = "stopped"
        elif counts["error"] and is_run:
            state = "failed"
        by_status = {status: counts[status] for status in STATUSES}
        return ShardStatus(shard=shard.index, state=state, total=total, counts=by_status)

    # An import, a merge or a copy of a run's results has records alone to go by.
    shards = started or [
        s for s in manifest.plan.shards if not by_instance.keys().isdisjoint(s.ids)
    ]
    described = [describe(shard) for shard in shards]
    return RunStatus(
        total=sum(shard.total for shard in described),
        counts={status: sum(shard.counts[status] for shard in described) for status in STATUSES},
        shards=described,
        decision=folder.decision_file.find(Decision),
        planned_shards=len(manifest.plan.shards),
    )


def ids_with(folder: RunFolder, outcome: str) -> list[str]:
    """The tasks with a trial of this status, agent exit or cause, or `failed` or `flagged`."""
    known = (*STATUSES, *get_args(AgentExit), "failed", "flagged", *CAUSES)
    if (wanted := outcome.lower()) not in known:
        raise Refused(
            f"{outcome}{suggestion(outcome, known)} is no outcome. "
            f"Give one of {', '.join(dict.fromkeys(known))}."
        )
    found = set()
    for record in folder.all_records():
        outcomes = (record.status, record.agent_exit, Signs.of(record).cause)
        marks = {"failed": not record.resolved, "flagged": record.flags}
        if wanted in outcomes or marks.get(wanted):
            found.add(record.instance_id)
    return sorted(found)
