"""A fresh container for each use, through the docker SDK."""

import contextlib
import functools
import secrets
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import docker
from docker.errors import DockerException, NotFound
from docker.utils import parse_repository_tag
from docker.utils.socket import SocketError, frames_iter
from urllib3.exceptions import HTTPError

from evoshard.errors import Fault, Refused, TransientFault
from evoshard.sandboxes.base import CHORE_SECONDS, COMMAND_MARK, Provider, Sandbox, Spec
from evoshard.sandboxes.output import BoundedOutput

LABEL = "evoshard.owner"

_ENGINE_ERRORS = (DockerException, SocketError, HTTPError, OSError)
_API_SECONDS = 300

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


@contextlib.contextmanager
def _engine(purpose: str) -> Iterator[None]:
    try:
        yield
    except _ENGINE_ERRORS as error:
        cause = getattr(error, "explanation", None) or error
        raise TransientFault(f"Docker could not {purpose}: {cause}") from error


class DockerSandbox(Sandbox):
    def __init__(self, api: docker.APIClient, image_id: str, spec: Spec) -> None:
        self._api = api
        with _engine(f"start a container of {spec.image}"):
            self._id: str = api.create_container(
                image_id,
                entrypoint=["tail", "-f", "/dev/null"],
                user="root",
                working_dir=spec.workdir,
                environment={"EVOSHARD_SCRATCH": "/.evoshard"},
                labels={LABEL: spec.owner},
                healthcheck={"test": ["NONE"]},
                host_config=api.create_host_config(
                    network_mode=None if spec.network else "none",
                    cap_add=list(spec.capabilities),
                    nano_cpus=int(spec.cpus * 1e9) if spec.cpus else None,
                    mem_limit=spec.memory_bytes,
                    memswap_limit=spec.memory_bytes,
                ),
            )["Id"]
            try:
                api.start(self._id)
            except BaseException:
                self.close()
                raise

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
        with _engine("run a command"):
            execution = self._api.exec_create(
                self._id,
                ["bash", "-c", _WRAPPER, "evoshard", _ACTIVATE * activate + command],
                stdin=True,
                environment={**env, COMMAND_MARK: mark},
            )["Id"]
            started = time.monotonic()
            in_time = self._converse(execution, stdin, timeout, output)
            if in_time:
                exit_code = self._exit_code(execution, started + timeout)
            seconds = time.monotonic() - started
            if not in_time or exit_code is None:
                self._aside("bash", "-c", _KILL, "evoshard", f"{COMMAND_MARK}={mark}")
                return None, seconds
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
        except _ENGINE_ERRORS:
            if not expired.is_set():
                raise
        finally:
            timer.cancel()
            stream._response.close()
            connection.close()
        return not expired.is_set()

    def _exit_code(self, execution: str, deadline: float) -> int | None:
        """The stream can end before the command does, as when it closes its output."""
        while (state := self._api.exec_inspect(execution))["Running"]:
            if time.monotonic() > deadline:
                return None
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

    def _destroy(self) -> None:
        # If the engine is away, the next start of this shard finds the container by its label.
        with contextlib.suppress(*_ENGINE_ERRORS):
            self._api.remove_container(self._id, force=True, v=True)


class _Image(NamedTuple):
    id: str
    digest: str


class DockerProvider(Provider):
    kind = "docker"

    def __init__(self) -> None:
        super().__init__()
        self._images: dict[str, _Image] = {}
        self._fetching: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @functools.cached_property
    def _api(self) -> docker.APIClient:
        return docker.from_env(timeout=_API_SECONDS, max_pool_size=256).api

    def check(self) -> None:
        try:
            self._api.ping()
        except _ENGINE_ERRORS as error:
            raise Refused(
                f"No Docker engine answers ({error}). Start Docker, or point DOCKER_HOST at an "
                "engine. Tasks with a repository folder can also run with --sandbox local."
            ) from None

    def current_digest(self, image: str) -> str | None:
        found = self._inspect(image)
        return found.digest if found else None

    def digest(self, image: str) -> str:
        with self._fetching[image]:
            if image not in self._images:
                self._images[image] = self._inspect(image) or self._pull(image)
        return self._images[image].digest

    def remove_leaked(self, owner: str) -> None:
        with _engine("list containers"):
            for container in self._api.containers(all=True, filters={"label": f"{LABEL}={owner}"}):
                with contextlib.suppress(DockerException):
                    self._api.remove_container(container["Id"], force=True, v=True)

    def _create(self, spec: Spec) -> Sandbox:
        # By id, so that a tag that moves during the run cannot change what is measured.
        return DockerSandbox(self._api, self._images[spec.image].id, spec)

    def _inspect(self, image: str) -> _Image | None:
        with _engine(f"inspect the image {image}"):
            try:
                found = self._api.inspect_image(image)
            except NotFound:
                return None
        # A registry's digest is the same on every machine, but an id depends on the image store.
        repository = parse_repository_tag(image)[0]
        pulled = [name.split("@") for name in sorted(found.get("RepoDigests") or [])]
        digests = [digest for name, digest in pulled if name == repository]
        return _Image(found["Id"], digests[0] if digests else found["Id"])

    def _pull(self, image: str) -> _Image:
        with _engine(f"pull {image}"):
            try:
                for event in self._api.pull(image, stream=True, decode=True):
                    if "error" in event:
                        raise DockerException(event["error"])
            except NotFound:
                raise Fault(
                    f"The image {image} is not on this machine or in its registry. "
                    "Build it, or log in to the registry."
                ) from None
        if found := self._inspect(image):
            return found
        raise TransientFault(f"The image {image} was gone right after it was pulled.")
