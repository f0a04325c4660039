"""`evoshard export`: writes a run as the files that SWE-bench's tools and a spreadsheet read."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from evoshard.errors import Refused, counted, listing
from evoshard.exchange import atif, official, patches
from evoshard.exchange.spreadsheet import write_csv
from evoshard.exchange.writing import Writer
from evoshard.files import rows
from evoshard.files.text import anchored
from evoshard.progress import listener
from evoshard.runs.folder import RunFolder
from evoshard.runs.own_files import Foreign, own_file
from evoshard.store.files import File
from evoshard.suites.base import Suite
from evoshard.suites.load import is_table, load_suite
from evoshard.trial.inputs import Inputs
from evoshard.trial.records import Record, Trial
from evoshard.workflows.trace import Message, Trajectory

_NO_PATCH = "There is no prediction for {}, since the patch is not known: {}."
_NO_LOG = "The test output of {} is not at hand, and the leaderboard needs it: {}."
_NOT_TEXT = (
    "In {}, the patch edits text that is not UTF-8. evoshard reads such a prediction back exactly, "
    "but `swebench submit package` stops at it, and the harness will call it an error: {}."
)
_FLAGGED = "{} resolved with a flag, which the official files do not show: {}."
_FAULTS = "{} ended in an error, and will count as not resolved: {}."


class Exported(BaseModel):
    """What an export wrote. Each list has a path for each repeat that has such a file."""

    trials: int
    predictions: list[Path]
    reports: list[Path]
    logs: list[Path]
    table: Path | None
    atif: list[Path] = []


def export_folder(
    path: Path, out: Path, suite: Suite | None, *, name: str | None, leaderboard: bool
) -> Exported:
    """Each repeat is a run of its own to the official tools, so several get a folder each."""
    folder = RunFolder(path)
    manifest = folder.manifest
    if not folder.is_finished():
        raise Refused(f"{path} is not finished. Wait for it, or run `evoshard retry {path}`.")
    if out.suffix.lower() in (".json", ".jsonl", ".csv"):
        raise Refused(
            f"--out {out} is a file's name, but an export is a folder, with predictions.jsonl and "
            f"records.csv in it. Give a name like {out.with_suffix('')}."
        )
    if suite and suite.source.digest != manifest.source.digest:
        raise Refused(
            f"{path} was not made with the tasks in {suite.name}, but with "
            f"{manifest.source.name}. Give those as --tasks, or leave it out."
        )
    suite = suite or _tasks_at_hand(folder)
    model = _model_name(name or (manifest.agent.name if manifest.agent else ""))
    warnings: defaultdict[str, list[Trial]] = defaultdict(list)
    writers: dict[int, Writer] = {}
    trials = patched = graded = 0

    with File(out).creating() as draft:
        for record in folder.all_records():
            if record.repeat not in writers:
                is_alone = manifest.repeats == 1 and not record.repeat
                root = draft if is_alone else draft / f"repeat-{record.repeat}"
                writers[record.repeat] = Writer(root, model, suite, leaderboard=leaderboard)
            trial = Trial(record.instance_id, record.repeat)
            log = _read(folder, record.log_path)
            trajectory = _read(folder, record.trajectory_path)
            writers[record.repeat].add(record, log, trajectory)
            if not leaderboard and (messages := _messages(trajectory)):
                steps = atif.trajectory_of(record, messages, manifest.agent)
                writers[record.repeat].add_atif(record, steps)
            trials += 1
            patched += bool(record.patch)
            graded += _could_list_tests(record, log)
            for warning in _warnings(record, log):
                warnings[warning].append(trial)
        if leaderboard and not patched:
            remedy = "Import the report together with its logs."
            if manifest.conditions:
                remedy = "Leave out --leaderboard to export its verdicts."
            raise Refused(f"{path} holds no patches, which a submission needs. {remedy}")
        for writer in writers.values():
            writer.finish(manifest.model_copy(update={"settings": {}}))
        if not leaderboard:
            write_csv(draft / "records.csv", folder.all_records())

        def written(kind: str) -> list[Path]:
            paths = (getattr(writers[repeat], kind) for repeat in sorted(writers))
            return [out / each.relative_to(draft) for each in paths if each.exists()]

        exported = Exported(
            trials=trials,
            predictions=written("predictions"),
            reports=written("report"),
            logs=written("logs"),
            atif=written("atif"),
            table=None if leaderboard else out / "records.csv",
        )
    for warning, some in warnings.items():
        listener().notice(warning.format(counted(len(some), "trial"), listing(some, 5)))
    if graded and not suite:
        listener().notice("With --tasks, each report.json would list the tests of its task too.")
    return exported


def _warnings(record: Record, log: bytes | None) -> Iterator[str]:
    was_silent = record.attempts is not None and not record.log_path
    if record.status != "empty_patch" and not (record.patch or b"").strip():
        yield _NO_PATCH
    elif record.status in ("resolved", "unresolved") and log is None and not was_silent:
        yield _NO_LOG
    if record.patch and not patches.is_utf8(patches.portable(record.patch)):
        yield _NOT_TEXT
    if record.resolved and record.flags:
        yield _FLAGGED
    if record.status == "error":
        yield _FAULTS


def _could_list_tests(record: Record, log: bytes | None) -> bool:
    """Only SWE-bench's reports do. Our logs of its tasks have markers; imported ones may not."""
    is_swebench = record.attempts is None or official.START in (log or b"")
    return is_swebench and bool(record.patch) and record.broken_tests is not None


def _read(folder: RunFolder, stored: str | None) -> bytes | None:
    try:
        file = own_file(folder.path, stored) if stored else None
        return file.read() if file else None
    except (Foreign, OSError):
        return None


def _messages(trajectory: bytes | None) -> tuple[Message, ...]:
    try:
        return Trajectory.model_validate_json(trajectory or b"").messages
    except ValueError:
        return ()


def _tasks_at_hand(folder: RunFolder) -> Suite | None:
    """The run's own copy of its task table, or the table that it names if that is unchanged."""
    manifest = folder.manifest
    if copy := manifest.settings.get("tasks"):
        copy = str(anchored(folder.inputs.on_disk().parent, copy))
        if Path(copy).suffix.lower() in rows.SUFFIXES:
            copy = Inputs(folder.path).tasks(copy, manifest.source)
    for tasks in (copy, manifest.source.name):
        try:
            suite = load_suite(tasks) if tasks and is_table(tasks) else None
        except Refused:
            continue
        if suite and suite.source.digest == manifest.source.digest:
            return suite
    return None


def _model_name(agent: str) -> str:
    """The harness makes a folder and a file name of it, and an agent's name may be a command."""
    return re.sub(r"[^A-Za-z0-9_.+@:/=-]+", "-", agent)[:100].strip(".-") or "agent"
