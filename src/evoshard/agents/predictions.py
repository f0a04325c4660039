"""Patches that were made elsewhere, from a predictions file."""

from collections.abc import Sequence
from pathlib import Path

from evoshard.agents.base import Agent, Assignment, Identity, Rollout
from evoshard.errors import Refused, counted, listing
from evoshard.files.rows import Row, read_rows
from evoshard.files.stored import digest
from evoshard.suites.base import Instance, Suite


class Predictions(Agent):
    """Reads JSON lines, a JSON list, or a JSON object by id."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._patches: dict[str, bytes] = {}
        rows = read_rows(path)
        places: dict[str, str] = {}
        problems = []
        for row in rows:
            instance_id, patch = self._parse(row)
            if self._patches.setdefault(instance_id, patch) != patch:
                problems.append(
                    f"{path}: {instance_id} has different patches at {places[instance_id]} and "
                    f"{row.place}. Keep the one that should be scored."
                )
            places.setdefault(instance_id, row.place)
        if problems:
            raise Refused(*problems[:20])
        models = sorted({str(row.fields.get("model_name_or_path") or "") for row in rows} - {""})
        name = listing(models, 3) or "predictions"
        self.identity = Identity(
            name=name,
            behaviour="predictions",
            answers={each: digest(patch)[:16] for each, patch in self._patches.items()},
        )

    @property
    def source(self) -> str:
        return str(self._path.resolve())

    def _parse(self, row: Row) -> tuple[str, bytes]:
        place = f"{self._path}, {row.place}"
        for field in ("instance_id", "model_patch"):
            if field not in row.fields:
                raise Refused(
                    f"{place}: there is no {field}. A prediction has instance_id, "
                    "model_name_or_path and model_patch, which may be null."
                )
        instance_id, patch = row.fields["instance_id"], row.fields["model_patch"]
        if not isinstance(instance_id, str) or not isinstance(patch, str | None):
            raise Refused(
                f"{place}: instance_id and model_patch have to be text. Put them in quotes."
            )
        try:
            # Python tools carry bytes that are not UTF-8 through JSON as lone surrogates.
            return instance_id.strip(), (patch or "").encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise Refused(f"{place}: model_patch has half a character. Export it again.") from None

    def check(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        missing = [instance.id for instance in instances if instance.id not in self._patches]
        foreign = [each for each in self._patches if each not in suite.instances]
        if len(missing) == len(instances):
            held = f" It has {listing(self._patches, 3)}." if self._patches else ""
            raise Refused(
                f"{self._path} has no prediction for any chosen task of {suite.name}.{held} "
                "Give the --tasks and --ids that it was made for."
            )
        notices = []
        if foreign:
            notices.append(
                f"{self._path} has {counted(len(foreign), 'prediction')} for ids outside "
                f"{suite.name}, which will not be scored: {listing(foreign)}."
            )
        if missing:
            notices.append(
                f"{self._path} has no prediction for {counted(len(missing), 'task')}: "
                f"{listing(missing)}. Each counts as empty_patch; --ids leaves them out."
            )
        return notices

    def is_idle(self, instance: Instance) -> bool:
        return not self._patches.get(instance.id, b"").strip()

    def run(self, assignment: Assignment) -> Rollout:
        if assignment.instance.id not in self._patches:
            return Rollout(patch=b"", detail="The predictions file has nothing for this task.")
        return Rollout(patch=self._patches[assignment.instance.id])
