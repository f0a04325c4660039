"""A fresh container for each use, through the docker SDK."""

import contextlib
import errno
import functools
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import docker
from docker.errors import DockerException, NotFound
from docker.utils.socket import frames_iter

from evoshard.errors import Refused, TransientFault
from evoshard.sandboxes import local
from evoshard.sandboxes.base import CHORE_SECONDS, COMMAND_MARK, Provider, Sandbox, Spec
from evoshard.sandboxes.disk import HAS_ROOM, DiskFull
from evoshard.sandboxes.engine import ENGINE_DISK, ENGINE_ERRORS, asking_engine
from evoshard.sandboxes.images import EngineImages
from evoshard.sandboxes.output import BoundedOutput

LABEL = "evoshard.owner"

_API_SECONDS = 300
_PING_SECONDS = 10
_EXIT_SECONDS = 0.5

# The container's first process, which ends it if the disk fills. A test may run for half an hour,
# and by its end there may be room again.
_WATCH = f"""\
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


class DockerSandbox(Sandbox):
    def __init__(
        self, api: docker.APIClient, image_id: str, spec: Spec, remove: Callable[[str], None]
    ) -> None:
        self._api, self.owner, self._remove = api, spec.owner, remove
        # A name of our own finds the container even if the engine's answer is lost.
        self._id = f"evoshard-{secrets.token_hex(8)}"
        try:
            with asking_engine(f"start a container of {spec.image}"):
                self._start(image_id, spec)
        except BaseException:
            self.close()
            raise

    def _start(self, image_id: str, spec: Spec) -> None:
        self._api.create_container(
            image_id,
            name=self._id,
            entrypoint=["bash", "-c", _WATCH],
            user="root",
            working_dir=spec.workdir,
            environment={"EVOSHARD_SCRATCH": "/.evoshard"},
            labels={LABEL: spec.owner},
            healthcheck={"test": ["NONE"]},
            host_config=self._api.create_host_config(
                network_mode=None if spec.network else "none",
                cap_add=list(spec.capabilities),
                nano_cpus=int(spec.cpus * 1e9) if spec.cpus else None,
                mem_limit=spec.memory_bytes,
                memswap_limit=spec.memory_bytes,
                shm_size=spec.shm_bytes,
            ),
        )
        self._api.start(self._id)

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
        with asking_engine("run a command"):
            execution = self._api.exec_create(
                self._id,
                ["bash", "-c", _WRAPPER, "evoshard", _ACTIVATE * activate + command],
                stdin=True,
                environment={**env, COMMAND_MARK: mark},
            )["Id"]
            started = time.monotonic()
            in_time = self._converse(execution, stdin, timeout, output)
            seconds = time.monotonic() - started
            if not in_time:
                self._aside("bash", "-c", _KILL, "evoshard", f"{COMMAND_MARK}={mark}")
                return None, seconds
            exit_code = self._exit_code(execution)
            if exit_code >= 125:
                self._check_alive()
            return exit_code, seconds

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
            if self._aside("bash", "-c", ":") == 0:
                return
        state = self._api.inspect_container(self._id)["State"]
        if not state["OOMKilled"]:
            raise TransientFault("The container stopped while in use, or its image has no bash.")

    def _aside(self, *command: str) -> int | None:
        execution = self._api.exec_create(self._id, list(command))["Id"]
        self._api.exec_start(execution)
        exit_code: int | None = self._api.exec_inspect(execution)["ExitCode"]
        return exit_code

    def end_processes(self) -> None:
        # The signal spares the sender and the container's first process.
        self.run("kill -KILL -1", timeout=CHORE_SECONDS)

    def check_room(self) -> None:
        probe = f"{HAS_ROOM}has_room || exit {errno.ENOSPC}"
        exit_code = None
        # A finished rollout is not given up because the engine went away right after it.
        with contextlib.suppress(TransientFault), asking_engine("look at its disk"):
            exit_code = self._aside("bash", "-c", probe)
        if exit_code not in (0, errno.ENOSPC):
            with contextlib.suppress(*ENGINE_ERRORS):
                exit_code = self._api.inspect_container(self._id)["State"]["ExitCode"]
        if exit_code == errno.ENOSPC:
            raise DiskFull(ENGINE_DISK)

    def _destroy(self) -> None:
        self._remove(self._id)


class DockerProvider(Provider):
    kind = "docker"

    def __init__(self) -> None:
        super().__init__()
        self._unremoved: set[str] = set()

    @functools.cached_property
    def _api(self) -> docker.APIClient:
        return docker.from_env(timeout=_API_SECONDS, max_pool_size=256).api

    @functools.cached_property
    def images(self) -> EngineImages:
        return EngineImages(self._api, self.stopped)

    def check(self) -> None:
        try:
            self._api.ping()
        except ENGINE_ERRORS as error:
            raise Refused(
                f"No Docker engine answers ({error}). Start Docker, or point DOCKER_HOST at an "
                "engine. Tasks with a repository folder can also run with --sandbox local."
            ) from None

    def answers(self) -> bool:
        try:
            with contextlib.closing(docker.from_env(timeout=_PING_SECONDS)) as client:
                return bool(client.ping())
        except ENGINE_ERRORS:
            return False

    def tidy(self) -> bool:
        if self._unremoved and self.answers():
            for container in list(self._unremoved):
                self._remove(container)
        return not self._unremoved

    def _remove(self, container: str) -> None:
        try:
            with contextlib.suppress(NotFound):
                self._api.remove_container(container, force=True, v=True)
            self._unremoved.discard(container)
        except ENGINE_ERRORS:
            self._unremoved.add(container)

    def current_digest(self, image: str) -> str | None:
        # A process that only hands trials to a cluster may have no engine.
        with contextlib.suppress(DockerException):
            found = self.images.inspect(image)
            return found.digest if found else None
        return None

    def digest(self, image: str) -> str:
        return self.images.pinned(image).digest

    def remove_leaked(self, owner: str) -> None:
        local.remove_leaked(owner)  # An agent on the host works in a local copy.
        with asking_engine("list containers"):
            for container in self._api.containers(all=True, filters={"label": f"{LABEL}={owner}"}):
                self._remove(container["Id"])

    def _create(self, spec: Spec) -> Sandbox:
        self.tidy()
        return DockerSandbox(self._api, self.images.pinned(spec.image).id, spec, self._remove)
