"""Go back to one trial of a stored run: its task, its agent's output, and its sandbox."""

import time
from collections.abc import Iterator

from evoshard.errors import Refused
from evoshard.files.stored import digest
from evoshard.progress import listener
from evoshard.runs.folder import RunFolder
from evoshard.scoring import patches
from evoshard.suites.base import Instance, Suite
from evoshard.suites.load import is_path, load_suite
from evoshard.trial.config import TrialSettings
from evoshard.trial.inputs import Inputs
from evoshard.trial.records import Record, StoredRollout, Trial
from evoshard.trial.runtime import Runtime

_POLL_SECONDS = 0.25


def task_of(folder: RunFolder, instance_id: str, tasks: str | None) -> tuple[Suite, Instance]:
    """Load the run's tasks again, from `tasks` if they have moved."""
    source = folder.manifest.source
    stored = folder.manifest.settings.get("tasks", source.name)
    here = folder.path if tasks else folder.inputs.on_disk().parent
    if not tasks and is_path(stored, here) and (here / stored).exists():
        stored = str(here / stored)
    try:
        given = tasks or Inputs(folder.path).tasks(stored, source)
        suite = load_suite(given, source.split, resuming=source)
    except Refused as refusal:
        if tasks:
            raise
        raise Refused(*refusal.problems, "Give the tasks' present place as --tasks.") from None
    if suite.source.digest != source.digest:
        listener().notice(f"The tasks have changed since {folder.path} was run.")
    return suite, suite.select([instance_id], folder.path)[0]


def check_repeat(trial: Trial, repeats: int) -> None:
    if not 0 <= trial.repeat < repeats:
        choices = f"from 0 to {repeats - 1}" if repeats > 1 else "0, or leave it out"
        raise Refused(f"{trial.instance_id} has no repeat {trial.repeat}. Give --repeat {choices}.")


def agent_output(folder: RunFolder, trial: Trial) -> Iterator[bytes]:
    """What the agent has printed, in whole lines, and what it goes on to print until it ends."""
    check_repeat(trial, folder.manifest.repeats)
    files, position = folder.trial(*trial), 0
    shard = folder.manifest.plan.shard_of(trial.instance_id)
    while True:
        record = files.record.find(Record)  # It is all that a pruned trial has.
        has_ended = files.rollout.exists() or (record and record.status != "error")
        is_over = has_ended or not folder.is_busy(shard)
        if files.agent_output.exists():
            with files.agent_output.open() as file:
                file.seek(position)
                lines, end, rest = file.read().rpartition(b"\n")
            position += len(lines + end)
            yield lines + end + (rest if is_over else b"")
        elif is_over:
            raise Refused(f"{folder.path} has no output of an agent on {trial}.")
        if is_over:
            return
        time.sleep(_POLL_SECONDS)


def open_shell(folder: RunFolder, record: Record, tasks: str | None) -> int:
    """Give the terminal to bash in a fresh sandbox that holds the trial's work."""
    suite, instance = task_of(folder, record.instance_id, tasks)
    conditions = folder.manifest.conditions
    settings = TrialSettings(**conditions.model_dump() if conditions else {})
    runtime = Runtime(settings, suite, [instance], folder.path)
    rollout = folder.trial(record.instance_id, record.repeat).rollout.find(StoredRollout)
    spec = runtime.spec(instance, digest(runtime.config.id)[:24])
    with runtime.working():
        if runtime.images:
            runtime.images.require(spec.image)
        with runtime.sandboxes.open(spec) as sandbox:
            suite.prepare(instance, sandbox)
            told = "It holds the trial's work, and is removed when you leave."
            if instance.in_place:
                told = "It is as the task starts: the trial's own container is gone."
            elif rollout and rollout.files:
                suite.put_files(instance, sandbox, rollout.files)
            elif not record.patch:
                told = "It is as the task starts: the trial left no patch."
            elif not patches.apply(sandbox, record.patch, instance.apply_command)[0]:
                sandbox.upload({"trial.patch": record.patch}, sandbox.scratch)
                told = "The trial's patch does not apply. It is $EVOSHARD_SCRATCH/trial.patch."
            listener().notice(f"This is a sandbox of {instance.id}. {told}")
            return sandbox.shell()
