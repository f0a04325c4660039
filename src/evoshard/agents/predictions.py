"""Patches that were made elsewhere, from a predictions file or mini-swe-agent's output folder."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from evoshard.agents import mini_output
from evoshard.agents.base import Identity, Rollout, refuse_without_patch
from evoshard.agents.baselines import Baseline
from evoshard.errors import Refused, counted, listing
from evoshard.files.rows import Row, read_rows
from evoshard.files.settings import validated
from evoshard.files.stored import digest
from evoshard.files.text import MAX_PATCH_BYTES, size
from evoshard.store.layout import StudyStore
from evoshard.suites.base import Instance, Suite

_KEPT = "evoshard_rollout"
"""The key under which a run's own copy of the predictions holds what the trajectories told."""


class Prediction(NamedTuple):
    patch: bytes
    model: str
    rollout: Rollout | None = None


def read_predictions(path: Path) -> dict[str, Prediction]:
    """Read JSON lines, a JSON list, or a JSON object by id."""
    found: dict[str, Prediction] = {}
    places: dict[str, str] = {}
    problems = []
    for row in read_rows(path, ("instance_id", "model_name_or_path", "model_patch")):
        instance_id, prediction = _parse(row, f"{path}, {row.place}")
        if found.setdefault(instance_id, prediction).patch != prediction.patch:
            problems.append(
                f"{path}: {instance_id} has different patches at {places[instance_id]} and "
                f"{row.place}. Keep the one that should be scored."
            )
        places.setdefault(instance_id, row.place)
    if problems:
        raise Refused(*problems[:20])
    return found


def _parse(row: Row, place: str) -> tuple[str, Prediction]:
    for field in ("instance_id", "model_patch"):
        if field not in row.fields:
            raise Refused(
                f"{place}: there is no {field}. A prediction has instance_id, "
                "model_name_or_path and model_patch, which may be null."
            )
    instance_id, text = row.fields["instance_id"], row.fields["model_patch"]
    if type(instance_id) is int:
        instance_id = str(instance_id)
    if not isinstance(instance_id, str) or not isinstance(text, str | None):
        raise Refused(f"{place}: instance_id and model_patch have to be text. Put them in quotes.")
    try:
        # Python tools carry bytes that are not UTF-8 through JSON as lone surrogates.
        patch = (text or "").encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise Refused(f"{place}: model_patch has half a character. Export it again.") from None
    if len(patch) > MAX_PATCH_BYTES:
        raise Refused(
            f"{place}: model_patch is larger than the limit of {size(MAX_PATCH_BYTES)}. "
            "Take build products and data out of it."
        )
    model = str(row.fields.get("model_name_or_path") or "").encode(errors="replace").decode()
    kept = row.fields.get(_KEPT)
    rollout = validated(Rollout, kept | {"patch": b""}, place) if isinstance(kept, dict) else None
    return instance_id.strip(), Prediction(patch, model.strip(), rollout)


class Predictions(Baseline):
    """mini-swe-agent's trajectories beside the file give each trial its cost and its exit."""

    _path: Path
    _found: dict[str, Prediction]

    def __init__(self, path: Path) -> None:
        super().__init__()
        if (best := StudyStore(path).best_file).exists():
            raise Refused(f"{path} is a study's folder. For --agent, give {best}.")
        if path.is_dir() and not (path / mini_output.PREDICTIONS).exists():
            raise Refused(
                f"{path} is a folder with no {mini_output.PREDICTIONS}. For --agent, give a "
                "predictions file or the output folder of mini-swe-agent."
            )
        self._path = path / mini_output.PREDICTIONS if path.is_dir() else path
        self._found = read_predictions(self._path)
        if self._path.name == mini_output.PREDICTIONS:
            self._add_trajectories()

    @functools.cached_property
    def identity(self) -> Identity:
        models = sorted({each.model for each in self._found.values()} - {""})
        return Identity(
            name=listing(models, 3) or "predictions",
            behaviour="predictions",
            answers={each: digest(found.patch)[:16] for each, found in self._found.items()},
        )

    @property
    def source(self) -> str:
        return str(self._path.resolve())

    def lines(self) -> Iterator[bytes]:
        """One predictions file that holds all that this agent knows."""
        for instance_id, (patch, model, rollout) in self._found.items():
            row = prediction_row(instance_id, model, patch)
            if rollout:
                row[_KEPT] = rollout.model_dump(exclude={"patch"})
            yield json.dumps(row).encode() + b"\n"

    def _add_trajectories(self) -> None:
        for instance_id, path in mini_output.trajectory_paths(self._path.parent).items():
            if prediction := self._found.get(instance_id):
                try:
                    rollout = mini_output.read_trajectory(path)
                except Refused:  # The patch can still be scored, and `check` names the task.
                    continue
                self._found[instance_id] = prediction._replace(rollout=rollout)

    def check_tasks(self, suite: Suite, instances: Sequence[Instance]) -> list[str]:
        refuse_without_patch(instances, "A predictions file holds patches")
        missing = [instance.id for instance in instances if instance.id not in self._found]
        foreign = [each for each in self._found if each not in suite.instances]
        if len(missing) == len(instances):
            held = f" It has {listing(self._found, 3)}." if self._found else ""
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
        if any(each.rollout for each in self._found.values()):
            rollouts = {i.id: self._found[i.id].rollout for i in instances if i.id in self._found}
            notices += mini_output.notices_of(
                (mini_output.exception_of(each) for each in rollouts.values() if each),
                [instance_id for instance_id, each in rollouts.items() if not each],
            )
        return notices

    def prediction(self, instance: Instance, repeat: int) -> Rollout:
        if not (found := self._found.get(instance.id)):
            return Rollout(patch=b"", detail="The predictions file has nothing for this task.")
        if not found.rollout:
            return Rollout(patch=found.patch)
        # Further repeats score the same attempt again, which was paid for once.
        unpaid = ("cost_usd", "input_tokens", "output_tokens") if repeat else ()
        return found.rollout.model_copy(update={"patch": found.patch, **dict.fromkeys(unpaid)})


def prediction_row(instance_id: str, model: str | None, patch: bytes) -> dict[str, object]:
    """A line of a predictions file, as SWE-bench has it."""
    text = patch.decode(errors="surrogateescape")
    return {"instance_id": instance_id, "model_name_or_path": model, "model_patch": text}
