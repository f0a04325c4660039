"""A folder's records, gathered by instance."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from evoshard.errors import Refused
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
        self.by_id = _gathered(folder)
        if not self.by_id:
            raise Refused(
                f"{path} has no finished trial. Wait for its run, or use `evoshard retry {path}`."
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
