"""Start a Prefect server whose history lasts, keep it up, and take it along when we end."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from evoshard.errors import Refused
from evoshard.files.stored import home
from evoshard.flows.service.addresses import check_exposure, listen, url_of

# The user's own values win.
_SETTINGS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # One at a time, a burst of task runs locks the database and some are dropped.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}


class Server:
    """A process that serves until its standard input closes, as it does if we die."""

    def __init__(self, listening: socket.socket, folder: Path, login: str | None) -> None:
        self.url = url_of(listening)
        self.log_path = folder / "server.log"
        self._listening, self._folder = listening, folder
        self._env = {
            **_SETTINGS,
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home().absolute() / "ui"),
            **{k: v for k, v in os.environ.items() if k != "PREFECT_PROFILE"},
            "PREFECT_HOME": str(folder),
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        }
        if login:
            self._env["PREFECT_SERVER_API_AUTH_STRING"] = login
        self.start()

    def start(self) -> None:
        """The socket stays ours, so requests queue while the server starts, or starts again."""
        descriptor = self._listening.fileno()
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "evoshard.flows.service.server", str(descriptor)],
                env=self._env,
                cwd=self._folder,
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
        while self.is_alive:
            try:
                httpx.get(f"{self.url}/api/health", timeout=1, trust_env=False)
                return
            except httpx.TransportError:
                time.sleep(0.1)
        raise Refused(
            f"The Prefect server did not start; see {self.log_path}. If its database is damaged, "
            f"remove {self._folder}: the runs' own folders do not depend on it."
        )

    def stop(self) -> None:
        try:
            self._process.communicate(timeout=1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


@contextlib.contextmanager
def hosting(host: str, port: int, folder: Path, login: str | None) -> Iterator[Server]:
    """A server that is starting, with its database in `folder`."""
    check_exposure(host, login)
    # Whoever can write to the database can have commands run.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "serve.lock").acquire(blocking=False)
    except Timeout:
        raise Refused(
            f"Another `evoshard serve` is using {folder.parent}. Stop it, or start elsewhere."
        ) from None
    with held, listen(host, port) as listening:
        server = Server(listening, folder, login)
        try:
            yield server
        finally:
            server.stop()
