"""The score of a set of records, always recounted from them."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, Field

from evoshard.files.stored import Stored
from evoshard.notebook import short_table
from evoshard.runs.causes import Signs
from evoshard.runs.decision import Decision
from evoshard.runs.manifest import Manifest
from evoshard.stats.rates import Score, interval, pass_at_k, pass_hat_k
from evoshard.suites.base import Status
from evoshard.suites.evidence import is_overload
from evoshard.trial.records import STATUSES, Record, Trial, credit
from evoshard.trial.table import to_batches, values

if TYPE_CHECKING:
    import pyarrow as pa


class RepoScore(BaseModel):
    """A row of the table by repository."""

    model_config = ConfigDict(frozen=True)

    repo: str | None
    instances: int
    total: int
    resolved: int
    resolve_rate: float
    interval: tuple[float, float]
    mean_reward: float | None


class Summary(Stored):
    """The content of `summary.json`."""

    tasks: str
    """The benchmark's name."""
    agent: str | None
    """The agent's name."""
    total: int
    """Trials."""
    counts: dict[Status, int]
    """Trials by status."""
    resolve_rate: float
    """Resolved over all trials. An error of ours stays in the denominator."""
    interval: tuple[float, float]
    """Of the resolve rate, at 95%."""
    pass_at_k: dict[int, float] = Field(default_factory=dict)
    """By k, the chance that at least one of k attempts at an instance resolves it."""
    pass_hat_k: dict[int, float] = Field(default_factory=dict)
    """By k, the chance that all k do: pass^k."""
    mean_reward: float | None = None
    """Over all trials, with 0 for an error. None if an import lacks some partial credit."""
    partial_credit: bool = False
    """Whether the mean reward is known, and says more than the resolve rate does."""
    flagged: int
    """Trials with an integrity flag."""
    flag_counts: dict[str, int]
    """Trials by flag."""
    unflagged_resolved: int
    """Resolved trials with no flag."""
    unflagged_rate: float
    """The resolve rate if no flagged trial counts as resolved."""
    agent_exits: dict[str, int]
    """Trials by `agent_exit`."""
    causes: dict[str, int] = Field(default_factory=dict)
    """The trials that are not resolved by their cause, the most common first."""
    instances: int
    """How many tasks were run."""
    suite_size: int
    """How many instances the whole benchmark has."""
    sample_of: int | None = None
    """If they are a random sample, the number of tasks on which the rate estimates the score."""
    decision: Decision | None = None
    """What `--until-decided` found. It is stored in a file of its own."""
    cached_verdicts: int
    """Trials whose verdict was reused."""
    cost_usd: float | None
    """The sum of the costs that are known; None if none is."""
    trials_without_cost: int
    """Trials whose cost is not known."""
    cost_per_resolved_usd: float | None = None
    """The cost of all trials over the resolved ones; None unless every cost is known."""
    lost_cost_usd: float
    """Spent besides, on attempts that a fault or a stop cut short."""
    errors: tuple[str, ...]
    """The trials with status `error`."""
    untested: tuple[str, ...] = ()
    """The trials whose tests never ran to their end. They count as not resolved."""
    out_of_memory: int = 0
    """Trials in which the system killed a process of the tests for its memory."""
    timeouts_under_load: int = 0
    """Trials whose tests ran out of time on an overloaded machine."""
    unchecked: tuple[str, ...]
    """What a merge could not compare, because an input does not record it."""
    by_repo: tuple[RepoScore, ...] = ()
    """The score of each repository, the largest first."""

    @property
    def stopped_early(self) -> bool:
        """Whether its decision left tasks unrun. The rate is then biased, and its interval too."""
        return self.decision is not None and self.instances < self.decision.planned_tasks

    def _repr_html_(self) -> str:
        from evoshard.runs import wording  # It imports this module.

        rows = wording.seen_statuses(self)
        notes = (line.text for line in wording.facts(self))
        decision = self.decision._repr_html_() if self.decision else ""
        return short_table(rows, wording.headline(self), notes) + decision


