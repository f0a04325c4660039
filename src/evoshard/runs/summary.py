"""The score of a set of records, always recounted from them."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from evoshard.files.stored import Stored
from evoshard.runs.manifest import Manifest
from evoshard.runs.records import STATUSES, Trial, values
from evoshard.scoring.verdict import Status

if TYPE_CHECKING:
    import pyarrow as pa

_Z = statistics.NormalDist().inv_cdf(0.975)


class Summary(Stored):
    """The content of `summary.json`."""

    tasks: str
    agent: str | None
    total: int
    counts: dict[Status, int]
    resolve_rate: float
    """Resolved over all trials. An error of ours stays in the denominator."""
    interval: tuple[float, float]
    flagged: int
    """Trials with an integrity flag."""
    flag_counts: dict[str, int]
    unflagged_resolved: int
    unflagged_rate: float
    """The resolve rate if no flagged trial counts as resolved."""
    agent_exits: dict[str, int]
    instances: int
    suite_size: int
    """How many instances the whole benchmark has."""
    cached_verdicts: int
    cost_usd: float | None
    """The sum of the costs that are known; None if none is."""
    trials_without_cost: int
    lost_cost_usd: float
    """Spent besides, on attempts that a fault or a stop cut short."""
    errors: tuple[str, ...]
    """The trials with status `error`."""
    unchecked: tuple[str, ...]
    """What a merge could not compare, because an input does not record it."""


class Tally:
    """Counts batches of records as they pass."""

    def __init__(self) -> None:
        self._counts: Counter[Status] = Counter()
        self._outcomes: defaultdict[str, list[bool]] = defaultdict(list)
        self._errors: list[Trial] = []
        self._costs: list[float] = []
        self._cached = self._flagged = self._flagged_passes = 0
        self._lost_cost = 0.0
        self._flags: Counter[str] = Counter()
        self._exits: Counter[str] = Counter()

    def add(self, batch: "pa.RecordBatch") -> None:
        columns = (values(batch, name) for name in ("instance_id", "repeat", "status", "flags"))
        for instance_id, repeat, status, flags in zip(*columns, strict=True):
            if flags:
                self._flagged += 1
                self._flagged_passes += status == "resolved"
                self._flags.update(flags)
            self._counts[status] += 1
            self._outcomes[instance_id].append(status == "resolved")
            if status == "error":
                self._errors.append(Trial(instance_id, repeat))
        self._costs += [cost for cost in values(batch, "cost_usd") if cost is not None]
        self._lost_cost += math.fsum(filter(None, values(batch, "lost_cost_usd")))
        self._exits.update(filter(None, values(batch, "agent_exit")))
        self._cached += values(batch, "verdict_cached").count(True)

    def summary(self, manifest: Manifest) -> Summary:
        total = self._counts.total()
        unflagged = self._counts["resolved"] - self._flagged_passes
        return Summary(
            tasks=manifest.source.name,
            agent=manifest.agent.name if manifest.agent else None,
            total=total,
            counts={status: self._counts[status] for status in STATUSES},
            resolve_rate=self._counts["resolved"] / total,
            interval=interval(list(self._outcomes.values())),
            flagged=self._flagged,
            flag_counts=dict(sorted(self._flags.items())),
            unflagged_resolved=unflagged,
            unflagged_rate=unflagged / total,
            agent_exits=dict(sorted(self._exits.items())),
            instances=len(self._outcomes),
            suite_size=manifest.source.size,
            cached_verdicts=self._cached,
            cost_usd=math.fsum(self._costs) if self._costs else None,
            trials_without_cost=total - len(self._costs),
            lost_cost_usd=self._lost_cost,
            errors=tuple(map(str, sorted(self._errors))),
            unchecked=manifest.unchecked,
        )


def interval(outcomes: Sequence[Sequence[bool]]) -> tuple[float, float]:
    """The 95% Wilson interval of the resolve rate, from each instance's outcomes.

    Repeats of an instance are not independent. The sample size is the one that gives the variance
    seen between instances, held between the number of instances and the number of trials.
    """
    trials = sum(map(len, outcomes))
    rate = sum(map(sum, outcomes)) / trials
    variance = math.fsum((sum(each) - rate * len(each)) ** 2 for each in outcomes) / trials**2
    size = rate * (1 - rate) / variance if variance else len(outcomes)
    size = min(max(size, len(outcomes)), trials)
    centre = rate + _Z**2 / (2 * size)
    margin = _Z * math.sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2))
    low, high = ((centre + sign * margin) / (1 + _Z**2 / size) for sign in (-1, 1))
    return (0.0 if rate == 0 else low), (1.0 if rate == 1 else high)
