"""The run that a deployed run is compared with."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evoshard.comparing.early_stopping import read_baseline
from evoshard.comparing.results import Results
from evoshard.errors import Refused
from evoshard.files.text import anchored
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.folder import RunFolder
from evoshard.runs.run import Run
from evoshard.runs.wording import agent_failure

PREVIOUS = "previous"
_NAME = re.compile(r"(?P<label>.+)-(?P<time>\d{8}-\d{4})-[0-9a-f]{8}")


@dataclass(frozen=True)
class Baseline:
    path: Path | None
    """None stands for the previous run with the same label."""
    fail_if_worse: bool

    @classmethod
    def named(cls, name: str, fail_if_worse: bool, start: Path = Path()) -> "Baseline | None":
        if not (name := name.strip()):
            if fail_if_worse:
                raise Refused(f"fail_if_worse needs a baseline. Name a folder, or {PREVIOUS}.")
            return None
        path = None if name.lower() == PREVIOUS else anchored(start, name)
        return cls(path, fail_if_worse)

    def check(self, run: Run) -> None:
        """Refuse, while nothing is spent, a baseline that this run could not be compared with."""
        if self.path:
            read_baseline(self.path, run)
        elif not _NAME.fullmatch(run.folder.path.name):
            raise Refused(
                f"{run.folder.path} is not named by a label, so it has no {PREVIOUS} run. "
                "Give the baseline's folder."
            )

    def folder_for(self, run: Path) -> Path | None:
        """None if the baseline is the previous run, and there is none yet."""
        return self.path or _previous(run, set(RunFolder(run).manifest.plan.ids))


def stopping_early(run: Run, baseline: Baseline | None, flags: dict[str, Any]) -> RunConfig:
    """With `previous`, the first run has nothing to be compared with, so it runs to its end."""
    if not baseline:
        return load_config(run.config, flags)
    folder = baseline.path or _previous(run.folder.path, set(run.manifest.plan.ids))
    if not folder:
        return run.config
    return load_config(
        run.config, flags | {"baseline": folder, "fail_if_worse": baseline.fail_if_worse}
    )


def _previous(run: Path, ids: set[str]) -> Path | None:
    """The latest finished run beside it that has its label, began no later and shares a task.

    A run in which the agent never worked is passed over, since any run would beat it.
    """
    own = _NAME.fullmatch(run.name)
    assert own
    earlier = [
        (name["time"], each.manifest_file.modified(), each.path)
        for each in RunFolder.inside(run.parent)
        if (name := _NAME.fullmatch(each.path.name)) and each.path.name != run.name
        if name["label"] == own["label"] and name["time"] <= own["time"]
    ]
    for *_, path in sorted(earlier, reverse=True):
        with contextlib.suppress(Refused):  # It is damaged.
            if RunFolder(path).is_finished() and not ids.isdisjoint(Results(path).by_id):
                summary = RunFolder(path).summary()
                if not (summary and agent_failure(summary)):
                    return path
    return None
