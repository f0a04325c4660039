"""A folder's records, gathered by instance."""

import itertools
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from evoshard.errors import Refused, listing
from evoshard.runs.causes import Signs
from evoshard.runs.decision import Decision, StoppingPlan
from evoshard.runs.folder import RunFolder
from evoshard.runs.summary import lacks_credit
from evoshard.stats.rates import Score
from evoshard.stats.selection import Task, chosen_by_outcome
from evoshard.store.layout import StudyStore
from evoshard.trial.records import credit
from evoshard.trial.table import values

_COLUMNS = (
    "instance_id",
    "repo",
    "reward",
    "flags",
    "cost_usd",
    "image",
    "image_digest",
    "started_at",
)


@dataclass
class InstanceResult:
    """All the trials of one instance."""

    repo: str | None = None
    trials: int = 0
    resolved: int = 0
    errors: int = 0
    flagged: int = 0
    """Resolved trials with a flag."""
    reward: float = 0.0
    unrewarded: int = 0
    """Failed trials whose partial credit is not known, as in an import. They add 0 to `reward`."""
    cost: float | None = 0.0
    """None if that of any trial is unknown."""
    images: set[str] = field(default_factory=set)
    digests: set[str] = field(default_factory=set)
    signs: list[Signs] = field(default_factory=list)
    starts: list[datetime] = field(default_factory=list)

    @property
    def score(self) -> Score:
        return Score(self.resolved, self.trials)

    @property
    def untested(self) -> int:
        """Trials whose tests never ran to their end."""
        return sum(each.cause == "untested" for each in self.signs)


class Results:
    """The results of a run, a merge or an import, finished or not. Refused if there are none."""

    def __init__(self, path: Path) -> None:
        folder = RunFolder(path)
        self.path = path = folder.path
        self.manifest, self.finished = folder.manifest, folder.is_finished()
        self.stopping = folder.stopping_file.find(StoppingPlan)
        """The test that it follows, if it stops by its results."""
        self.decision = folder.decision_file.find(Decision)
        self.by_id = _gathered(folder)
        if not self.by_id:
            raise Refused(
                f"{path} has no finished trial. Wait for its run, or use `evoshard retry {path}`."
            )

    @property
    def stops_early(self) -> bool:
        """Whether its own results decide how many tasks it has."""
        return bool(self.stopping) and not self.finished

    @property
    def started_at(self) -> datetime | None:
        return min((start for own in self.by_id.values() for start in own.starts), default=None)

    def outcome_that_chose(self, ids: Container[str]) -> str | None:
        """Its "failures" or its "passes", if these of its tasks seem picked for being that."""
        tasks = [Task(own.score.rate, own.repo, name in ids) for name, own in self.by_id.items()]
        return chosen_by_outcome(tasks)


def runs_inside(path: Path) -> list[Path]:
    """The runs in a folder that is itself no run and no study, such as a schedule's `runs`."""
    if RunFolder(path).exists() or StudyStore(path).exists():
        return []
    return [each.path for each in RunFolder.inside(path) if not each.path.name.startswith(".")]


def find_runs(paths: Sequence[Path]) -> tuple[list[Results], list[str]]:
    """The runs named, with those in the folders named, and why any of the latter was left out."""
    if not paths:
        raise Refused("There is nothing to rank. Name the folders of some runs.")
    inside = {path: runs_inside(path) for path in paths}
    runs, left_out = read_all([path for path in inside if not inside[path]]), []
    for path in itertools.chain(*inside.values()):
        try:
            run = Results(path)
        except Refused as refusal:
            left_out.append(f"Left out: {refusal}")
            continue
        # One broken night would cut the tasks that all runs have down to its few.
        if run.finished or run.decision:
            runs.append(run)
        else:
            left_out.append(f"Left out: {path} is unfinished. Name it to include it.")
    if not runs:
        raise Refused(*left_out)
    # A folder that two patterns both match is one run, and must not count as more comparisons.
    unique: dict[Path, Results] = {}
    for run in runs:
        unique.setdefault(run.path.resolve(), run)
    return list(unique.values()), left_out


def read_all(paths: Sequence[Path]) -> list[Results]:
    """Raises Refused with the problems of every folder, not only the first."""
    runs: list[Results] = []
    problems: list[str] = []
    for path in paths:
        try:
            runs.append(Results(path))
        except Refused as refusal:
            problems += refusal.problems
    if problems:
        raise Refused(*dict.fromkeys(problems))
    return runs


def shared_ids(runs: Sequence[Results]) -> list[str]:
    """The instances that have a result in every run. Raises Refused if there is none."""
    if ids := sorted(set.intersection(*(set(run.by_id) for run in runs))):
        return ids
    has = (f"{r.path} has {listing(sorted(r.by_id), 2)} of {r.manifest.source.name}" for r in runs)
    raise Refused(
        f"No task has a result in {'both' if len(runs) == 2 else 'all'} runs: {'; '.join(has)}. "
        "Run the agents on the same tasks, or join parts of one run with `evoshard merge`."
    )


def _gathered(folder: RunFolder) -> dict[str, InstanceResult]:
    results: defaultdict[str, InstanceResult] = defaultdict(InstanceResult)
    for batch in folder.batches():
        rows = zip(Signs.in_batch(batch), *(values(batch, name) for name in _COLUMNS), strict=True)
        for signs, instance_id, repo, reward, flags, cost, image, digest, start in rows:
            result, status = results[instance_id], signs.status
            result.signs.append(signs)
            result.repo = result.repo or repo
            result.trials += 1
            result.resolved += status == "resolved"
            result.errors += status == "error"
            result.flagged += status == "resolved" and bool(flags)
            result.reward += credit(status, reward)
            result.unrewarded += lacks_credit(status, reward)
            result.cost = None if cost is None or result.cost is None else result.cost + cost
            if image:
                result.images.add(image)
            if digest:
                result.digests.add(digest)
            if start:
                result.starts.append(start)
    return dict(results)
