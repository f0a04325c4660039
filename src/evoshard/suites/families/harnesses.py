"""Publishers' code that cannot be imported here, since it too goes by the name `swebench`.

Each harness lies in a folder of its own, and answers from a process that runs `bridge.py`.
"""

import contextlib
import functools
import json
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from evoshard.errors import Fault, Refused, TransientFault
from evoshard.files import atomic
from evoshard.files.stored import digest, home
from evoshard.redaction import Secrets

_INSTALL_SECONDS = 600
_starting = threading.Lock()


class Harness(ABC):
    folder: Path

    @property
    @abstractmethod
    def version(self) -> str:
        """Its name and what tells it from another version. Cached verdicts are keyed by it."""

    @abstractmethod
    def require(self) -> Path:
        """Its folder. Raises Fault, with the remedy, if it cannot be had."""

    def call(self, function: str, *arguments: object) -> Any:
        """Call a function of `bridge.py`. Whatever that raises becomes a Fault."""
        with _starting:
            bridge = _bridge(self.require().resolve(), self.version)
        return bridge.call(function, arguments)


class Release(Harness):
    """Packages that are installed at first use. Those that they depend on are swebench 5's too."""

    def __init__(self, *requirements: str) -> None:
        self._requirements = requirements
        self.folder = home() / "harnesses" / "+".join(requirements).replace("==", "-")
        self._failure = ""

    @property
    def version(self) -> str:
        return " with ".join(self._requirements).replace("==", " ")

    def require(self) -> Path:
        if not self._failure:
            try:
                atomic.fill_cache(self.folder, self._install)
            except (Refused, subprocess.SubprocessError) as error:
                said = Secrets().hidden(str(getattr(error, "stderr", None) or error))
                self._failure = " ".join(said.split())[-300:]
        if not self.folder.is_dir():
            raise Fault(
                f"{self.version} could not be installed ({self._failure}). Check the network, or "
                f"run: pip install --no-deps --target {self.folder} {' '.join(self._requirements)}"
            )
        return self.folder

    def _install(self, folder: Path) -> None:
        uv = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--no-deps"]
        subprocess.run(
            [*uv, "--link-mode", "copy", "--target", str(folder), *self._requirements],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=_INSTALL_SECONDS,
            check=True,
        )


class Clone(Harness):
    """A repository that has no release. The user clones it, and so decides which code runs."""

    def __init__(self, url: str, *patterns: str) -> None:
        """`patterns` match the files that decide a verdict."""
        self._url, self._patterns = url, patterns
        self.folder = home() / "harnesses" / url.rpartition("/")[2]

    @functools.cached_property
    def _content(self) -> str | None:
        paths = [path for pattern in self._patterns for path in self.folder.glob(pattern)]
        files = {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}
        return digest(files)[:12] if files else None

    @property
    def version(self) -> str:
        return f"{self.folder.name} {self._content or 'missing'}"

    def require(self) -> Path:
        if not self._content:
            raise Fault(
                f"their harness is not here, and has no release to install. Get it with: "
                f"git clone {self._url} {self.folder}"
            )
        return self.folder


class _Bridge:
    """A process that is started when needed, and ends when its standard input is closed."""

    def __init__(self, folder: Path, version: str) -> None:
        self._folder, self._version = folder, version
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def call(self, function: str, arguments: tuple[object, ...]) -> Any:
        with self._lock:
            # An exchange that is interrupted leaves no process whose next answer would be stale.
            process, self._process, line = self._process or self._start(), None, ""
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps([function, arguments]), file=process.stdin, flush=True)
                line = process.stdout.readline()
            if not line.endswith("\n"):
                raise TransientFault(f"{self._version} ended with status {process.wait()}.")
            self._process = process
        answer = json.loads(line)
        if "error" in answer:
            raise Fault(f"{self._version} failed with {answer['error']}. Check the rows.")
        return answer["result"]

    def _start(self) -> subprocess.Popen[str]:
        script = Path(__file__).with_name("bridge.py")
        return subprocess.Popen(
            [sys.executable, "-P", "-B", "-X", "utf8", script, self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # After Ctrl-C, the trials in hand still need it.
        )


_bridge = functools.cache(_Bridge)
