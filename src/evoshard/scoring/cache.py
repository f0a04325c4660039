"""Verdicts by content, shared by all runs and processes on a machine."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from evoshard.errors import Refused
from evoshard.files.stored import FORMAT_VERSION, home
from evoshard.scoring.verdict import Verdict


class VerdictCache:
    """The time limit is not in the key. An entry serves each limit that would not change it."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or home() / f"verdicts-{FORMAT_VERSION}"

    def check(self) -> None:
        try:
            with self.holding("check"):
                pass
        except OSError as error:
            raise Refused(
                f"The cache {self.root} cannot be written: {error.strerror}. "
                "Set EVOSHARD_HOME to a folder that can."
            ) from None

    @contextlib.contextmanager
    def holding(self, key: str) -> Iterator[None]:
        """Keep other threads and processes from scoring the same thing at the same time."""
        with FileLock(self._path(key, "lock")):
            yield

    def get(self, key: str, timeout: float) -> Verdict | None:
        ended = Verdict.load_if_whole(self._path(key, "json"))
        if ended and (ended.test_seconds or 0) <= timeout:
            return ended
        cut_off = Verdict.load_if_whole(self._path(key, "timeout.json"))
        if cut_off and (cut_off.test_seconds or 0) >= timeout:
            return cut_off
        return None

    def put(self, key: str, verdict: Verdict) -> None:
        verdict.save(self._path(key, "timeout.json" if verdict.status == "timeout" else "json"))

    def _path(self, key: str, extension: str) -> Path:
        return self.root / key[:2] / f"{key}.{extension}"
