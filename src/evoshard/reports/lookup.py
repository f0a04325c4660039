"""Find one trial in a run's folder."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evoshard.errors import Refused, WorkRemains, listing, suggestion
from evoshard.files.diffs import file_changes
from evoshard.notebook import short_table
from evoshard.reports import trial_files
from evoshard.reports.wording import one_line, trial_facts
from evoshard.runs.folder import RunFolder
from evoshard.runs.revisiting import check_repeat, task_of
from evoshard.suites.base import Status
from evoshard.trial.records import Record, Trial
from evoshard.workflows.trace import Message


@dataclass(frozen=True)
class TrialView:
    """A trial's record, and the way to its files."""

    folder: Path
    record: Record
    repeats: dict[int, Status]
    """How each finished repeat of the same instance ended."""

    def log(self) -> str:
        """The output of the tests. Raises Refused if the folder does not have it."""
        return trial_files.read_log(self.folder, self._stored("log", self.record.log_path))

    def trajectory(self) -> tuple[Message, ...]:
        """Raises Refused if the folder does not have it."""
        stored = self._stored("trajectory", self.record.trajectory_path)
        return trial_files.read_messages(self.folder, stored)

    def statement(self, tasks: str | None = None) -> str:
        """What the task asks for. `tasks` is needed only if they have moved since the run."""
        return task_of(RunFolder(self.folder), self.record.instance_id, tasks)[1].statement

    def gold_patch(self, tasks: str | None = None) -> bytes:
        """The benchmark's own fix. `tasks` is as for `statement`."""
        _, instance = task_of(RunFolder(self.folder), self.record.instance_id, tasks)
        if not instance.gold_patch:
            raise Refused(f"{instance.id} has no gold patch.")
        return instance.gold_patch

    def _repr_html_(self) -> str:
        record = self.record
        facts = trial_facts(record) | {
            "Flags": listing(record.flags or ()),
            "Failed tests": one_line(listing(record.failed_tests or (), 5)),
            "Changed files": one_line(listing(c.path for c in file_changes(record.patch or b""))),
        }
        rows = [{"fact": name, "value": text} for name, text in facts.items() if text]
        return short_table(rows, f"{Trial(record.instance_id, record.repeat)}: {record.status}")

    def _stored(self, noun: str, path: str | None) -> str:
        if not path:
            raise Refused(f"No {noun} was recorded for {self.record.instance_id}.")
        return path


def find_trial(folder: RunFolder, wanted: str, repeat: int | None) -> TrialView:
    """With no `repeat`, the first that is finished. Raises WorkRemains if it has no record yet."""
    instance_id = identified(folder, wanted)
    found = {record.repeat: record for record in _records_of(folder, instance_id)}
    planned = max(folder.manifest.repeats, max(found, default=0) + 1)
    if repeat is not None:
        check_repeat(Trial(instance_id, repeat), planned)
    chosen = min(found, default=0) if repeat is None else repeat
    if chosen not in found:
        raise _absence(folder, Trial(instance_id, chosen))
    statuses = {number: found[number].status for number in sorted(found)}
    return TrialView(folder.path, found[chosen], statuses)


def identified(folder: RunFolder, wanted: str) -> str:
    """The id itself, or the only one that ends with it, as `11099` does `django__django-11099`."""
    ids = folder.manifest.plan.ids
    if wanted in ids:
        return wanted
    word = wanted.strip().lower()
    alike = [each for each in ids if each.lower() == word] or [
        each for each in ids if each.lower().endswith((f"-{word}", f"_{word}"))
    ]
    if len(alike) == 1:
        return alike[0]
    if alike := alike or [each for each in ids if word and word in each.lower()]:
        raise Refused(f"{folder.path} has no task {wanted}. Did you mean {listing(alike, 5)}?")
    raise Refused(
        f"{folder.path} has no task {wanted:.200}{suggestion(wanted[:200], ids)}. "
        f"Its ids are like {listing(ids, 3)}."
    )


def _records_of(folder: RunFolder, instance_id: str) -> Iterable[Record]:
    trials = [Trial(instance_id, repeat) for repeat in range(folder.manifest.repeats)]
    # A trial's own file is much quicker to read than the table, where there is one.
    own = [each for trial in trials if (each := folder.trial(*trial).record.find(Record))]
    if len(own) == len(trials) or not folder.is_finished():
        return own
    return folder.all_records({instance_id})


def _absence(folder: RunFolder, trial: Trial) -> Refused | WorkRemains:
    shard = folder.manifest.plan.shard_of(trial.instance_id)
    if folder.manifest.kind != "run":
        return Refused(f"{folder.path} has no record of {trial}. Look in the run that made it.")
    if shard not in folder.started_shards():
        return Refused(
            f"{trial} is in shard {shard.index}, which {folder.path} was not given. "
            "Look in the folder of that shard."
        )
    stage = "is not scored yet" if folder.trial(*trial).rollout.exists() else "is not finished"
    if folder.is_busy(shard):
        return WorkRemains(f"{trial} {stage}. Its shard is running, so ask again later.")
    return WorkRemains(f"{trial} {stage}. Run `evoshard retry {shlex.quote(str(folder.path))}`.")
