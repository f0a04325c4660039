"""Gets the verdict on an agent's work: from the cache, or by having its suite verify it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from evoshard.errors import Fault, Refused
from evoshard.files.stored import digest, home
from evoshard.sandboxes.base import Provider, Sandbox, SandboxSpec
from evoshard.scoring import patches
from evoshard.suites.base import Instance, Suite, Verdict

SCORING_VERSION = 1
"""Raise it with any change of ours that could change a verdict."""


def harness_version(suite: Suite) -> str:
    return f"{suite.grader}, evoshard scoring {SCORING_VERSION}"


class VerdictCache:
    """Verdicts by content, shared by all runs and processes on a machine.

    The time limit is not in the key. An entry serves each limit that would not change it.
    """

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or home() / "verdicts-1"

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


@dataclass(frozen=True)
class Scorer:
    suite: Suite
    sandboxes: Provider
    cache: VerdictCache
    reuse: bool = True
    """Whether to answer from the cache. New verdicts are stored either way."""
    reuse_timeouts: bool = True

    def score(
        self, instance: Instance, work: bytes, spec: SandboxSpec, timeout: float
    ) -> tuple[Verdict, bool]:
        """Verify a patch, or an archive of files, in a fresh sandbox.

        Returns the verdict, and whether it came from the cache. Our own failures raise Fault.
        """
        if not work.strip():
            return Verdict(status="empty_patch"), False
        image_digest = self.sandboxes.digest(spec.image)
        limits = (spec.cpus, spec.memory_bytes, spec.network)
        version = harness_version(self.suite)
        key = digest(instance.id, instance.fingerprint, image_digest, work, limits, version)
        with self.cache.holding(key):
            known = self.cache.get(key, timeout) if self.reuse else None
            if known and (self.reuse_timeouts or known.status != "timeout"):
                return known, True
            started = time.monotonic()
            with self.sandboxes.open(spec) as sandbox:
                self.suite.prepare(instance, sandbox)
                verdict = _put_in(instance, work, sandbox) or self.verify(
                    instance, sandbox, timeout
                )
            measured = {"image_digest": image_digest, "score_seconds": time.monotonic() - started}
            verdict = verdict.model_copy(update=measured)
            self.cache.put(key, verdict)
            return verdict, False

    def verify(self, instance: Instance, sandbox: Sandbox, timeout: float) -> Verdict:
        """Run the hidden tests in a sandbox that holds the work."""
        started = time.monotonic()
        verdict = self.suite.verify(instance, sandbox, timeout)
        if not isinstance(verdict, Verdict) or verdict.status == "error":
            raise Fault(f"{self.suite.name} gave no verdict on {instance.id}: {verdict!r:.300}")
        if not 0 <= (verdict.reward or 0) <= 1:
            raise Fault(f"{self.suite.name} gave the reward {verdict.reward}. Keep it from 0 to 1.")
        seconds = time.monotonic() - started
        measured: dict[str, object] = {
            "image_digest": self.sandboxes.digest(sandbox.spec.image),
            "score_seconds": seconds,
            "test_seconds": min(verdict.test_seconds or seconds, timeout),
        }
        if verdict.status == "timeout":
            detail = f"The tests were stopped after {timeout:g} s."
            measured |= {"test_seconds": timeout, "detail": detail}
        return verdict.model_copy(update=measured)


def _put_in(instance: Instance, work: bytes, sandbox: Sandbox) -> Verdict | None:
    """Returns the verdict on a patch that does not apply."""
    if instance.collect != "patch":
        sandbox.upload(work)
        return None
    applied, log = patches.apply(sandbox, work, instance.apply_command)
    failed = Verdict(status="patch_failed", detail="The patch does not apply.", log=log)
    return None if applied else failed
