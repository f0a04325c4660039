"""A study's folder, read and written as its manifest, checkpoint and result."""

from evoshard.errors import Refused
from evoshard.files.stored import Damaged
from evoshard.search.models import Request
from evoshard.store.files import File
from evoshard.store.layout import StudyStore, TrialFiles
from evoshard.studies.models import StudyManifest, StudyResult, StudyState


class StudyFolder(StudyStore):
    def files_of(self, request: Request) -> TrialFiles:
        return self.candidate(request.behaviour).trial(request.instance_id, request.repeat)

    def manifest(self) -> StudyManifest:
        if not self.exists():
            raise Refused(f"{self.path} exists, and is not a study's folder. Choose another --out.")
        try:
            return self.manifest_file.load(StudyManifest)
        except Damaged as damage:
            raise Damaged(f"{damage} Copy it again, or choose another --out.") from None

    def state(self) -> StudyState | None:
        try:
            return self.state_file.load(StudyState)
        except FileNotFoundError:
            return None
        except Damaged as damage:
            raise Damaged(
                f"{damage} Delete it, and the study is replayed from the trials that it has kept."
            ) from None

    def checkpoint(self, state: StudyState) -> None:
        self.state_file.save(state)

    def result(self) -> StudyResult | None:
        """It is written last, so a folder that has one is finished."""
        return self.result_file.find(StudyResult)

    def champion(self, result: StudyResult) -> File:
        """What `run --agent` takes to run the champion."""
        return self.best_file if result.genome == "workflow" else self.best_folder