class Tally:
    """Counts batches of records as they pass."""

    def __init__(self) -> None:
        self._counts: Counter[Status] = Counter()
        self._outcomes: defaultdict[str, list[bool]] = defaultdict(list)
        self._rewards: defaultdict[str, list[float]] = defaultdict(list)
        self._unrewarded: set[str] = set()
        self._repos: dict[str, str] = {}
        self._errors: list[Trial] = []
        self._untested: list[Trial] = []
        self._out_of_memory = self._under_load = 0
        self._costs: list[float] = []
        self._cached = self._flagged = self._flagged_passes = 0
        self._lost_cost = 0.0
        self._causes: Counter[str] = Counter()
        self._flags: Counter[str] = Counter()
        self._exits: Counter[str] = Counter()

    def add(self, batch: "pa.RecordBatch") -> None:
        names = ("instance_id", "repeat", "repo", "status", "reward", "flags", "tests_ran")
        columns = (values(batch, name) for name in names)
        for instance_id, repeat, repo, status, reward, flags, ran in zip(*columns, strict=True):
            if flags:
                self._flagged += 1
                self._flagged_passes += status == "resolved"
                self._flags.update(flags)
            self._counts[status] += 1
            self._outcomes[instance_id].append(status == "resolved")
            self._rewards[instance_id].append(credit(status, reward))
            if lacks_credit(status, reward):
                self._unrewarded.add(instance_id)
            if repo:
                self._repos[instance_id] = repo
            if status == "error":
                self._errors.append(Trial(instance_id, repeat))
            if ran is False:
                self._untested.append(Trial(instance_id, repeat))
        self._out_of_memory += values(batch, "out_of_memory").count(True)
        self._under_load += sum(map(is_overload, values(batch, "load_per_core")))
        self._costs += [cost for cost in values(batch, "cost_usd") if cost is not None]
        self._lost_cost += math.fsum(filter(None, values(batch, "lost_cost_usd")))
        self._exits.update(filter(None, values(batch, "agent_exit")))
        self._causes.update(filter(None, (each.cause for each in Signs.in_batch(batch))))
        self._cached += values(batch, "verdict_cached").count(True)

    def summary(self, manifest: Manifest) -> Summary:
        total = self._counts.total()
        resolved = self._counts["resolved"]
        unflagged = resolved - self._flagged_passes
        by_id = {each: Score(sum(own), len(own)) for each, own in self._outcomes.items()}
        scores = by_id.values()
        cost, is_cost_whole = math.fsum(self._costs), len(self._costs) == total
        return Summary(
            tasks=manifest.source.name,
            agent=manifest.agent.name if manifest.agent else None,
            total=total,
            counts={status: self._counts[status] for status in STATUSES},
            resolve_rate=resolved / total,
            interval=interval(scores),
            pass_at_k=pass_at_k(scores),
            pass_hat_k=pass_hat_k(scores),
            mean_reward=self._mean_reward(self._rewards),
            partial_credit=self._rewards != self._outcomes and not self._unrewarded,
            flagged=self._flagged,
            flag_counts=dict(sorted(self._flags.items())),
            unflagged_resolved=unflagged,
            unflagged_rate=unflagged / total,
            agent_exits=dict(sorted(self._exits.items())),
            causes=dict(sorted(self._causes.items(), key=lambda each: (-each[1], each[0]))),
            instances=len(self._outcomes),
            suite_size=manifest.source.size,
            # A shard of a sample is no random sample.
            sample_of=manifest.sample_of if len(by_id) == len(manifest.plan.ids) else None,
            cached_verdicts=self._cached,
            cost_usd=cost if self._costs else None,
            trials_without_cost=total - len(self._costs),
            cost_per_resolved_usd=cost / resolved if resolved and is_cost_whole else None,
            lost_cost_usd=self._lost_cost,
            errors=tuple(map(str, sorted(self._errors))),
            untested=tuple(map(str, sorted(self._untested))),
            out_of_memory=self._out_of_memory,
            timeouts_under_load=self._under_load,
            unchecked=manifest.unchecked,
            by_repo=self._by_repo(by_id),
        )

    def _mean_reward(self, ids: Collection[str]) -> float | None:
        if not self._unrewarded.isdisjoint(ids):
            return None
        return statistics.fmean([reward for each in ids for reward in self._rewards[each]])

    def _by_repo(self, by_id: Mapping[str, Score]) -> tuple[RepoScore, ...]:
        members = defaultdict(list)
        for instance_id in by_id:
            members[self._repos.get(instance_id)].append(instance_id)
        rows = []
        for repo, ids in members.items():
            scores = [by_id[each] for each in ids]
            resolved, total = map(sum, zip(*scores, strict=True))
            rows.append(
                RepoScore(
                    repo=repo,
                    instances=len(ids),
                    total=total,
                    resolved=resolved,
                    resolve_rate=resolved / total,
                    interval=interval(scores),
                    mean_reward=self._mean_reward(ids),
                )
            )
        return tuple(sorted(rows, key=lambda row: (-row.instances, row.repo or "")))


def summary_of(records: Iterable[Record], manifest: Manifest) -> Summary:
    tally = Tally()
    for batch in to_batches(records):
        tally.add(batch)
    return tally.summary(manifest)


def lacks_credit(status: Status, reward: float | None) -> bool:
    """Whether the trial may have earned partial credit that its record does not hold."""
    return reward is None and status in ("unresolved", "timeout")
