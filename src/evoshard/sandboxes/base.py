"""The Sandbox protocol."""

import io
import secrets
import shlex
import tarfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, ClassVar

from evoshard import plugins
from evoshard.errors import DiskFull, Fault, Refused, Stopped
from evoshard.faults import Result, RetryPolicy
from evoshard.files import archives
from evoshard.files.text import MAX_PATCH_BYTES, size
from evoshard.progress import logger
from evoshard.sandboxes.output import PART_BYTES, BoundedOutput
from evoshard.sandboxes.specs import Kept, Services
from evoshard.sandboxes.specs import MachineSetup as MachineSetup
from evoshard.sandboxes.specs import Mount as Mount
from evoshard.sandboxes.specs import Recipe as Recipe
from evoshard.sandboxes.specs import SandboxSpec as SandboxSpec

if TYPE_CHECKING:
    from evoshard.sandboxes.provider import Provider

COMMAND_MARK = "EVOSHARD_COMMAND"
"""An environment variable that finds a command's processes, even those that left its session."""

CHORE_SECONDS = 600.0
"""The time limit of our own commands, such as unpacking a repository or applying a patch."""

MOUNTS = "/.evoshard-mounts"
"""Where a container has its mounts."""

ACTIVATE = 'workdir=$PWD; [ ! -f ~/.bashrc ] || . ~/.bashrc >/dev/null 2>&1; cd "$workdir"\n'
"""Bash that enters the task's own environment, as a login to its image would."""

_END_PROCESSES = """\
for pid in $(grep -lszFx "EVOSHARD_SCRATCH=$EVOSHARD_SCRATCH" /proc/[0-9]*/environ | cut -d/ -f3)
do [ "$pid" = $$ ] || kill -KILL "$pid"; done
"""


@dataclass(frozen=True)
class Completed:
    """The result of a command."""

    exit_code: int | None
    """None if the command ran out of time."""
    output: bytes
    """Standard output and error, as they came through one pipe."""
    truncated: bool
    seconds: float

    @property
    def timed_out(self) -> bool:
        return self.exit_code is None

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def cause(self) -> str:
        """Why it failed, for a message."""
        return "it timed out" if self.timed_out else self.text[-500:].strip()


Pipes = tuple[Callable[[bytes], object], Iterator[bytes]]
"""Writes to a command's standard input, and yields its standard output as that comes."""


