"""A folder's records, gathered by instance."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evoshard.errors import Refused, listing
from evoshard.runs.decision import StoppingPlan
from evoshard.runs.folder import RunFolder
from evoshard.runs.summary import credit, lacks_credit
from evoshard.stats.rates import Score
from evoshard.trial.records import values

_COLUMNS = ("instance_id", "repo", "status", "reward", "flags", "cost_usd", "image", "image_digest")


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

    @property
    def score(self) -> Score:
        return Score(self.resolved, self.trials)


class Results:
    """The results of a run, a merge or an import, finished or not. Refused if there are none."""

    def __init__(self, path: Path) -> None:
        folder = RunFolder(path)
        self.path, self.manifest, self.finished = path, folder.manifest, folder.is_finished()
        self.stopping = folder.stopping_file.find(StoppingPlan)
        """The test that it follows, if it stops by its results."""
        self.by_id = _gathered(folder)
        if not self.by_id:
            raise Refused(
                f"{path} has no finished trial. Wait for its run, or use `evoshard retry {path}`."
            )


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
        rows = zip(*(values(batch, name) for name in _COLUMNS), strict=True)
        for instance_id, repo, status, reward, flags, cost, image, digest in rows:
            result = results[instance_id]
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
    return dict(results)
