"""What every kind of sandbox offers."""

import contextlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO, Literal, TypeVar

from evoshard.errors import Fault, Stopped
from evoshard.sandboxes.building import Recipe
from evoshard.sandboxes.disk import DiskFull
from evoshard.sandboxes.output import PART_BYTES, BoundedOutput

Kind = Literal["docker", "local"]

COMMAND_MARK = "EVOSHARD_COMMAND"
"""An environment variable that finds a command's processes, even those that left its session."""

CHORE_SECONDS = 600.0
"""The time limit of our own commands, such as unpacking a repository or applying a patch."""

_STOP_SECONDS = 30.0

Result = TypeVar("Result")


@dataclass(frozen=True)
class MachineSetup:
    """How a Machine differs from what its image says."""

    user: str = ""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    online: bool = True
    """As it starts."""


@dataclass(frozen=True)
class Spec:
    """The sandbox that is wanted. A local sandbox has a use for the owner alone."""

    image: str
    workdir: str
    owner: str = ""
    """Who cleans up if this process is killed; see `Provider.remove_leaked`."""
    network: bool = True
    cpus: float | None = None
    memory_bytes: int | None = None
    capabilities: tuple[str, ...] = ()
    shm_bytes: int | None = None
    setup: MachineSetup | None = None
    """Given for a Machine, whose `workdir` may be empty for the image's own."""


@dataclass(frozen=True)
class Completed:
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


class Sandbox(ABC):
    """Runs bash in a task's work folder. `$EVOSHARD_SCRATCH` is a folder outside of it."""

    closed = False
    owner: str
    """See `Provider.remove_leaked`."""
    full_disk: str | None = None
    """Its disk, if that was seen to be full while it was open. Nothing it gave then is a result."""
    on_wait: Callable[[float], None] = staticmethod(lambda since: None)
    """Told when a wait of `insist` began, once it is over."""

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
        """Run a command, and kill all its processes if it takes more than `timeout` seconds.

        `activate` first enters the task's own environment, as a login to its image would.
        Output is whole up to twice `keep_bytes`, and all of it goes `into` a file if one is given.
        Raises Fault if the sandbox broke, and Stopped if it was closed.
        """
        if self.full_disk:
            raise DiskFull(self.full_disk)
        output = BoundedOutput(keep_bytes, into)
        try:
            exit_code, seconds = self._execute(command, timeout, stdin, env or {}, activate, output)
        except DiskFull as full:
            self.full_disk = str(full)
            raise
        except (Fault, OSError):
            if not self.closed:
                raise
        if self.closed:
            raise Stopped
        return Completed(exit_code, output.value(), output.truncated, seconds)

    def chore(
        self, purpose: str, command: str, *, stdin: bytes = b"", into: IO[bytes] | None = None
    ) -> bytes:
        """Run a command of our own and return its output. Any failure is a Fault."""
        script = f"set -eo pipefail\n{command}"
        done = self.run(script, timeout=CHORE_SECONDS, stdin=stdin, into=into)
        if done.exit_code != 0:
            raise Fault(f"Could not {purpose}: {done.cause}")
        return done.output

    def insist(self, step: Callable[[], Result]) -> Result:
        """Take a step that can be repeated, and again if the engine failed but the sandbox lives.

        This is for what comes after paid work, which a fresh sandbox would have to buy again.
        """
        return step()

    @abstractmethod
    def end_processes(self) -> None:
        """Kill whatever earlier commands left running."""

    @abstractmethod
    def check_room(self) -> None:
        """Raise DiskFull if its disk is full."""

    def close(self) -> None:
        """Kill everything in the sandbox at once and remove it. Safe from any thread, and twice."""
        self.closed = True
        self._destroy()

    @abstractmethod
    def _execute(
        self,
        command: str,
        timeout: float,
        stdin: bytes,
        env: Mapping[str, str],
        activate: bool,
        output: BoundedOutput,
    ) -> tuple[int | None, float]:
        """Return the exit code (None after a timeout) and the seconds taken."""

    @abstractmethod
    def _destroy(self) -> None: ...


Opened = TypeVar("Opened", bound=Sandbox)


class Provider(ABC):
    """Opens sandboxes of one kind, and can stop all that are open."""

    kind: Kind

    def __init__(self) -> None:
        self._live: set[Sandbox] = set()
        self._opening = 0
        self._changed = threading.Condition()
        self.stopped = threading.Event()
        self.recipes: dict[str, Recipe] = {}
        """The images that are built and not pulled, by name."""
        self.await_engine: Callable[[], None] = lambda: None
        """Returns once the engine answers, or raises if it stays away."""

    @abstractmethod
    def check(self) -> None:
        """Raise Refused if sandboxes of this kind cannot work on this machine."""

    @abstractmethod
    def digest(self, image: str) -> str:
        """Identify the environment that `image` gives, fetching it if need be.

        The answer, and the environment, stay the same for the life of the provider.
        """

    def current_digest(self, image: str) -> str | None:
        """The digest of `image` if it is on this machine. Nothing is fetched."""
        return None

    def answers(self) -> bool:
        """Whether the engine is there, for a kind that has one."""
        return True

    def tidy(self) -> bool:
        """Remove the sandboxes that were closed while the engine was away. False if any remain."""
        return True

    @abstractmethod
    def remove_leaked(self, owner: str) -> None:
        """Remove what a killed process left behind. Only the one holder of `owner` may call it."""

    @abstractmethod
    def _create(self, spec: Spec) -> Sandbox: ...

    def open(self, spec: Spec) -> AbstractContextManager[Sandbox]:
        self.digest(spec.image)
        return self.tracking(lambda: self._create(spec))

    @contextlib.contextmanager
    def tracking(self, create: Callable[[], Opened]) -> Iterator[Opened]:
        """Open a sandbox of any kind, which `stop` closes like the provider's own.

        Raises DiskFull on the way out if its disk was full, whatever was made of that inside.
        """
        with self._changed:
            if self.stopped.is_set():
                raise Stopped
            self._opening += 1
        try:
            sandbox = create()
            self._live.add(sandbox)
        finally:
            with self._changed:
                self._opening -= 1
                self._changed.notify_all()
        try:
            yield sandbox
        except (Fault, OSError):
            self._check_room(sandbox)
            raise
        else:
            self._check_room(sandbox)
        finally:
            sandbox.close()
            self._live.discard(sandbox)

    def _check_room(self, sandbox: Sandbox) -> None:
        if sandbox.closed:
            return
        try:
            if sandbox.full_disk:
                raise DiskFull(sandbox.full_disk)
            sandbox.check_room()
        except DiskFull as full:
            # Removing this one makes room, which would hide the cause from those beside it.
            for other in list(self._live):
                if type(other) is type(sandbox):
                    other.full_disk = str(full)
            raise

    def stop(self) -> None:
        """Close every open sandbox, and open no more. An engine that hangs is left behind."""
        deadline = time.monotonic() + _STOP_SECONDS
        with self._changed:
            self.stopped.set()
            self._changed.wait_for(lambda: self._opening == 0, timeout=_STOP_SECONDS)
        chores = [self.tidy, *(sandbox.close for sandbox in list(self._live))]
        threads = [threading.Thread(target=chore, daemon=True) for chore in chores]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 1 / len(threads)))
