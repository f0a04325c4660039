"""The layout of a run's folder. Nothing else knows where its files are."""

import contextlib
import functools
import hashlib
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from evoshard.errors import Refused, listing, suggestion
from evoshard.files import atomic
from evoshard.files.settings import write_yaml
from evoshard.files.stored import Damaged
from evoshard.runs.manifest import Manifest
from evoshard.runs.plan import Shard, shard_name, write_ids
from evoshard.runs.records import Record, Trial, parquet_writer, read_batches, to_batches
from evoshard.runs.summary import Summary, Tally

if TYPE_CHECKING:
    import pyarrow as pa

# `status` holds a shard's lock for an instant, to see whether anyone else does.
_LOCK_WAIT_SECONDS = 1.0
_LOG, _TRAJECTORY = "test_output.txt", "trajectory.json"


class TrialFolder:
    """A folder with the files of one agent's trials."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def rollout_path(self, trial: Trial) -> Path:
        return self._trial_path(trial, "rollout.json")

    def trajectory_path(self, trial: Trial) -> Path:
        return self._trial_path(trial, _TRAJECTORY)

    def spent_path(self, trial: Trial) -> Path:
        return self._trial_path(trial, "spent.json")

    def spent_paths(self) -> Iterator[Path]:
        return self.path.glob("trials/*/*/spent.json")

    def journal_path(self, trial: Trial) -> Path:
        return self._trial_path(trial, "turns")

    def lock_path(self, trial: Trial) -> Path:
        return self._trial_path(trial, "lock")

    def log_path(self, trial: Trial) -> Path:
        return self._trial_path(trial, _LOG)

    def record_path(self, trial: Trial) -> Path:
        return self._trial_path(trial, "record.json")

    def relative(self, path: Path) -> str:
        return str(path.relative_to(self.path))

    def _trial_path(self, trial: Trial, name: str) -> Path:
        return self.path / f"trials/{_folder_name(trial.instance_id)}/{trial.repeat}/{name}"


class RunFolder(TrialFolder):
    """Every path in it is relative, so the folder can be moved. See docs/records.md."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.manifest_path = path / "run.json"
        self.records_path = path / "records.parquet"
        self.summary_path = path / "summary.json"
        self._shards = path / "shards"

    @classmethod
    def holding(cls, file: Path) -> "RunFolder | None":
        """The folder in which this would be a trial's log or trajectory."""
        is_evidence = any(file.match(f"trials/*/*/{name}") for name in (_LOG, _TRAJECTORY))
        return cls(file.parents[3]) if is_evidence else None

    @functools.cached_property
    def manifest(self) -> Manifest:
        try:
            return Manifest.load(self.manifest_path)
        except (FileNotFoundError, NotADirectoryError):
            raise Refused(_why_no_run(self.path)) from None
        except OSError as error:
            raise Refused(f"{self.manifest_path} cannot be read: {error.strerror}.") from None
        except Damaged as damage:
            raise Damaged(f"{damage} Copy it again from where it was made.") from None

    def save_manifest(self, manifest: Manifest) -> None:
        manifest.save(self.manifest_path, indent=2)
        self.manifest = manifest

    def keep_input(self, file: Path, role: str) -> str:
        """Copy a file in, so that `retry` needs nothing outside. Returns its path from here."""
        kept = Path("inputs", role + file.suffix.lower())
        with file.open("rb") as original, atomic.replacing(self.path / kept) as copy:
            shutil.copyfileobj(original, copy)
        return f"./{kept}"

    def keep_predictions(self, lines: Iterable[bytes]) -> str:
        """As `keep_input`, for predictions that may come from many files."""
        with atomic.replacing(self.path / "inputs/predictions.jsonl") as copy:
            copy.writelines(lines)
        return "./inputs/predictions.jsonl"

    def keep_agent(self, definition: dict[str, Any]) -> str:
        """As `keep_input`, for an agent's settings."""
        write_yaml(self.path / "inputs/agent.yaml", definition)
        return "./inputs/agent.yaml"

    def records(self, shards: Iterable[Shard]) -> Iterator[Record]:
        """These shards' records so far. A damaged or outdated one counts as not there."""
        for shard in shards:
            for trial in self.manifest.trials(shard):
                record = Record.load_if_whole(self.record_path(trial))
                if record and not self.manifest.outdates(record):
                    yield record

    def batches(self) -> "Iterator[pa.RecordBatch]":
        """The records so far, of a folder of any kind."""
        if self.is_finished():
            return self.result_batches()
        return to_batches(self.records(self.started_shards()))

    def all_records(self) -> Iterator[Record]:
        """As `batches`, one record at a time."""
        for batch in self.batches():
            for row in batch.to_pylist():
                yield Record(**{name: value for name, value in row.items() if value is not None})

    def result_batches(self) -> "Iterator[pa.RecordBatch]":
        """Those of `records.parquet`. Raises Damaged, with the remedy."""
        remedy = "Copy it again from where it was made"
        if self.manifest.kind == "run":
            remedy += f", or write it anew with `evoshard retry {self.path}`"
        if not self.records_path.exists():
            raise Damaged(f"{self.records_path} is missing. {remedy}.")
        try:
            yield from read_batches(self.records_path)
        except Damaged as damage:
            raise Damaged(f"{damage} {remedy}.") from None

    def is_finished(self) -> bool:
        return self.manifest.kind != "run" or self.records_path.exists()

    def started_shards(self) -> list[Shard]:
        """The shards of the plan that were given to this folder."""
        return [
            shard
            for shard in self.manifest.plan.shards
            if (self._shards / f"{shard_name(shard.index)}.txt").exists()
        ]

    def start_shards(self, shards: Iterable[Shard]) -> None:
        for shard in shards:
            write_ids(self._shards, shard)

    def withdraw_result(self) -> None:
        """More work is to come, so the folder no longer counts as finished."""
        self.summary_path.unlink(missing_ok=True)
        self.records_path.unlink(missing_ok=True)

    def save_result(self, records: Iterable[Record]) -> Summary:
        """Write `records.parquet` and, counted from the same rows, `summary.json`."""
        tally = Tally()
        with atomic.replacing(self.records_path) as file, parquet_writer(file) as writer:
            for batch in to_batches(records):
                tally.add(batch)
                writer.write_batch(batch)
        summary = tally.summary(self.manifest)
        self.save_summary(summary)
        return summary

    def summary(self) -> Summary | None:
        return Summary.load_if_whole(self.summary_path)

    def save_summary(self, summary: Summary) -> None:
        summary.save(self.summary_path, indent=2)

    def result_lock(self) -> FileLock:
        """Held while the result is written or withdrawn, since processes may share a folder."""
        return FileLock(self._shards / "result.lock")

    @contextlib.contextmanager
    def working_on(self, shard: Shard) -> Iterator[None]:
        """Keep other processes off a shard. The kernel lets go if this one dies."""
        try:
            held = self._shard_lock(shard).acquire(timeout=_LOCK_WAIT_SECONDS)
        except Timeout:
            raise Refused(
                f"Another process is working on shard {shard.index} of {self.path}. "
                "Wait for it, or stop it."
            ) from None
        with held:
            yield

    def is_busy(self, shard: Shard) -> bool:
        try:
            with self._shard_lock(shard).acquire(blocking=False):
                return False
        except Timeout:
            return True
        except OSError:  # A folder that cannot be written is not being worked on from here.
            return False

    def _shard_lock(self, shard: Shard) -> FileLock:
        return FileLock(self._shards / f"{shard_name(shard.index)}.lock", thread_local=False)


def _why_no_run(path: Path) -> str:
    remedy = "Give a folder that `run`, `merge` or `import` made."
    if path.is_file():
        return (
            f"{path} is a file, and a run is a folder. Give its folder; "
            "`evoshard import` makes one from another tool's report."
        )
    if (path / "study.json").exists():
        return f"{path} is a study. `evoshard report` shows it, and `evoshard evolve` resumes it."
    if not path.exists():
        beside = (each.parent.name for each in path.parent.glob("*/run.json"))
        return f"{path} does not exist{suggestion(path.name, beside)}. {remedy}"
    inside = sorted(each.parent for each in path.glob("*/run.json"))
    hint = f" (did you mean {listing(inside, 3)}?)" if inside else ""
    return f"{path} has no run.json{hint}. {remedy}"


def _folder_name(instance_id: str) -> str:
    """The id itself where every file system keeps it apart from all others."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", instance_id):
        return instance_id
    suffix = hashlib.sha256(instance_id.encode()).hexdigest()[:10]
    return re.sub(r"[^A-Za-z0-9_-]", "_", instance_id) + "~" + suffix
