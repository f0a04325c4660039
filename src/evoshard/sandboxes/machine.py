"""A container that runs as its image says."""

import contextlib
import re
import shlex
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import IO, TYPE_CHECKING

from docker.errors import APIError, NotFound

from evoshard.errors import DiskFull, Fault, Stopped, TransientFault
from evoshard.files import archives
from evoshard.sandboxes import keeping, processes
from evoshard.sandboxes.base import CHORE_SECONDS, Machine, SandboxSpec
from evoshard.sandboxes.container import WATCH, DockerSandbox
from evoshard.sandboxes.engine import ENGINE_ERRORS, asking_engine
from evoshard.sandboxes.specs import Gone, Kept, Services

if TYPE_CHECKING:
    from evoshard.sandboxes.docker import DockerProvider

_UP = "/dev/shm/.evoshard-up"
_NO_SUCH_PATH = "not a directory|too many l"  # The engine has no code for these, only words.
_POLL_SECONDS = 0.2
IDLE = ["bash", "-c", f": >{_UP}\n{WATCH}"]
"""What a machine runs, after its entry point."""

# An entry point is done when it starts our command. Some never do, so the wait is short.
_AWAIT_UP = f"for _ in {{1..100}}; do [ ! -e {_UP} ] || break; sleep 0.1; done\n"
_MAKE_SCRATCH = 'mkdir -p "$EVOSHARD_SCRATCH" && chmod 1777 "$EVOSHARD_SCRATCH"\n'
_SHARES_NO_MEMORY = f'[ "$(ls -A /dev/shm)" = {_UP.rpartition("/")[2]} ]'

# A server that was started without a redirection would die at its first line after the command's
# end. This passes output on while there is a reader, and then discards it.
_RELAY = "> >(trap '' INT; exec 2>/dev/null; cat || exec cat >/dev/null) 2>&1"


