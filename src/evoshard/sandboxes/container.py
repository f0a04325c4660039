"""A fresh container for each use, through the docker SDK."""

import contextlib
import errno
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import docker
from docker.errors import DockerException, NotFound
from docker.utils.socket import frames_iter

from evoshard.errors import Stopped, TransientFault
from evoshard.sandboxes.base import CHORE_SECONDS, COMMAND_MARK, Result, Sandbox, Spec
from evoshard.sandboxes.disk import ENGINE_DISK, HAS_ROOM, DiskFull
from evoshard.sandboxes.engine import ENGINE_ERRORS, asking_engine
from evoshard.sandboxes.output import BoundedOutput

LABEL = "evoshard.owner"

_EXIT_SECONDS = 0.5
_RECOVERIES = 4

# The container's first process, which ends it if the disk fills. A test may run for half an hour,
# and by its end there may be room again.
WATCH = f"""\
{HAS_ROOM}
trap '' HUP INT TERM
exec 3<> <(:)
while :; do
    read -rt 2 -u 3
    has_room; [ $? != 1 ] || exit {errno.ENOSPC}
done
"""

# The SDK drops output that arrives together with the HTTP headers, so a command waits for a first
# line from us. Input has a stated length because not every transport can be half closed.
_WRAPPER = """\
read -r size
exec 2>&1
mkdir -p "$EVOSHARD_SCRATCH" && input=$EVOSHARD_SCRATCH/input.$$ && head -c "$size" >"$input" &&
    exec <"$input" && rm "$input" && exec bash -c "$1"
exit 125
"""
_ACTIVATE = 'workdir=$PWD; [ ! -f ~/.bashrc ] || . ~/.bashrc >/dev/null 2>&1; cd "$workdir"\n'
_KILL = """\
for _ in 1 2 3 4 5 6 7 8 9 10; do
    pids=$(grep -ls "$1" /proc/[0-9]*/environ | cut -d/ -f3)
    [ -n "$pids" ] || break
    for pid in $pids; do kill -KILL -- "-$pid" "$pid"; done
done
"""


class _Lost(TransientFault):
    """The container cannot be brought back."""


