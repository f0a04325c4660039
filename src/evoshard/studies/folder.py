"""The layout of a study's folder. Nothing else knows where its files are."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from evoshard.errors import Refused
from evoshard.files.stored import Damaged
from evoshard.runs.folder import TrialFolder
from evoshard.runs.records import Trial
from evoshard.search.models import Request
from evoshard.studies.models import StudyManifest, StudyResult, StudyState


class StudyFolder:
    """Every path in it is relative, so the folder can be moved. See docs/evolving.md."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_path = path / "study.json"
        self.state_path = path / "state.json"
        self.result_path = path / "result.json"
        self.best_path = path / "best.yaml"

    def table_path(self, name: str) -> Path:
        return self.path / f"{name}.parquet"

    def candidate(self, behaviour: str) -> TrialFolder:
        """Its trials are laid out as those of a run."""
        return TrialFolder(self.path / "candidates" / behaviour)

    def workflow_path(self, behaviour: str) -> Path:
        return self.candidate(behaviour).path / "workflow.yaml"

    def outcome_path(self, request: Request) -> Path:
        trial = Trial(request.instance_id, request.repeat)
        return self.candidate(request.behaviour).record_path(trial).with_name("outcome.json")

    def is_begun(self) -> bool:
        return os.path.isfile(self.manifest_path)  # noqa: PTH113 (Path's raises on a long name.)

    def manifest(self) -> StudyManifest:
        if not self.is_begun():
            raise Refused(f"{self.path} exists, and is not a study's folder. Choose another --out.")
        try:
            return StudyManifest.load(self.manifest_path)
        except Damaged as damage:
            raise Damaged(f"{damage} Copy it again, or choose another --out.") from None

    def state(self) -> StudyState | None:
        try:
            return StudyState.load(self.state_path)
        except FileNotFoundError:
            return None
        except Damaged as damage:
            raise Damaged(
                f"{damage} Delete it, and the study is replayed from the trials that it has kept."
            ) from None

    def checkpoint(self, state: StudyState) -> None:
        state.save(self.state_path)

    def result(self) -> StudyResult | None:
        """It is written last, so a folder that has one is finished."""
        return StudyResult.load_if_whole(self.result_path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The kernel lets go if this one dies."""
        try:
            held = FileLock(self.path / "study.lock", thread_local=False).acquire(blocking=False)
        except Timeout:
            raise Refused(
                f"Another process is working on {self.path}. Wait for it, or stop it."
            ) from None
        with held:
            yield
