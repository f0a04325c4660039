"""A temporary folder on this machine. It is not isolated: commands can do all that the user can."""

import contextlib
import functools
import os
import secrets
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from evoshard.errors import Refused, Stopped, listing
from evoshard.files.stored import digest
from evoshard.sandboxes import disk, processes
from evoshard.sandboxes.base import COMMAND_MARK, Provider, Sandbox, Spec
from evoshard.sandboxes.output import BoundedOutput

# No other variable is passed on, so that keys and tokens stay out.
_INHERITED = ("HOME", "USER", "LOGNAME", "VIRTUAL_ENV", "CONDA_PREFIX")
_POLL_SECONDS = 0.2


def _search_path() -> str:
    """The user's PATH. Unless an environment is active, `python` is the one that runs evoshard."""
    path = os.environ.get("PATH", os.defpath)
    if os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        return os.pathsep.join([path, str(Path(sys.executable).parent)])
    return os.pathsep.join([str(Path(sys.executable).parent), path])


class LocalSandbox(Sandbox):
    def __init__(self, owner: str = "", *, as_user: bool = False) -> None:
        """With `as_user`, commands get the user's whole environment, keys included."""
        self.owner = owner
        self._root = Path(tempfile.mkdtemp(prefix=_prefix(owner))).resolve()
        try:
            for name in ("repo", "scratch", "tmp"):
                (self._root / name).mkdir()
        except OSError:
            _remove(self._root)
            raise
        self.scratch = self._root / "scratch"
        """A folder that is removed with the sandbox, even after a crash."""
        self._mark = _prefix(owner) + secrets.token_hex(8)
        self._strangers = processes.running()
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
            "EVOSHARD_SCRATCH": str(self.scratch),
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
        if self.closed:
            raise Stopped
        (self._root / "repo").mkdir(exist_ok=True)  # An agent may have removed it.
        started = time.monotonic()
        with _input(stdin) as given:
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
        exit_code = None
        with process:
            try:
                exit_code = self._follow(process, started + timeout, output)
                seconds = time.monotonic() - started
            finally:
                if exit_code is None:
                    processes.kill(mark, {process.pid}, self._strangers)
                self._running.discard(process.pid)
        return exit_code, seconds

    def _follow(
        self, process: subprocess.Popen[bytes], deadline: float, output: BoundedOutput
    ) -> int | None:
        """Collect output until the command ends. A child that keeps the pipe is not waited for."""
        assert process.stdout
        pipe = select.poll()
        pipe.register(process.stdout, select.POLLIN)
        while not self.closed and (left := deadline - time.monotonic()) > 0:
            ended = process.poll() is not None
            ready = pipe.poll(0 if ended else min(left, _POLL_SECONDS) * 1000)
            self.check_room()
            if ready:
                # One read empties a pipe, so all that the command wrote is in by its end.
                chunk = os.read(process.stdout.fileno(), 1 << 20)
                output.write(chunk)
                if not chunk:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        return process.wait(min(left, _POLL_SECONDS))
            if ended:
                return process.returncode
        return None

    def check_room(self) -> None:
        disk.check_room(self._root.parent)

    def end_processes(self) -> None:
        processes.kill(self._mark, set(self._running), self._strangers)

    def _destroy(self) -> None:
        self.end_processes()
        _remove(self._root)


def remove_leaked(owner: str) -> None:
    """End the processes, and remove the folders, of all the owner's sandboxes."""
    processes.kill(_prefix(owner))
    for root in Path(tempfile.gettempdir()).glob(_prefix(owner) + "*"):
        _remove(root)


def _prefix(owner: str) -> str:
    return f"evoshard-{digest(owner)[:16]}-"


def _remove(root: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    if root.is_dir() and not root.is_symlink():  # Tools such as Go leave read-only folders.
        subprocess.run(["chmod", "-R", "u+rwX", root], capture_output=True, check=False)
        shutil.rmtree(root, ignore_errors=True)


@contextlib.contextmanager
def _input(data: bytes) -> Iterator[IO[bytes] | int]:
    if not data:
        yield subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file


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

    def remove_leaked(self, owner: str) -> None:
        remove_leaked(owner)

    def _create(self, spec: Spec) -> Sandbox:
        return LocalSandbox(spec.owner)
