"""Where each file of a run or a study lies. All paths are relative, so a folder can be moved."""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from evoshard.files.urls import located
from evoshard.store.files import File

_LOG, _TRAJECTORY = "test_output.txt", "trajectory.json"


class TrialFiles:
    """The files of one trial."""

    def __init__(self, folder: File) -> None:
        self.folder = folder
        self.rollout = folder / "rollout.json"
        self.trajectory = folder / _TRAJECTORY
        self.spent = (folder / "spent.json").used("during_turn")
        self.journal = (folder / "turns").used("during_turn")
        self.checkpoint = self.journal / "checkpoint.json"
        self.agent_output = folder / "agent.log"
        self.agent_logs = (folder / "logs").used("during_turn")
        self.log = folder / _LOG
        self.record = (folder / "record.json").used("in_bulk")
        self.outcome = folder / "outcome.json"
        """In place of all the others, where a user's evaluator scores the trials."""
        self.lock = folder / "lock"


class Store:
    """A folder with one agent's trials: a run's, or that of a candidate in a study."""

    def __init__(self, path: Path) -> None:
        self.path = path = located(path)
        self.root = File(path)
        self.error_log = File(path, "evoshard.log")

    @contextlib.contextmanager
    def creating(self) -> Iterator[Self]:
        """Yield a draft that becomes this folder in one step. Raises FolderTaken if it exists."""
        with self.root.creating() as draft:
            yield type(self)(draft)

    def trial(self, instance_id: str, repeat: int) -> TrialFiles:
        return TrialFiles(File(self.path, f"trials/{_folder_name(instance_id)}/{repeat}"))

    def trials_begun(self) -> int:
        return sum(1 for _ in File(self.path, "trials").glob("*/*"))

    def rollout_files(self) -> Iterator[File]:
        return File(self.path, "trials").glob("*/*/rollout.json")

    def record_files(self) -> Iterator[File]:
        return File(self.path, "trials").glob("*/*/record.json")

    def spent_files(self) -> Iterator[File]:
        return File(self.path, "trials").glob("*/*/spent.json")


class RunStore(Store):
    """The folder of a run, a merge or an import. See docs/reference/columns.md."""

    def __init__(self, path: Path) -> None:
        super().__init__(path := located(path))
        self.manifest_file = File(path, "run.json")
        self.records_file = File(path, "records.parquet")
        self.summary_file = File(path, "summary.json")
        self.decision_file = File(path, "decision.json")
        self.stopping_file = File(path, "stopping.json")
        self.inputs = File(path, "inputs")
        self.agent_file = self.inputs / "agent.yaml"
        self.result_lock = File(path, "shards/result.lock")
        """Held while the result is written or withdrawn, since processes may share a folder."""

    @classmethod
    def holding(cls, file: Path) -> Self | None:
        """The folder in which this would be a trial's log or trajectory."""
        is_evidence = any(file.match(f"trials/*/*/{name}") for name in (_LOG, _TRAJECTORY))
        return cls(file.parents[3]) if is_evidence else None

    @classmethod
    def inside(cls, parent: Path) -> list[Self]:
        """The runs directly inside a folder, by name."""
        return [cls(each.path.parent) for each in sorted(File(parent).glob("*/run.json"), key=str)]

    def exists(self) -> bool:
        return self.manifest_file.exists()

    def snapshots(self) -> list[File]:
        """The archives of the agent's files and code."""
        return sorted(self.inputs.glob("*/*.tar"), key=str)

    def shard_ids(self, index: int) -> File:
        return File(self.path, f"shards/{shard_name(index)}.txt")

    def started_shard_names(self) -> set[str]:
        return {each.path.stem for each in File(self.path, "shards").glob("*.txt")}

    def shard_lock(self, index: int) -> File:
        return File(self.path, f"shards/{shard_name(index)}.lock")


class ProposalStore(Store):
    """One request to the editor of an agent's files. An editor that is an agent leaves a trial."""

    def __init__(self, path: Path) -> None:
        super().__init__(path := located(path))
        self.statement_file = File(path, "statement.md")
        self.reply_file = File(path, "reply.json")
        """Of a reflection model."""


class StudyStore(Store):
    """The folder of a study. See docs/reference/evolving.md."""

    def __init__(self, path: Path) -> None:
        super().__init__(path := located(path))
        self.manifest_file = File(path, "study.json")
        self.state_file = File(path, "state.json")
        self.result_file = File(path, "result.json")
        self.best_file = File(path, "best.yaml")
        self.best_folder = File(path, "best")
        self.best_diff = File(path, "best.diff")
        self.lock = File(path, "study.lock")

    def exists(self) -> bool:
        return self.manifest_file.exists()

    def table(self, name: str) -> File:
        return File(self.path, f"{name}.parquet")

    def candidate(self, behaviour: str) -> Store:
        return Store(self.path / "candidates" / behaviour)

    def proposal(self, name: str) -> ProposalStore:
        return ProposalStore(self.path / "proposals" / name)

    def diff_file(self, behaviour: str) -> File:
        return File(self.candidate(behaviour).path, "files.diff")

    def workflow_file(self, behaviour: str) -> File:
        return File(self.candidate(behaviour).path, "workflow.yaml")


def shard_name(index: int) -> str:
    return f"shard-{index:02d}"


def is_results_folder(path: Path) -> bool:
    """Whether evoshard made this folder, so that it is no part of a repository around it."""
    names = {each.name for each in path.glob("*")}

    def is_stamped(name: str) -> bool:
        if name not in names or not (path / name).is_file():
            return False
        with (path / name).open("rb") as file:
            return bool(re.match(rb'{\s*"format_version": ?\d+,', file.read(64)))

    is_run = "run.json" in names and not names.isdisjoint({"shards", "records.parquet"})
    is_plan = "shard-00.txt" in names and is_stamped("plan.json")
    is_check = "noop" in names and names <= {"noop", "gold", "shard-00.txt"}
    is_export = "records.csv" in names and any(
        (path / part / "evoshard.json").exists() for part in ("", "repeat-0")
    )
    return (
        is_run
        or is_plan
        or is_export
        or is_stamped("study.json")
        or (is_check and (path / "noop/run.json").exists())
        or (path.name == ".prefect" and "prefect.db" in names)
    )


def _folder_name(instance_id: str) -> str:
    """The id itself where every file system keeps it apart from all others."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", instance_id):
        return instance_id
    suffix = hashlib.sha256(instance_id.encode()).hexdigest()[:10]
    return re.sub(r"[^A-Za-z0-9_-]", "_", instance_id) + "~" + suffix