class DockerSandbox(Sandbox):
    _user = "root"
    _workdir: str | None = None
    """None for the container's own."""
    _may_restart = True
    """Whether its files are all that matters in it."""

    def __init__(
        self,
        api: docker.APIClient,
        image_id: str,
        spec: Spec,
        remove: Callable[[str], None],
        await_engine: Callable[[], None],
    ) -> None:
        self._api, self._spec, self.owner = api, spec, spec.owner
        self._remove, self._await_engine = remove, await_engine
        self._unfinished: dict[str, str] = {}
        """The user of each command whose end we have not seen, by its mark."""
        # A name of our own finds the container even if the engine's answer is lost.
        self._id = f"evoshard-{secrets.token_hex(8)}"
        try:
            with asking_engine(f"start a container of {spec.image}"):
                self._start(image_id)
        except BaseException:
            self.close()
            raise

    def _start(self, image_id: str) -> None:
        self._create(
            image_id,
            {},
            {"memswap_limit": self._spec.memory_bytes},
            entrypoint=["bash", "-c", WATCH],
            user="root",
            working_dir=self._spec.workdir,
            healthcheck={"test": ["NONE"]},
        )
        self._api.start(self._id)

    def _create(
        self, image_id: str, env: Mapping[str, str], host: Mapping[str, Any], **options: Any
    ) -> None:
        spec = self._spec
        self._api.create_container(
            image_id,
            name=self._id,
            environment={**env, "EVOSHARD_SCRATCH": "/.evoshard"},
            labels={LABEL: spec.owner},
            host_config=self._api.create_host_config(
                network_mode=None if spec.network else "none",
                cap_add=list(spec.capabilities),
                nano_cpus=int(spec.cpus * 1e9) if spec.cpus else None,
                mem_limit=spec.memory_bytes,
                shm_size=spec.shm_bytes,
                **host,
            ),
            **options,
        )

    def insist(self, step: Callable[[], Result]) -> Result:
        # A command that broke off before, and was not repeated, has left no result to keep.
        tries_left = 0 if self._unfinished else _RECOVERIES
        since = None
        while True:
            try:
                if since:
                    self._recover()
                    self.on_wait(since)
                return step()
            except TransientFault as fault:
                if not tries_left or isinstance(fault, _Lost):
                    raise
            tries_left, since = tries_left - 1, time.monotonic()
            time.sleep(_EXIT_SECONDS)
            self._await_engine()

    def _recover(self) -> None:
        """An engine that restarts stops its containers, but keeps their files."""
        if self.closed:
            raise Stopped
        with asking_engine("bring a container back"):
            try:
                state = self._api.inspect_container(self._id)["State"]
            except NotFound:
                raise _Lost("The container was removed while in use.") from None
            if not state["Running"]:
                if state["ExitCode"] == errno.ENOSPC or not self._may_restart:
                    raise _Lost("The container stopped while in use.")
                self._api.start(self._id)
            for mark, user in list(self._unfinished.items()):
                self._aside(_KILL, f"{COMMAND_MARK}={mark}", user=user)
                del self._unfinished[mark]

    def _execute(
        self,
        command: str,
        timeout: float,
        stdin: bytes,
        env: Mapping[str, str],
        activate: bool,
        output: BoundedOutput,
    ) -> tuple[int | None, float]:
        mark = secrets.token_hex(8)
        self._unfinished[mark] = user = self._user
        with asking_engine("run a command"):
            execution = self._api.exec_create(
                self._id,
                ["bash", "-c", _WRAPPER, "evoshard", self._script(command, activate)],
                stdin=True,
                environment={**env, COMMAND_MARK: mark},
                user=user,
                workdir=self._workdir,
            )["Id"]
            started = time.monotonic()
            in_time = self._converse(execution, stdin, timeout, output)
            seconds = time.monotonic() - started
            exit_code = self._exit_code(execution) if in_time else None
            if exit_code is None:
                self._cut_off(f"{COMMAND_MARK}={mark}", user)
            elif exit_code >= 125:
                self._check_alive()
        self._unfinished.pop(mark, None)
        return exit_code, seconds

    def _script(self, command: str, activate: bool) -> str:
        return _ACTIVATE * activate + command

    def _cut_off(self, mark: str, user: str) -> None:
        self._aside(_KILL, mark, user=user)

    def _converse(
        self, execution: str, stdin: bytes, timeout: float, output: BoundedOutput
    ) -> bool:
        """Send the input and collect the output. Returns False if time ran out."""
        stream: Any = self._api.exec_start(execution, socket=True)
        connection = getattr(stream, "_sock", stream)
        expired = threading.Event()

        def hang_up() -> None:
            expired.set()
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(timeout, hang_up)
        timer.daemon = True
        timer.start()
        try:
            connection.sendall(b"%d\n%b" % (len(stdin), stdin))
            for _, chunk in frames_iter(stream, tty=False):
                output.write(chunk)
                if expired.is_set():
                    break
        except ENGINE_ERRORS:
            if not expired.is_set():
                raise
        finally:
            timer.cancel()
            stream._response.close()
            connection.close()
        return not expired.is_set()

    def _exit_code(self, execution: str) -> int:
        """A stream that is cut ends like any other, and part of a log must not be graded."""
        deadline = time.monotonic() + _EXIT_SECONDS
        while (state := self._api.exec_inspect(execution))["Running"]:
            if time.monotonic() > deadline:
                raise TransientFault("The connection to Docker broke during a command.")
            time.sleep(0.02)
        if state["ExitCode"] is None:
            raise TransientFault("Docker lost the exit code of a command.")
        return int(state["ExitCode"])

    def _check_alive(self) -> None:
        """Tell a command that was killed from a container that was killed under it."""
        with contextlib.suppress(DockerException):
            if self._aside(":") == 0:
                return
        state = self._api.inspect_container(self._id)["State"]
        if not state["OOMKilled"]:
            raise TransientFault("The container stopped while in use, or its image has no bash.")

    def _aside(self, script: str, *arguments: str, user: str = "root") -> int | None:
        command = ["bash", "-c", script, "evoshard", *arguments]
        execution = self._api.exec_create(self._id, command, user=user, workdir="/")["Id"]
        self._api.exec_start(execution)
        exit_code: int | None = self._api.exec_inspect(execution)["ExitCode"]
        return exit_code

    def end_processes(self) -> None:
        # The signal spares the sender and the container's first process.
        self.insist(lambda: self.run("kill -KILL -1", timeout=CHORE_SECONDS))

    def check_room(self) -> None:
        probe = f"{HAS_ROOM}has_room || exit {errno.ENOSPC}"
        exit_code = None
        # A finished rollout is not given up because the engine went away right after it.
        with contextlib.suppress(TransientFault), asking_engine("look at its disk"):
            exit_code = self._aside(probe)
        if exit_code not in (0, errno.ENOSPC):
            with contextlib.suppress(*ENGINE_ERRORS):
                exit_code = self._api.inspect_container(self._id)["State"]["ExitCode"]
        if exit_code == errno.ENOSPC:
            raise DiskFull(ENGINE_DISK)

    def _destroy(self) -> None:
        self._remove(self._id)
