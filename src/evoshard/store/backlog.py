"""Writes to a bucket that must not hold up an agent, whose time is running."""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from evoshard.errors import EvoshardError, Refused, WorkRemains
from evoshard.store.bucket import Away, Bucket, Denied
from evoshard.threads import AT_ONCE

_FLUSH_SECONDS = 3.0
_MOMENT_SECONDS = 0.5


class _Waiting(NamedTuple):
    data: bytes
    appends: bool


class Backlog:
    """Keeps them in memory, and sends them every few seconds for as long as there are any."""

    def __init__(self, bucket: Bucket, put: Callable[[str, bytes], object]) -> None:
        self._bucket, self._put = bucket, put
        self._waiting: dict[str, _Waiting] = {}
        self._changing = threading.Lock()
        self._sending = [threading.Lock() for _ in range(AT_ONCE)]
        self._has_sender = False
        atexit.register(self.flush_if_possible, "")

    def write(self, key: str, data: bytes) -> None:
        """Wait a moment for it to arrive, since it may be a paid answer of a model."""
        self._add(key, lambda _: _Waiting(data, appends=False))
        sending = threading.Thread(target=self.flush_if_possible, args=(key,), daemon=True)
        sending.start()
        sending.join(_MOMENT_SECONDS)

    def append(self, key: str, data: bytes) -> None:
        self._add(key, lambda before: before._replace(data=before.data + data))

    def written(self, key: str) -> bytes | None:
        """The key's whole content, if that is waiting."""
        found = self._waiting.get(key)
        return found.data if found and not found.appends else None

    def flush(self, prefix: str) -> None:
        """Make one attempt to send what waits under the prefix."""
        for key in [each for each in list(self._waiting) if each.startswith(prefix)]:
            with self._sending[hash(key) % AT_ONCE]:
                if not (sent := self._whole(key)):
                    continue
                try:
                    self._put(key, sent.data)
                except (Away, Denied):
                    raise
                except (Refused, UnicodeError, WorkRemains):
                    pass  # The name is none for S3, or the lock is lost.
                with self._changing:
                    if self._waiting[key] is sent:
                        del self._waiting[key]

    def flush_if_possible(self, prefix: str) -> None:
        with contextlib.suppress(EvoshardError):
            if not self._bucket.is_away:
                self.flush(prefix)

    def _whole(self, key: str) -> _Waiting | None:
        """Turn what waits into the key's whole content, which does no harm if it is sent twice."""
        if (waiting := self._waiting.get(key)) and waiting.appends:
            before = self._bucket.get(key)
            with self._changing:
                if (waiting := self._waiting[key]).appends:
                    waiting = _Waiting((before.data if before else b"") + waiting.data, False)
                    self._waiting[key] = waiting
        return waiting

    def _add(self, key: str, change: Callable[[_Waiting], _Waiting]) -> None:
        with self._changing:
            self._waiting[key] = change(self._waiting.get(key, _Waiting(b"", appends=True)))
            if not self._has_sender:
                self._has_sender = True
                threading.Thread(target=self._keep_sending, daemon=True).start()

    def _keep_sending(self) -> None:
        while True:
            time.sleep(_FLUSH_SECONDS)
            with contextlib.suppress(EvoshardError):
                self._bucket.patiently(lambda: self.flush(""))
            with self._changing:
                if not self._waiting:
                    self._has_sender = False
                    return
