"""Start a Prefect server: a temporary one for a single command, or the lasting one of `serve`.

The server is a child process, which runs `server_process.py`.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from evoshard.errors import Refused
from evoshard.files.stored import home
from evoshard.flows.server_process import LOGIN, SERVED_REPORTS, is_loopback, main

_START_SECONDS = 300
# The package's `__init__` imports all of evoshard, which the server has no use for.
_BARE_PACKAGE = (
    "import sys; from importlib.util import find_spec, module_from_spec; "
    "sys.modules['evoshard'] = module_from_spec(find_spec('evoshard')); "
)
_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}
_TEMPORARY = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
}
_LASTING = {
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # Written one at a time, a burst of task runs locks the database and some are dropped.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}


class Server:
    """A server process on a socket that we opened, so requests queue while it starts."""

    def __init__(
        self, listening: socket.socket, folder: Path, env: dict[str, str], *, temporary: bool
    ) -> None:
        host, port = listening.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.log_path = folder / "server.log"
        self._listening, self._folder, self._temporary = listening, folder, temporary
        self._env = _SETTINGS | env | {"PREFECT_HOME": str(folder)}
        self.start()

    def start(self) -> None:
        descriptor = self._listening.fileno()
        call = f"from {main.__module__} import main; main({descriptor}, {self._temporary})"
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BARE_PACKAGE + call],
                env=self._env,
                pass_fds=[descriptor],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> None:
        """Return once the server answers, or raise Refused."""
        import httpx

        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(timeout=1, trust_env=False) as client:
            while self.is_alive and time.monotonic() < deadline:
                with contextlib.suppress(httpx.TransportError):
                    client.get(f"{self.url}/api/health")
                    return
        cause = self.log_path.read_text(errors="replace").strip()[-300:]
        remedy = (
            "Start one with `prefect server start`, and set PREFECT_API_URL."
            if self._temporary
            else f"See {self.log_path}. If its database is damaged, remove {self._folder}: "
            "the runs' own folders do not depend on it."
        )
        raise Refused(f"The Prefect server did not start: {cause}. {remedy}")

    def stop(self) -> None:
        if self.is_alive:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=1)
        self._process.kill()
        self._process.wait()
        if self._temporary:
            shutil.rmtree(self._folder, ignore_errors=True)


def temporary_server() -> Server:
    """Start a server with no UI and no history, which takes none of the user's settings."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")} | _TEMPORARY
    # We close our copy of the socket, so that requests fail at once if the server dies.
    with _listen("127.0.0.1", 0) as listening:
        folder = Path(tempfile.mkdtemp(prefix="evoshard-prefect-")).absolute()
        return Server(listening, folder, env, temporary=True)


@contextlib.contextmanager
def lasting_server(
    host: str, port: int, folder: Path, reports: Path, login: str | None
) -> Iterator[Server]:
    """Start a server with a UI and a scheduler, and with its database in `folder`.

    It also serves the files in `reports`, under REPORTS_ROUTE.
    """
    if login is not None and not (login.isascii() and login.partition(":")[2]):
        raise Refused(f"{LOGIN} is not USER:PASSWORD in ASCII. Write it so.")
    if not login and not is_loopback(host):
        raise Refused(
            f"The host {host} is not loopback, and whoever can reach the UI can run commands on "
            f"this machine. Set {LOGIN} to USER:PASSWORD, or use 127.0.0.1."
        )
    env = {
        **_LASTING,
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home().absolute() / "ui"),
        **{k: v for k, v in os.environ.items() if k != "PREFECT_PROFILE"},
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        SERVED_REPORTS: str(reports),
        **({LOGIN: login} if login else {}),
    }
    # Whoever can write to the database can have commands run.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "serve.lock").acquire(blocking=False)
    except Timeout:
        raise Refused(
            f"Another `evoshard serve` is using {folder.parent}. Stop it, or start elsewhere."
        ) from None
    with lock, _listen(host, port) as listening:
        server = Server(listening, folder, env, temporary=False)
        try:
            yield server
        finally:
            server.stop()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise Refused(
            f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another --port or "
            "--host. If a Prefect server is there already, set PREFECT_API_URL to use it."
        ) from None
