"""A container that runs as its image says."""

import contextlib
import functools
import posixpath
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from typing import IO

from evoshard.errors import Fault
from evoshard.files import archives
from evoshard.sandboxes.base import CHORE_SECONDS, Machine
from evoshard.sandboxes.container import WATCH, DockerSandbox
from evoshard.sandboxes.engine import asking_engine

_UP = "/dev/shm/.evoshard-up"
_POLL_SECONDS = 0.2

# An entry point is done when it starts our command. Some never do, so the wait is short.
_BOOT = f"""\
for _ in {{1..100}}; do [ ! -e {_UP} ] || break; sleep 0.1; done
mkdir -p "$EVOSHARD_SCRATCH" && chmod 1777 "$EVOSHARD_SCRATCH"
"""

# A server that was started without a redirection would die at its first line after the command's
# end. This passes output on while there is a reader, and then discards it.
_RELAY = "> >(trap '' INT; exec 2>/dev/null; cat || exec cat >/dev/null) 2>&1"

# Kills what Ctrl-C would reach: the command, and all in its session that does not ignore SIGINT,
# as background jobs do.
_INTERRUPT = """\
state() { read -r line <"/proc/$1/stat" && fields=(${line##*) }); }
for pid in $(grep -ls "$1" /proc/[0-9]*/environ | cut -d/ -f3); do
    state "$pid" && [ "${fields[1]}" = 0 ] && leader=$pid
done
kill -KILL "$leader" && cd /proc || exit
for _ in 1 2 3 4 5; do
    for pid in [0-9]*; do
        state "$pid" && (( fields[3] == leader && !(fields[30] & 2) )) && kill -KILL "$pid"
    done
done
"""

# Zombies do not count. The second listing shows a process that keeps changing its id.
_IS_STILL = """\
cd /proc && before=([0-9]*)
for pid in "${before[@]}"; do
    read -r line <"$pid/stat" && [[ ${line##*) } = Z* || $pid = 1 || $pid = $$ ]] || exit 1
done
after=([0-9]*)
[ "${after[*]}" = "${before[*]}" ]
"""

_SESSIONS = """\
cd /proc
for pid in [0-9]*; do
    { read -r line <"$pid/stat"; } 2>&- && fields=(${line##*) }) || continue
    [ "${fields[3]}" = $$ ] || echo "${fields[3]}"
done
"""

# Each command has a session of its own and can join no other, so a process in a spared session, or
# descended from one, is the image's. Orphans go to process 1, which so proves nothing. All are
# stopped before any is killed, so that none can start another.
_KILL_OTHERS = """\
cd /proc
is_spared() {
    local pid=$1
    while :; do
        read -rd '' line <"$pid/stat"; fields=(${line##*) }); line=
        [[ ${fields[3]} ]] || return 1
        [[ $spared = *" ${fields[3]} "* ]] && return
        (( (pid = fields[1]) > 1 )) || return 1
    done
}
for signal in STOP STOP STOP STOP KILL KILL; do
    for pid in [0-9]*; do
        (( pid == 1 || pid == $$ )) && continue
        is_spared "$pid" || kill -$signal -- "-$pid" "$pid"
    done
done
"""


class DockerMachine(DockerSandbox, Machine):
    _may_restart = False

    def _start(self, image_id: str) -> None:
        spec = self.spec
        assert spec.setup
        self._user, self._workdir = spec.setup.user, spec.workdir or None
        self._create(image_id, spec.setup.env, {}, command=["bash", "-c", f": >{_UP}\n{WATCH}"])
        self.online = spec.network
        self._networks = list(
            self._api.inspect_container(self._id)["NetworkSettings"]["Networks"] or ()
        )
        self.connect(spec.setup.online)
        self._api.start(self._id)
        try:
            make_workdir = f"mkdir -p {shlex.quote(spec.workdir or '/')}\n"
            self._spared = self.chore("set the container up", make_workdir + _BOOT + _SESSIONS)
        finally:
            self._await_health()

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

    def chore(
        self, purpose: str, command: str, *, stdin: bytes = b"", into: IO[bytes] | None = None
    ) -> bytes:
        with self.acting_as("0", workdir="/"):
            return super().chore(purpose, command, stdin=stdin, into=into)

    def upload(self, files: Mapping[str, str | bytes] | bytes, folder: str = ".") -> None:
        """Through the engine, since its image need not have tar."""
        if not folder.startswith("/"):
            folder = f"{self.run('pwd', timeout=CHORE_SECONDS).text.strip()}/{folder}"
        self.chore(f"make {folder}", f"mkdir -p {shlex.quote(folder)}")
        self._put(archives.pack(archives.unpack(archives.of(files)), time.time()), folder)

    def save(self, folder: str) -> Callable[[], None]:
        with asking_engine(f"copy {folder}"):
            packed = b"".join(self._api.get_archive(self._id, folder)[0])
        return functools.partial(self._put, packed, posixpath.dirname(folder))

    def _put(self, packed: bytes, folder: str) -> None:
        with asking_engine(f"copy files to {folder}"):
            self._api.put_archive(self._id, folder, packed)

    def connect(self, online: bool) -> None:
        if not self.spec.network or online == self.online:
            return
        with asking_engine("change a container's network"):
            # An earlier call may have taken effect though its answer was lost.
            joined = self._api.inspect_container(self._id)["NetworkSettings"]["Networks"] or ()
            for network in self._networks:
                if online and network not in joined:
                    self._api.connect_container_to_network(self._id, network)
                elif not online and network in joined:
                    self._api.disconnect_container_from_network(self._id, network)
        self.online = online

    def is_still(self) -> bool:
        with self.acting_as("0", workdir="/"):
            # Our own first process has a child for an instant now and then.
            looks = (self.run(_IS_STILL, timeout=CHORE_SECONDS) for _ in range(2))
            self._may_restart = any(look.exit_code == 0 for look in looks)
        return self._may_restart

    def spare_processes(self) -> None:
        self._spared = self.chore("list the image's processes", _SESSIONS)

    def end_processes(self) -> None:
        """The image's own are spared. If the agent has broken the container, the tests will say."""
        sessions = " ".join(each for each in self._spared.decode().split() if each != "0")
        script = f"spared={shlex.quote(f' {sessions} ')}\n{_KILL_OTHERS}"
        with self.acting_as("0", workdir="/"):
            self.retrying(lambda: self.run(script, timeout=CHORE_SECONDS))

    def activated(self, command: str) -> str:
        return f"exec bash -c {shlex.quote(super().activated(command))} {_RELAY}"

    def _cut_off(self, mark: str, user: str) -> None:
        # In a container, even root cannot read the environment of another user's process.
        self._aside(_INTERRUPT, mark, user=user)