class Sandbox(ABC):
    """A place to run bash. A subclass starts one in `__init__`, and has `exec` and `close`.

    All else has a default that is built on those two. See docs/how-to/extend.md.
    """

    runs_images: ClassVar[bool] = True
    """Whether it starts from `spec.image`, and keeps to the spec's limits."""
    has_machines: ClassVar[bool] = False
    """Whether its provider opens a Machine for a spec with a `setup`."""

    closed = False
    full_disk: str | None = None
    """Its disk, if that was seen to be full while it was open. Nothing it gave then is a result."""
    on_wait: Callable[[float], None] = staticmethod(lambda since: None)
    """Called after `retrying` has waited for the engine, with the time at which the wait began."""

    def __init__(self, spec: SandboxSpec) -> None:
        self.spec = spec
        self.scratch = f"/tmp/evoshard-{secrets.token_hex(8)}"
        """A folder outside the work folder, which commands know as `$EVOSHARD_SCRATCH`."""

    @abstractmethod
    def exec(
        self,
        command: str,
        *,
        timeout: float,
        stdin: bytes,
        env: Mapping[str, str],
        output: Callable[[bytes], None],
    ) -> int | None:
        """Run `bash -c command` in the work folder, and return its exit status.

        Pass standard output and error to `output`, in order. After `timeout` seconds, kill the
        command with its children and return None. Raise TransientFault if the sandbox broke.
        """

    @abstractmethod
    def close(self) -> None:
        """Kill all that runs in it and remove it. May be called from any thread, and twice."""

    def upload(self, files: Mapping[str, str | bytes] | bytes, folder: str = ".") -> None:
        """Write files, given by path or as a tar archive, into a folder that is made if need be.

        They are dated now, so that build tools see them as newer than what was built before.
        """
        target = shlex.quote(folder)
        command = f"mkdir -p {target}; tar -xmPf - --no-same-owner -C {target}"
        self.chore(f"copy files to {folder}", command, stdin=archives.of(files))

    def download(self, paths: Collection[str]) -> bytes:
        """A tar archive of the plain files at or under these paths. Empty if there are none."""
        command = (
            f"find {shlex.join(paths)} -type f -print0 2>&- | tar -cPf - --null -T - "
            f"--hard-dereference 2>&- | head -c {MAX_PATCH_BYTES + 1} || true"
        )
        packed = io.BytesIO()
        self.chore("collect files", command, into=packed)
        if packed.tell() > MAX_PATCH_BYTES:
            raise OverflowError(f"The files are past the limit of {size(MAX_PATCH_BYTES)}.")
        # An agent can replace the sandbox's own tar, so what was not asked for is dropped here.
        files = [
            entry
            for entry in archives.unpack(packed.getvalue())
            if entry.type == tarfile.REGTYPE and ".." not in entry.name.split("/")
            if any(map(PurePosixPath(entry.name).is_relative_to, paths))
        ]
        return archives.pack(sorted(files)) if files else b""

    def attach(self, command: str) -> AbstractContextManager[Pipes]:
        """Start `bash -c command` beside the others, and talk to it. The gateway needs this."""
        raise NotImplementedError

    def mount_path(self, mount: Mount) -> str:
        """Where a mount lies. By default it is copied in, unless the sandbox can see it already."""
        name = f"mount-{mount.digest[:24]}"
        for path in (str(mount.folder), copy := f"{self.scratch}/{name}"):
            if self.run(f"[ -d {shlex.quote(path)} ]", timeout=CHORE_SECONDS).exit_code == 0:
                return path
        mount.pack(packed := io.BytesIO(), name)
        self.upload(packed.getvalue(), self.scratch)
        return copy

    @classmethod  # noqa: B027
    def check(cls) -> None:
        """Before any work: raise Refused if such sandboxes cannot be had, as without a login."""

    @classmethod
    def environment(cls, image: str) -> str:
        """Identifies what a sandbox of this image holds. Cached verdicts are keyed by it."""
        return f"{plugins.version_of(cls)} {image}"

    @classmethod  # noqa: B027
    def remove_leaked(cls, owner: str) -> None:
        """Remove the sandboxes with this `spec.owner`, which a killed process left behind."""

    @classmethod
    def provider(cls, policy: RetryPolicy | None = None) -> "Provider":
        from evoshard.sandboxes.provider import Provider

        return Provider(cls, policy or RetryPolicy())

    def run(
        self,
        command: str,
        *,
        timeout: float,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        activate: bool = False,
        keep_bytes: int = PART_BYTES,
        into: IO[bytes] | None = None,
    ) -> Completed:
        """Call `exec`, and gather its result. Raises Stopped if the sandbox was closed meanwhile.

        `activate` first enters the task's own environment, as a login to its image would.
        Output is whole up to twice `keep_bytes`, and all of it goes `into` a file if one is given.
        """
        if self.full_disk:
            raise DiskFull(self.full_disk)
        output, started = BoundedOutput(keep_bytes, into), time.monotonic()
        command = self.activated(command) if activate else command
        env = {**(env or {}), "EVOSHARD_SCRATCH": self.scratch}
        try:
            status = self.exec(command, timeout=timeout, stdin=stdin, env=env, output=output.write)
        except DiskFull as full:
            self.full_disk = str(full)
            raise
        except Exception:
            if not self.closed:
                raise
        if self.closed:
            raise Stopped
        return Completed(status, output.value(), output.truncated, time.monotonic() - started)

    def chore(
        self, purpose: str, command: str, *, stdin: bytes = b"", into: IO[bytes] | None = None
    ) -> bytes:
        """Run a set-up command and return its output. A failure is a Fault, and never a score."""
        logger.debug("Sandbox: %s", purpose)
        script = f"set -eo pipefail\n{command}"
        done = self.run(script, timeout=CHORE_SECONDS, stdin=stdin, into=into)
        if done.exit_code != 0:
            raise Fault(f"Could not {purpose}: {done.cause}")
        return done.output

    def activated(self, command: str) -> str:
        return ACTIVATE + command

    def retrying(self, step: Callable[[], Result]) -> Result:
        """Take a step that can be repeated, and again if the engine failed but the sandbox lives.

        This is for steps after the agent's work, which a fresh sandbox would have to pay for again.
        """
        return step()

    def end_processes(self) -> None:
        """Kill whatever earlier commands left running."""
        self.run(_END_PROCESSES, timeout=CHORE_SECONDS)

    def ran_out_of_memory(self) -> bool:
        """Whether the system is known to have killed a process in it for its memory."""
        return False

    def check_room(self) -> None:  # noqa: B027
        """Raise DiskFull if its disk is full."""

    def shell(self) -> int:
        """Give this process's terminal to bash in the work folder, and return its exit status."""
        raise Refused(f"{type(self).__name__} offers no shell. Give its class a `shell` method.")

    def shut_down(self) -> None:
        """Close it, so that a command in hand raises Stopped and gives no result."""
        self.closed = True
        self.close()


