"""A run's folder, read and written as manifests, records and summaries."""

import functools
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from evoshard.errors import Refused, WorkRemains, listing, suggestion
from evoshard.files.stored import Damaged
from evoshard.files.urls import is_url
from evoshard.runs.manifest import Manifest
from evoshard.runs.plan import Shard
from evoshard.runs.summary import Summary, Tally
from evoshard.store.files import File, find_many
from evoshard.store.layout import RunStore, StudyStore, shard_name
from evoshard.trial.records import Record, Spent, Trial
from evoshard.trial.table import parquet_writer, read_batches, to_batches, values

if TYPE_CHECKING:
    import pyarrow as pa


class RunFolder(RunStore):
    @functools.cached_property
    def manifest(self) -> Manifest:
        try:
            return self.manifest_file.load(Manifest)
        except (FileNotFoundError, NotADirectoryError):
            raise Refused(_why_no_run(self.path)) from None
        except OSError as error:
            raise Refused(f"{self.manifest_file} cannot be read: {error.strerror}.") from None
        except Damaged as damage:
            raise Damaged(f"{damage} Copy it again from where it was made.") from None

    def save_manifest(self, manifest: Manifest) -> None:
        self.manifest_file.save(manifest, indent=2)
        self.manifest = manifest

    def restore_records(self) -> None:
        """Give each pruned trial its own record again."""
        for record in self.pruned_records():
            files = self.trial(record.instance_id, record.repeat)
            if usd := (record.cost_usd or 0) + (record.lost_cost_usd or 0):
                files.spent.save(Spent(usd=usd))
            files.record.save(record)

    def pruned_records(self) -> Iterator[Record]:
        """The rows of a finished run's table whose trials' own files have been removed."""
        if not self.records_file.exists():
            return
        due = self.record_files_of(self.started_shards())
        kept = {file.name for file in self.record_files()}
        if pruned := {trial for trial, file in due.items() if file.name not in kept}:
            yield from (r for r in self.all_records() if (r.instance_id, r.repeat) in pruned)

    def record_files_of(
        self, shards: Iterable[Shard], manifest: Manifest | None = None
    ) -> dict[Trial, File]:
        """Where each trial of these shards has its record, or will have it."""
        trials = (trial for shard in shards for trial in (manifest or self.manifest).trials(shard))
        return {trial: self.trial(*trial).record for trial in trials}

    def records(
        self, shards: Iterable[Shard], manifest: Manifest | None = None
    ) -> Iterator[Record]:
        """These shards' records so far. A damaged or outdated one counts as not there."""
        manifest = manifest or self.manifest
        files = list(self.record_files_of(shards, manifest).values())
        for record in find_many(files, Record):
            if record and not manifest.outdates(record):
                yield record

    def batches(self) -> "Iterator[pa.RecordBatch]":
        """The records so far, of a folder of any kind."""
        if self.is_finished():
            return self.result_batches()
        return to_batches(self.records(self.started_shards()))

    def all_records(self, ids: Container[str] | None = None) -> Iterator[Record]:
        """As `batches`, one record at a time. With `ids`, only those of these tasks."""
        for batch in self.batches():
            if ids is not None:
                batch = batch.filter([each in ids for each in values(batch, "instance_id")])
            for row in batch.to_pylist():
                yield Record(**{name: value for name, value in row.items() if value is not None})

    def result_batches(self) -> "Iterator[pa.RecordBatch]":
        """Those of `records.parquet`. Raises Damaged, with the remedy."""
        remedy = "Copy it again from where it was made"
        if self.manifest.kind == "run":
            remedy += f", or write it anew with `evoshard retry {self.path}`"
        if not self.records_file.exists():
            raise Damaged(f"{self.records_file} is missing. {remedy}.")
        try:
            yield from read_batches(self.records_file)
        except Damaged as damage:
            raise Damaged(f"{damage} {remedy}.") from None

    def is_finished(self) -> bool:
        return self.manifest.kind != "run" or self.records_file.exists()

    def started_shards(self) -> list[Shard]:
        """The shards of the plan that were given to this folder."""
        started = self.started_shard_names()
        return [each for each in self.manifest.plan.shards if shard_name(each.index) in started]

    def start_shards(self, shards: Iterable[Shard]) -> None:
        for shard in shards:
            self.shard_ids(shard.index).write(shard.id_list())

    def withdraw_result(self) -> None:
        """More work is to come, so the folder no longer counts as finished."""
        self.summary_file.remove()
        self.records_file.remove()

    def save_result(self, records: Iterable[Record]) -> Summary:
        """Write `records.parquet` and, counted from the same rows, `summary.json`."""
        tally = Tally()
        with self.records_file.replacing() as file, parquet_writer(file) as writer:
            for batch in to_batches(records):
                tally.add(batch)
                writer.write_batch(batch)
        summary = tally.summary(self.manifest)
        self.save_summary(summary)
        return summary

    def summary(self) -> Summary | None:
        return self.summary_file.find(Summary)

    def save_summary(self, summary: Summary) -> None:
        self.summary_file.save(summary, indent=2)

    def working_on(
        self, shard: Shard, on_lost: Callable[[WorkRemains], object] | None = None
    ) -> AbstractContextManager[object]:
        busy = f"Another process is working on shard {shard.index} of {self.path}."
        return self.shard_lock(shard.index).lock(busy, on_lost)

    def is_busy(self, shard: Shard) -> bool:
        return self.shard_lock(shard.index).is_locked()


def _why_no_run(path: Path) -> str:
    remedy = "Give a folder that `run`, `merge` or `import` made."
    if File(path).is_file():
        return (
            f"{path} is a file, and a run is a folder. Give its folder; "
            "`evoshard import` makes one from another tool's report."
        )
    if StudyStore(path).exists():
        return f"{path} is a study. `evoshard report` shows it, and `evoshard evolve` resumes it."
    if not File(path).exists():
        is_bucket = is_url(path) and len(path.parts) == 2
        beside = () if is_bucket else (each.path.name for each in RunStore.inside(path.parent))
        return f"{path} does not exist{suggestion(path.name, beside)}. {remedy}"
    inside = [each.path for each in RunStore.inside(path)]
    hint = f" (did you mean {listing(inside, 3)}?)" if inside else ""
    return f"{path} has no run.json{hint}. {remedy}"
