"""Where an agent takes its turns, and the notes that pass through there."""

import base64
import io
import itertools
import shlex
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

from evoshard.errors import EvoshardError, Fault
from evoshard.files.limits import MAX_PATCH_BYTES
from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Sandbox

MAX_NOTE_BYTES = 1 << 20
WRECKED = 97


class Ruined(EvoshardError):
    """The agent left its workspace in a state from which no patch can be taken."""


class TooLarge(Ruined):
    """Its changes are past the limit."""


class Place(ABC):
    """Its own commands outlast a fault of the engine, since a paid turn may hang on them."""

    sandbox: Sandbox
    path: str
    current: str
    """Names its state as of the last snapshot."""
    patch = b""
    """From the start to `current`."""

    @abstractmethod
    def end_turn(self) -> None: ...

    @abstractmethod
    def snapshot(self) -> None:
        """Keep what the turn changed."""

    @abstractmethod
    def revert(self) -> None:
        """Undo what the turn changed, if that can be done."""

    def existing(self, paths: Collection[str]) -> set[str]:
        """Those at which there is anything."""
        if not paths:
            return set()
        there = '[ -e "./$path" ] || [ -L "./$path" ]'
        command = f'for path in {shlex.join(paths)}; do if {there}; then echo "$path"; fi; done'
        return set(self._script("look for notes", command).decode().splitlines())

    def put(self, files: Mapping[str, bytes]) -> None:
        if not files:
            return
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path, content in files.items():
                entry = tarfile.TarInfo(path)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        # A note is in the prompt as well, so the turn can go ahead if a file is in its way.
        self._script("leave notes", "tar -xmf - --no-same-owner || true", packed.getvalue())

    def get(self, paths: Collection[str]) -> dict[str, bytes]:
        """The start of each of these files that exists."""
        if not paths:
            return {}
        read = f'head -c {MAX_NOTE_BYTES} "./$path" | base64 | tr -d "\\n"'
        command = (
            f"for path in {shlex.join(paths)}; do\n"
            f'    if [ -f "./$path" ]; then printf :; {read}; fi; echo\n'
            "done"
        )
        lines = self._script("collect notes", command).split(b"\n")
        return {
            p: base64.b64decode(line[1:]) for p, line in zip(paths, lines, strict=False) if line
        }

    def remove(self, paths: Collection[str]) -> None:
        if paths:
            self._script("remove notes", f"rm -f -- {shlex.join(paths)} || true")

    def _preamble(self) -> str:
        return ""

    def _script(self, purpose: str, command: str, stdin: bytes = b"", *, undo: str = "") -> bytes:
        """`undo` goes first if the command has to be repeated."""
        firsts = itertools.chain([""], itertools.repeat(undo))

        def run() -> Completed:
            script = quiet(f"{next(firsts)}\n{command}")
            return self.sandbox.run(
                f"set -eo pipefail\n{self._preamble()}{script}",
                timeout=CHORE_SECONDS,
                stdin=stdin,
                keep_bytes=MAX_PATCH_BYTES // 2,
            )

        done = self.sandbox.insist(run)
        if done.exit_code in (WRECKED, 125, 126, 127):
            raise Ruined("The agent broke its sandbox, so its last turn's edits are lost.")
        if done.truncated or len(done.output) > MAX_PATCH_BYTES:
            raise TooLarge(
                f"The agent's changes are past the limit of {MAX_PATCH_BYTES >> 20} MiB."
            )
        if done.exit_code != 0:
            raise Fault(f"Could not {purpose}: {done.cause}")
        return done.output


def quiet(command: str) -> str:
    """Output is data here, so standard error is shown only after a failure."""
    errors = '"$EVOSHARD_SCRATCH/errors"'
    return f"exec 2>{errors}\ntrap '[ $? = 0 ] || cat {errors}' EXIT\n{command}"
