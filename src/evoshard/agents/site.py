"""The one container of a task that is judged by its state. It needs no git and no repository."""

import secrets
import shlex
from collections.abc import Collection
from pathlib import PurePosixPath

from evoshard.agents.place import Place
from evoshard.sandboxes.base import CHORE_SECONDS
from evoshard.sandboxes.machine import Machine

BUILDER = "Carry out the task below on this machine. Check your work, and report what you did."
SITE = (
    "The state in which this machine is left is the result, with whatever still runs on it. "
    "There may be no git repository: look at the files themselves."
)


class Site(Place):
    """Nothing is undone in it, and no process is ended."""

    def __init__(self, machine: Machine, notes: Collection[str]) -> None:
        self.sandbox, self.current = machine, "start"
        self.path = machine.run("pwd", timeout=CHORE_SECONDS).text.strip()
        folders = {str(folder) for note in notes for folder in PurePosixPath(note).parents}
        self._note_folders = sorted(folders - self.existing(sorted(folders)), reverse=True)

    def end_turn(self) -> None:
        pass

    def snapshot(self) -> None:
        # No later attempt can reach this state, so it must not take over the turns from here on.
        self.current = secrets.token_hex(8)

    def revert(self) -> None:
        pass

    def remove(self, paths: Collection[str]) -> None:
        """With the folders that were made for them, which the tests might see."""
        if paths:
            command = f"rm -f -- {shlex.join(paths)} || true\n"
            self._script(
                "remove notes", f"{command}rmdir -- {shlex.join(self._note_folders)} || true"
            )
