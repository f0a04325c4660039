"""A temporary folder on this machine. It is not isolated: commands can do all that the user can."""

import contextlib
import functools
import os
import secrets
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from evoshard.errors import Refused, listing
from evoshard.files.stored import digest
from evoshard.sandboxes.base import COMMAND_MARK, Provider, Sandbox, Spec
from evoshard.sandboxes.output import BoundedOutput

# No other variable is passed on, so that keys and tokens stay out.
_INHERITED = ("HOME", "USER", "LOGNAME", "VIRTUAL_ENV", "CONDA_PREFIX")
_POLL_SECONDS = 0.05


def _search_path() -> str:
    """The user's PATH. Unless an environment is active, `python` is the one that runs evoshard."""
    path = os.environ.get("PATH", os.defpath)
    if os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        return os.pathsep.join([path, str(Path(sys.executable).parent)])
    return os.pathsep.join([str(Path(sys.executable).parent), path])


class LocalSandbox(Sandbox):
    def __init__(self, *, as_user: bool = False) -> None:
        """With `as_user`, commands get the user's whole environment, keys included."""
        self._root = Path(tempfile.mkdtemp(prefix="evoshard-")).resolve()
        for name in ("repo", "scratch", "tmp"):
            (self._root / name).mkdir()
        self._mark = secrets.token_hex(8)
        self._running: set[int] = set()
        if as_user:
            # Git's variables could point a command at another repository.
            env = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "PREFECT_"))}
        else:
            env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
                "PATH": _search_path(),
                "LANG": "C.UTF-8",
                "GIT_CONFIG_GLOBAL": os.devnull,
                "GIT_CONFIG_NOSYSTEM": "1",
            }
        self._env = env | {
            "TMPDIR": str(self._root / "tmp"),
            "EVOSHARD_SCRATCH": str(self._root / "scratch"),
            "GIT_CEILING_DIRECTORIES": str(self._root),
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def _execute(
        self,
        command: str,
        timeout: float,
        stdin: bytes,
        env: Mapping[str, str],
        activate: bool,
        output: BoundedOutput,
    ) -> tuple[int | None, float]:
        mark = f"{self._mark}-{secrets.token_hex(4)}"
        started = time.monotonic()
        with tempfile.TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            process = subprocess.Popen(
                ["bash", "-c", command],
                cwd=self._root / "repo",
                env={**self._env, **env, COMMAND_MARK: mark},
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._running.add(process.pid)
        with process:
            exit_code = self._follow(process, started + timeout, output)
            seconds = time.monotonic() - started
            if exit_code is None:
                _kill({process.pid}, mark)
        self._running.discard(process.pid)
        return exit_code, seconds

    def _follow(
        self, process: subprocess.Popen[bytes], deadline: float, output: BoundedOutput
    ) -> int | None:
        """Collect output until the command ends. A child that keeps the pipe is not waited for."""
        assert process.stdout
        pipe = select.poll()
        pipe.register(process.stdout, select.POLLIN)
        while not self.closed and time.monotonic() < deadline:
            ended = process.poll() is not None
            if pipe.poll(0 if ended else _POLL_SECONDS * 1000):
                # One read empties a pipe, so all that the command wrote is in by its end.
                chunk = os.read(process.stdout.fileno(), 1 << 20)
                output.write(chunk)
                if not chunk:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        return process.wait(_POLL_SECONDS)
            if ended:
                return process.returncode
        return None

    def end_processes(self) -> None:
        _kill(set(self._running), self._mark)

    def _destroy(self) -> None:
        self.end_processes()
        shutil.rmtree(self._root, ignore_errors=True)


def _kill(groups: set[int], mark: str) -> None:
    """Kill the process groups, and every process whose mark begins with `mark`."""
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    # A process may fork between the look and the kill, so look again after any find.
    for _ in range(10):
        found = False
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get(COMMAND_MARK, "").startswith(mark):
                    process.kill()
                    found = True
        if not found:
            return


class LocalProvider(Provider):
    kind = "local"

    def check(self) -> None:
        if missing := [tool for tool in ("bash", "git", "tar") if not shutil.which(tool)]:
            raise Refused(f"The local sandbox needs {listing(missing)}. Install what is missing.")

    def digest(self, image: str) -> str:
        return self._environment

    @functools.cached_property
    def _environment(self) -> str:
        """Changes with the Python in use and its packages, so an install voids old verdicts."""
        path = _search_path()
        python = Path(shutil.which("python", path=path) or sys.executable)
        packages = python.parent.parent.glob("lib/python*/site-packages/*-info")
        return "local:" + digest(
            path,
            str(python.resolve()),
            sorted(package.name for package in packages),
            shutil.which("patch", path=path),
        )

    def _create(self, spec: Spec) -> Sandbox:
        return LocalSandbox()
