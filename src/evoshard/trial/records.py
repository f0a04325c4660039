"""What a trial leaves: its rollout, its spending and its record."""

import math
from datetime import datetime
from typing import Any, NamedTuple, get_args

from evoshard.agents.base import Rollout
from evoshard.files.diffs import paths_of
from evoshard.files.stored import Stored
from evoshard.scoring.flags import flags_of
from evoshard.store.files import File, find_many
from evoshard.store.layout import Store
from evoshard.suites.base import Instance, Status, Verdict
from evoshard.workflows.trace import AgentExit, NodeRun

STATUSES: tuple[Status, ...] = get_args(Status)


class Trial(NamedTuple):
    instance_id: str
    repeat: int

    def __str__(self) -> str:
        return self.instance_id + (f" (repeat {self.repeat})" if self.repeat else "")


class StoredRollout(Rollout):
    """All that a rollout leaves is one file, so that no part can be kept without the others."""

    files: bytes = b""
    """An archive of what was collected, if the instance names paths."""
    verdict: Verdict | None = None
    """If it was verified in the agent's own sandbox."""


class Spent(Stored):
    """The content of a trial's `spent.json`."""

    usd: float


def spent(file: File) -> float:
    """The dollars of all attempts at one trial."""
    return found.usd if (found := file.find(Spent)) else 0.0


def total_spent(folder: Store) -> float:
    return math.fsum(each.usd for each in find_many(list(folder.spent_files()), Spent) if each)


class Record(Stored):
    """One row of `records.parquet`. What is not known is None. See docs/reference/columns.md."""

    instance_id: str
    """The task."""
    repeat: int = 0
    """Which attempt at it, from 0."""
    shard: int | None = None
    """The shard that ran it."""
    repo: str | None = None
    """The task's repository."""
    version: str | None = None
    """That repository's version."""
    difficulty: str | None = None
    """The benchmark's label."""
    agent: str | None = None
    """The agent's name."""
    status: Status
    """How the trial ended."""
    resolved: bool
    """The verdict."""
    reward: float | None = None
    """From 0 to 1: the benchmark's partial credit, or else 1 or 0. None for an error."""
    patch: bytes | None = None
    """Exactly the bytes that were scored. None where the task takes no patch, as in Harbor."""
    edited_gold_files: bool | None = None
    """Whether the patch edits a file that the gold patch edits. None if either is empty."""
    flags: tuple[str, ...] | None = None
    """Signs of cheating; empty for an honest patch."""
    verdict_cached: bool | None = None
    """Whether the verdict was reused. Its times are then those of the first scoring."""
    agent_exit: AgentExit | None = None
    """How the agent's turn ended."""
    cost_usd: float | None = None
    """Of the rollout. None if any of its agents did not report."""
    lost_cost_usd: float | None = None
    """Spent besides, on attempts that a fault or a stop cut short."""
    input_tokens: int | None = None
    """Sent to the model in the rollout."""
    output_tokens: int | None = None
    """Written by the model in the rollout."""
    agent_seconds: float | None = None
    """How long the agent worked."""
    nodes: tuple[NodeRun, ...] | None = None
    """For each turn of a node: `node`, `outcome`, `seconds`, cost, tokens and `detail`."""
    score_seconds: float | None = None
    """How long scoring took."""
    test_seconds: float | None = None
    """The tests' part of that."""
    attempts: int | None = None
    """1, and one more for each fault of ours. None for another tool's trial."""
    image: str | None = None
    """Where it was scored."""
    image_digest: str | None = None
    """That image's content."""
    failed_tests: tuple[str, ...] | None = None
    """The graded tests that failed."""
    broken_tests: int | None = None
    """How many of them passed before the patch."""
    tests_ran: bool | None = None
    """False if something other than the patch kept the tests from running to their end."""
    out_of_memory: bool | None = None
    """Whether the system killed a process of the tests for its memory."""
    load_per_core: float | None = None
    """The machine's load for each core, if the tests ran out of time."""
    output_truncated: bool | None = None
    """The log passed 8 MiB, so it has the start, the end and the result lines between."""
    detail: str | None = None
    """Why, in words."""
    log_path: str | None = None
    """Of the tests' output, from the run's folder. In a merged one it leads to the parts."""
    trajectory_path: str | None = None
    """The same for the trajectory."""
    worker: str | None = None
    """The process that recorded the trial, as `HOST:PID`."""
    started_at: datetime | None = None
    """When that process took the trial up, in UTC."""
    finished_at: datetime | None = None
    """When it recorded the trial."""


def credit(status: Status, reward: float | None) -> float:
    """What a trial adds to the mean reward, also if its record has none."""
    return float(status == "resolved") if reward is None else reward


def outcome_columns(
    instance: Instance, rollout: StoredRollout | None, verdict: Verdict
) -> dict[str, Any]:
    """The columns of a record that follow from the task, the agent's work and its verdict."""
    shared = Record.model_fields.keys() - {"format_version", "patch"}
    ours, gold = paths_of(rollout.patch if rollout else b""), paths_of(instance.gold_patch or b"")
    details = (rollout.detail if rollout else None, verdict.detail)
    return {
        **(rollout.model_dump(include=shared) if rollout else {}),
        **verdict.model_dump(include=shared),
        "instance_id": instance.id,
        "repo": instance.repo,
        "version": instance.version,
        "difficulty": instance.difficulty or None,
        "resolved": verdict.resolved,
        "reward": None if verdict.status == "error" else credit(verdict.status, verdict.reward),
        "patch": rollout.patch if rollout and instance.collect == "patch" else None,
        "edited_gold_files": not ours.isdisjoint(gold) if ours and gold else None,
        "flags": flags_of(instance, rollout.patch, verdict) if rollout else (),
        "detail": " ".join(filter(None, details)) or None,
    }