class DockerMachine(DockerSandbox, Machine):
    _may_restart = False
    _runs_idle = True
    """Whether its command is ours."""

    def __init__(self, spec: SandboxSpec, provider: "DockerProvider") -> None:
        assert spec.setup
        self._setup = spec.setup
        self._user, self._workdir = spec.setup.user, spec.workdir or None
        self._proxy, self._proxy_env = contextlib.ExitStack(), dict[str, str]()
        self.is_kept = False
        self._copies: list[str] = []
        super().__init__(spec, provider)

    def _start(self, image_id: str) -> None:
        if not (kept := self._setup.kept):
            self._launch(image_id)
            self._boot()
        elif kept.image:
            self._start_copy(kept.image)
        else:
            self._take_over(kept)

    def _start_copy(self, name: str) -> None:
        if not (copy := self._provider.images.inspect(name)):
            raise Gone("Its copy was removed, or is on another machine.")
        # The entry point has had its turn, and might undo the agent's work.
        self._create(copy.id, self._setup.env, {}, entrypoint=IDLE, healthcheck={"test": ["NONE"]})
        self._start_connected()
        try:
            self._boot()
        except (TransientFault, DiskFull):
            raise
        except Fault as fault:
            raise Gone(f"Its copy does not start. {fault}") from None

    def _boot(self) -> None:
        try:
            make_workdir = f"mkdir -p {shlex.quote(self.spec.workdir or '/')}\n"
            boot = make_workdir + _AWAIT_UP * self._runs_idle + _MAKE_SCRATCH
            self._spared = self.chore("set the container up", boot + processes.SESSIONS)
        finally:
            self._await_health()

    def _launch(self, image_id: str) -> None:
        self._create(image_id, self._setup.env, {}, command=IDLE)
        self._start_connected()

    def _start_connected(self) -> None:
        self.online, self._networks = self.spec.network, self._joined()
        self._set_online(self._setup.online)
        self._api.start(self._networked)

    def _take_over(self, kept: Kept) -> None:
        """What was started after it was kept, such as a part of the tests, is ended."""
        self._id, self.is_kept = kept.container, True
        self._spared, self._networks = kept.spared, kept.networks
        if not keeping.wake(self._provider, self._id):
            raise Gone("Its container was stopped, or is on another machine.")
        self.online = self.spec.network and bool(self._joined())
        self._end_all_but(kept.running)

    @property
    def _networked(self) -> str:
        """The container whose network it has."""
        return self._id

    def _joined(self) -> tuple[str, ...]:
        found = self._api.inspect_container(self._networked)
        return tuple(found["NetworkSettings"]["Networks"] or ())

    def _await_health(self) -> None:
        """For an image with a HEALTHCHECK, whose own limits end the wait."""
        while True:
            state = self._api.inspect_container(self._id)["State"]
            health = (state.get("Health") or {}).get("Status")
            # An entry point that fails exits by itself. A higher status is a signal's.
            if not state["Running"] and state["ExitCode"] < 128:
                self.check_room()
                said = self._api.logs(self._id, tail=5).decode(errors="replace").strip()[-300:]
                raise Fault(
                    f"The container of {self.spec.image} ended as it started. Its ENTRYPOINT has "
                    f"to run its arguments, and it needs bash. {said}".strip()
                )
            if health == "unhealthy" and state["Running"]:
                raise Fault(f"The HEALTHCHECK of {self.spec.image} fails. Mend the image.")
            if health != "starting" or not state["Running"]:
                return
            self._provider.policy.stop.sleep(_POLL_SECONDS)

    @contextlib.contextmanager
    def acting_as(self, user: str, *, workdir: str | None = None) -> Iterator[None]:
        before = self._user, self._workdir
        self._user, self._workdir = user, workdir or self._workdir
        try:
            yield
        finally:
            self._user, self._workdir = before

    def become(self, user: str) -> None:
        self._user = user

    def chore(
        self, purpose: str, command: str, *, stdin: bytes = b"", into: IO[bytes] | None = None
    ) -> bytes:
        with self.as_root():
            return super().chore(purpose, command, stdin=stdin, into=into)

    def upload(self, files: Mapping[str, str | bytes] | bytes, folder: str = ".") -> None:
        """Through the engine, since its image need not have tar."""
        if not folder.startswith("/"):
            folder = f"{self.run('pwd', timeout=CHORE_SECONDS).text.strip()}/{folder}"
        self.chore(f"make {folder}", f"mkdir -p {shlex.quote(folder)}")
        self.copy_in(archives.pack(archives.unpack(archives.of(files)), time.time()), folder)

    def copy_out(
        self, path: str, write: Callable[[bytes], object], service: str = Services.MAIN
    ) -> bool:
        with asking_engine(f"copy {path}"):
            container = self._container_of(service)
            try:
                chunks = self._api.get_archive(container, path)[0]
            except APIError as error:
                self._api.inspect_container(container)  # It may be that which is missing.
                if isinstance(error, NotFound) or re.search(_NO_SUCH_PATH, str(error)):
                    return False
                raise
            with contextlib.closing(chunks):
                for chunk in chunks:
                    write(chunk)
        return True

    def _container_of(self, service: str) -> str:
        return self._id

    def copy_in(self, packed: bytes | IO[bytes], folder: str) -> None:
        with asking_engine(f"copy files to {folder}"):
            self._api.put_archive(self._id, folder, packed)

    def connect(self, online: bool, hosts: Collection[str] = ()) -> None:
        self._end_proxy()
        self._set_online(online)
        if hosts and self.spec.network and not online and self._setup.proxy:
            port = self._proxy.enter_context(self._setup.proxy(self, hosts))
            direct = ",".join(["localhost", "127.0.0.1", "::1", *self._neighbours()])
            env = dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{port}")
            env["no_proxy"] = direct
            self._proxy_env = env | {name.upper(): value for name, value in env.items()}
            self._proxy_env["NODE_USE_ENV_PROXY"] = "1"

    def _neighbours(self) -> list[str]:
        """The names by which it reaches its other services."""
        return []

    def _end_proxy(self) -> None:
        self._proxy_env = {}
        self._proxy.close()

    def _set_online(self, online: bool) -> None:
        if not self.spec.network or online == self.online:
            return
        with asking_engine("change a container's network"):
            joined = self._joined()  # An earlier call may have worked though its answer was lost.
            for network in self._networks:
                if online and network not in joined:
                    self._api.connect_container_to_network(self._networked, network)
                elif not online and network in joined:
                    self._api.disconnect_container_from_network(self._networked, network)
        self.online = online

    def exec(
        self,
        command: str,
        *,
        timeout: float,
        stdin: bytes,
        env: Mapping[str, str],
        output: Callable[[bytes], None],
    ) -> int | None:
        env = {**env, **self._proxy_env}
        return super().exec(command, timeout=timeout, stdin=stdin, env=env, output=output)

    def is_still(self) -> bool:
        with self.as_root():
            # Our own first process has a child for an instant now and then.
            looks = (self.run(processes.IS_STILL, timeout=CHORE_SECONDS) for _ in range(2))
            self._may_restart = any(look.exit_code == 0 for look in looks)
        return self._may_restart

    def spare_processes(self) -> None:
        self._spared = self.chore("list the image's processes", processes.SESSIONS)

    @contextlib.contextmanager
    def sparing(self) -> Iterator[None]:
        before = self._sessions().split()
        yield
        self._spared += b" ".join([b"", *set(self._sessions().split()).difference(before)])

    def _sessions(self) -> bytes:
        """None if the agent has broken the container, which the tests will tell."""
        with self.as_root():
            done = self.retrying(lambda: self.run(processes.SESSIONS, timeout=CHORE_SECONDS))
        return done.output if done.exit_code == 0 else b""

    def end_processes(self) -> None:
        """The image's own are spared. If the agent has broken the container, the tests will say."""
        self._end_all_but(self._spared)

    def _end_all_but(self, spared: bytes) -> None:
        sessions = " ".join(each for each in spared.decode().split() if each != "0")
        script = f"spared={shlex.quote(f' {sessions} ')}\n{processes.KILL_OTHERS}"
        with self.as_root():
            self.retrying(lambda: self.run(script, timeout=CHORE_SECONDS))

    def freeze(self) -> None:
        self._end_proxy()
        with asking_engine("pause a container"):
            if not self._api.inspect_container(self._id)["State"]["Paused"]:
                self._api.pause(self._id)

    def keep(self, key: str) -> Kept:
        self._end_proxy()
        running = self._sessions()
        self.is_kept = True
        self.retrying(lambda: keeping.mark(self._api, self._id, key))
        return Kept(
            key=key,
            container=self._id,
            networks=self._networks,
            spared=self._spared,
            running=running,
        )

    def copy(self, kept: Kept) -> Kept | None:
        if not self._is_all_files():
            return None
        image = keeping.commit(self._api, self._id, kept.key, self._setup.env)
        # The last one is still needed until this one is recorded.
        keeping.remove_copies(self._api, self._copies[:-1])
        self._copies = [*self._copies[-1:], image]
        return kept.model_copy(update={"image": image})

    def _is_all_files(self) -> bool:
        """Whether an image of it would lack nothing."""
        with asking_engine("look at a container"):
            found = self._api.inspect_container(self._id)
        if any(each["RW"] for each in found["Mounts"]) or not self.is_still():
            return False
        with self.as_root():
            return self.run(_SHARES_NO_MEMORY, timeout=CHORE_SECONDS).exit_code == 0

    def release(self) -> None:
        if self.is_kept:
            self.retrying(lambda: keeping.unmark(self._api, self._id))
            self.is_kept = False

    def close(self) -> None:
        with contextlib.suppress(Fault, Stopped):
            self._end_proxy()
        if not self.is_kept:
            return super().close()
        with contextlib.suppress(*ENGINE_ERRORS):
            return keeping.pause(self._provider, self._id)

    def activated(self, command: str) -> str:
        return f"exec bash -c {shlex.quote(super().activated(command))} {_RELAY}"

    def _cut_off(self, mark: str, user: str) -> None:
        # In a container, even root cannot read the environment of another user's process.
        self._aside(processes.INTERRUPT, mark, user=user)