class Machine(Sandbox):
    """A sandbox that runs as its image says, with that entry point, user and work folder.

    What a command starts in the background lives on. Chores are run as root.
    """

    online: bool

    @abstractmethod
    def acting_as(self, user: str, *, workdir: str | None = None) -> AbstractContextManager[None]:
        """Meanwhile commands run as this user, or if that is empty as the image's."""

    def as_root(self) -> AbstractContextManager[None]:
        """For our own commands, which must not depend on the user or on the work folder."""
        return self.acting_as("0", workdir="/")

    @abstractmethod
    def become(self, user: str) -> None:
        """As `acting_as`, but from now on."""

    @abstractmethod
    def connect(self, online: bool, hosts: Collection[str] = ()) -> None:
        """Give or take the network, unless its spec has none.

        Without it, commands reach `hosts` through the proxy of its setup.
        """

    @abstractmethod
    def spare_processes(self) -> None:
        """Have `end_processes` spare what runs now, and whatever that starts later."""

    @abstractmethod
    def sparing(self) -> AbstractContextManager[None]:
        """Have `end_processes` also spare what is started meanwhile."""

    @abstractmethod
    def copy_out(
        self, path: str, write: Callable[[bytes], object], service: str = Services.MAIN
    ) -> bool:
        """Write a tar archive of a file or folder. Returns False if there is none."""

    @abstractmethod
    def copy_in(self, packed: bytes | IO[bytes], folder: str) -> None:
        """Unpack a tar archive in a folder that exists, with its owners and its dates."""

    def run_in(self, service: str, command: str, *, timeout: float, user: str) -> int | None:
        """Run a command in one of its services. Returns its status, or None after a timeout."""
        with self.acting_as(user):
            return self.run(command, timeout=timeout).exit_code

    @abstractmethod
    def freeze(self) -> None:
        """Pause all that runs in it, but not in its other services. It takes no more commands."""

    @abstractmethod
    def keep(self, key: str) -> Kept:
        """Have it outlive `close`, and this process, until `release` or `Provider.discard`."""

    @abstractmethod
    def copy(self, kept: Kept) -> Kept | None:
        """Keep a copy of its files in its place. None if these are not all of its state."""

    @abstractmethod
    def release(self) -> None:
        """Undo `keep`. A copy stays."""

    @abstractmethod
    def is_still(self) -> bool:
        """Whether nothing runs in it. If so, `retrying` may restart it from now on."""
