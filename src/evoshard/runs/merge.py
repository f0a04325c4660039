"""Join folders into one result, or say all that stands in the way."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from evoshard.errors import Refused, counted, listing
from evoshard.files import atomic
from evoshard.files.stored import Damaged
from evoshard.files.text import anchored
from evoshard.files.urls import is_url, located
from evoshard.runs.folder import RunFolder
from evoshard.runs.images import ImageDigests
from evoshard.runs.manifest import Manifest, differences, unknowns
from evoshard.runs.plan import Plan
from evoshard.runs.summary import Summary, Tally
from evoshard.store.files import File, read_many
from evoshard.trial.records import Record, Trial
from evoshard.trial.table import parquet_writer, to_batches, values

if TYPE_CHECKING:
    import pyarrow as pa


def merge_folders(paths: Sequence[Path], out: Path, expected: Sequence[str] | None) -> Summary:
    """Merge into a new folder. Without `expected` ids, those that the inputs planned are due.

    Records are read once, a batch at a time, and wait in an unnamed file until all checks pass.
    """
    ledger = _Ledger()
    File(out).check_writable()
    if File(out).is_taken():
        ledger.problems += atomic.FolderTaken(out).problems
    inputs: list[RunFolder] = []
    for path in paths:
        try:
            folder = RunFolder(path)
            ledger.manifests[str(folder.path)] = folder.manifest
            inputs.append(folder)
        except Refused as refusal:
            ledger.problems += refusal.problems
    if not inputs:
        raise Refused(*ledger.problems or ["There is nothing to merge. Name the folders."])

    tally = Tally()
    with tempfile.TemporaryFile() as spool:
        with parquet_writer(spool) as writer:
            for folder in inputs:
                for batch in ledger.read(folder):
                    tally.add(batch)
                    writer.write_batch(_with_logs_from(batch, folder.path, out))
        manifest = ledger.settle(expected)
        summary = tally.summary(manifest)
        with RunFolder(out).creating() as merged:
            with merged.records_file.replacing() as file:
                spool.seek(0)
                shutil.copyfileobj(spool, file)
            if part := next((each for each in inputs if each.agent_file.exists()), None):
                for kept in (part.agent_file, *part.snapshots()):
                    File(merged.path, kept.name).write(kept.read())
            merged.save_manifest(manifest)
            merged.save_summary(summary)
    return summary


class _Ledger:
    """Notes which input has which trial, and all that is wrong."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.manifests: dict[str, Manifest] = {}
        self._holders: defaultdict[Trial, list[str]] = defaultdict(list)
        self._explained: set[Trial] = set()
        """Trials that are absent for a reason that has been given."""
        self._digests = ImageDigests()

    def read(self, folder: RunFolder) -> "Iterator[pa.RecordBatch]":
        name = str(folder.path)
        try:
            for batch in self._batches(folder):
                for trial in map(Trial, values(batch, "instance_id"), values(batch, "repeat")):
                    self._holders[trial].append(name)
                images = zip(values(batch, "image"), values(batch, "image_digest"), strict=True)
                for image, digest in images:
                    self._digests.add(image, digest, name)
                yield batch
        except Refused as refusal:
            self.problems.append(str(refusal))
            shards = folder.started_shards() or folder.manifest.plan.shards
            self._explained.update(*map(folder.manifest.trials, shards))

    def _batches(self, folder: RunFolder) -> "Iterator[pa.RecordBatch]":
        if folder.is_finished() or folder.summary_file.exists():
            return folder.result_batches()
        if folder.stopping_file.exists():  # In a merge, its tasks would pass for a fixed set.
            raise Refused(
                f"{folder.path} stops by its results, so its score leans towards its verdict. "
                "Finish it with the same `evoshard run`, without --until-decided."
            )
        return to_batches(self._records_so_far(folder))

    def _records_so_far(self, folder: RunFolder) -> Iterator[Record]:
        unscored, damaged, missing = [], [], []
        due = folder.record_files_of(folder.started_shards())
        files = list(due.values())
        contents = read_many(files)
        for index, (trial, file) in enumerate(due.items()):
            try:
                if (data := next(contents)) is None:
                    missing.append(trial)
                elif folder.manifest.outdates(record := Record.parse(data, file)):
                    unscored.append(trial)
                else:
                    yield record
            except Damaged:
                damaged.append(trial)
            except OSError as error:
                self._explained.add(trial)
                self.problems.append(
                    f"{file} cannot be read: {error.strerror}. Copy it again, or remove it and "
                    f"run `evoshard retry {folder.path}`."
                )
                contents = read_many(files[index + 1 :])  # The error has ended the reading.
        begun = {each.name for each in folder.rollout_files()} if missing else set()
        unscored += [trial for trial in missing if folder.trial(*trial).rollout.name in begun]
        for trials, noun in ((unscored, "unscored rollout"), (damaged, "damaged record")):
            if trials:
                self._explained.update(trials)
                self.problems.append(
                    f"{folder.path} has {counted(len(trials), noun)}: {listing(trials)}. "
                    f"Run `evoshard retry {folder.path}`."
                )

    def settle(self, expected: Sequence[str] | None) -> Manifest:
        """Return the manifest of the whole, or refuse with every problem."""
        manifests = list(self.manifests.values())
        if expected is None:
            expected = list(dict.fromkeys(each for one in manifests for each in one.plan.ids))
        self._digests.warn_if_local_differ()
        problems = [
            *self.problems,
            *(f"{each} Merge only parts of one run." for each in differences(self.manifests)),
            *(f"{c} Run the shards again with the same image." for c in self._digests.conflicts()),
            *self._trial_problems(expected, {each.repeats for each in manifests}),
        ]
        if problems:
            raise Refused(*dict.fromkeys(problems))

        agents = [each.agent for each in manifests if each.agent]
        agent = max(agents, key=lambda a: (bool(a.behaviour), a.facts is not None), default=None)
        answers = {key: answer for each in agents for key, answer in each.answers.items()}
        is_whole_plan = set(expected) == set(manifests[0].plan.ids)
        return Manifest(
            kind="merge",
            source=next((m.source for m in manifests if m.source.split), manifests[0].source),
            agent=agent.model_copy(update={"answers": answers}) if agent else None,
            conditions=next((each.conditions for each in manifests if each.conditions), None),
            repeats=manifests[0].repeats,
            harness=next((each.harness for each in manifests if each.harness), None),
            unchecked=_unchecked(manifests),
            sample_of=manifests[0].sample_of if is_whole_plan else None,
            plan=Plan.whole(expected),
        )

    def _trial_problems(self, expected: Sequence[str], repeats: set[int]) -> Iterator[str]:
        duplicates = defaultdict(list)
        for trial, names in self._holders.items():
            if len(names) > 1:
                duplicates[" and ".join(names)].append(trial)
        for names_told, trials in duplicates.items():
            yield (
                f"{counted(len(trials), 'duplicate trial')} in {names_told}: {listing(trials)}. "
                "Give each trial once."
            )
        due = (Trial(each, repeat) for each in expected for repeat in range(min(repeats)))
        if missing := [t for t in due if t not in self._holders and t not in self._explained]:
            yield (
                f"{counted(len(missing), 'missing trial')}: {listing(missing)}. Add the folders "
                "that hold them, finish them with `evoshard retry`, or narrow the set with --ids."
            )
        wanted, allowed = set(expected), range(max(repeats))
        if extra := [
            t for t in self._holders if t.instance_id not in wanted or t.repeat not in allowed
        ]:
            holders = dict.fromkeys(self._holders[trial][0] for trial in extra)
            yield (
                f"{counted(len(extra), 'unexpected trial')} in {listing(holders)}: "
                f"{listing(extra)}. Check --tasks and --ids, or leave those folders out."
            )


def _unchecked(manifests: Sequence[Manifest]) -> tuple[str, ...]:
    unchecked = [each for manifest in manifests for each in manifest.unchecked]
    if len(manifests) > 1:
        unchecked += unknowns(manifests)
    return tuple(dict.fromkeys(unchecked))


def _with_logs_from(batch: "pa.RecordBatch", origin: Path, out: Path) -> "pa.RecordBatch":
    """Logs stay where they are, so their paths have to lead there from the merged folder."""
    import pyarrow as pa

    origin, out = origin.resolve(), located(out).resolve()
    is_near = origin.parts[:2] == out.parts[:2] or not (is_url(origin) or is_url(out))
    way = os.path.relpath(origin, out) if is_near else str(origin)
    for index, name in enumerate(batch.schema.names):
        if name.endswith("_path") and batch[name].null_count < len(batch):
            paths = [path and _joined(way, path) for path in values(batch, name)]
            batch = batch.set_column(index, name, pa.array(paths, pa.string()))
    return batch


def _joined(way: str, path: str) -> str:
    return str(located(os.path.normpath(anchored(located(way), path))))
