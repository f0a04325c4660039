"""Folders with given outcomes, written by the library's own code."""

from pathlib import Path

from evoshard.runs.folder import RunFolder
from evoshard.runs.manifest import Manifest
from evoshard.runs.plan import Plan
from evoshard.suites.base import Source
from evoshard.trial.config import Conditions
from evoshard.trial.records import Record

SOURCE = Source(name="tasks", digest="d" * 64, size=500)
_LETTERS = {
    "+": {"status": "resolved"},
    "-": {"status": "unresolved"},
    "e": {"status": "error"},
    "f": {"status": "resolved", "flags": ("test_config",)},
}


def stored(path, outcomes, columns=lambda instance_id: {}, **manifest):
    """A finished run. An instance has a letter for each repeat: pass, fail, error or flagged.

    `outcomes` is by id, or a sequence whose instances are named t00, t01 and so on.
    """
    if not isinstance(outcomes, dict):
        outcomes = {f"t{number:02}": each for number, each in enumerate(outcomes)}
    usual = {
        "kind": "run",
        "source": SOURCE,
        "conditions": Conditions(),
        "repeats": max(map(len, outcomes.values())),
        "harness": "grader 1",
        "plan": Plan.whole(sorted(outcomes)),
    }
    folder = RunFolder(Path(path))
    folder.save_manifest(Manifest(**usual | manifest))
    return folder.save_result(
        Record(
            instance_id=instance_id,
            repeat=repeat,
            resolved=letter in "+f",
            **_LETTERS[letter] | columns(instance_id),
        )
        for instance_id, letters in outcomes.items()
        for repeat, letter in enumerate(letters)
    )
