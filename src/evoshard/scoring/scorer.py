"""Gets the verdict on an agent's work: from the cache, or by having its suite verify it."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evoshard.errors import Fault, Refused
from evoshard.files.stored import Stored, digest, home
from evoshard.files.text import anchored, size
from evoshard.files.urls import is_url
from evoshard.progress import logger
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import Sandbox, SandboxSpec
from evoshard.sandboxes.provider import Provider
from evoshard.scoring import patches
from evoshard.scoring.bytecode import KeptBytecode, LayerStore, Unusable
from evoshard.store.files import File
from evoshard.suites import evidence
from evoshard.suites.base import Instance, Suite, Verdict

SCORING_VERSION = 2
"""Raise it with any change of ours that could change a verdict."""


def harness_version(suite: Suite) -> str:
    return f"{suite.grader}, evoshard scoring {SCORING_VERSION}"


class VerdictCache:
    """Verdicts by content, shared by all runs on a machine, or by all that name one URL.

    The time limit is not in the key. An entry serves each limit that would not change it.
    A key whose verdicts have disagreed is flaky, and is never served again.
    """

    def __init__(self, root: Path | None = None) -> None:
        chosen = os.environ.get("EVOSHARD_VERDICT_CACHE")
        self.root = root or (anchored(Path(), chosen) if chosen else home()) / "verdicts-1"

    def check(self) -> None:
        File(self.root).check_writable()
        try:
            with self.holding("check"):
                pass
        except OSError as error:
            raise Refused(
                f"The cache {self.root} cannot be written: {error.strerror}. "
                "Set EVOSHARD_HOME, or EVOSHARD_VERDICT_CACHE, to a folder that can."
            ) from None

    @contextlib.contextmanager
    def holding(self, key: str) -> Iterator[None]:
        """Keep other threads and processes from scoring the same thing at the same time."""
        # Other machines are not kept out: that would cost more requests than it saves tests.
        here = home() / "verdicts-1" if is_url(self.root) else self.root
        with File(here, self._file(key, "lock").name).lock():
            yield

    def get(self, key: str, timeout: float) -> Verdict | None:
        if self.is_flaky(key):
            return None
        ended = self._file(key, "json").find(Verdict)
        if ended and (ended.test_seconds or 0) <= timeout:
            return ended
        cut_off = self._file(key, "timeout.json").find(Verdict)
        if cut_off and (cut_off.test_seconds or 0) >= timeout:
            return cut_off
        return None

    def put(self, key: str, verdict: Verdict) -> None:
        """Keep the verdict if the work alone decided it, and note if it contradicts another."""
        if verdict.tests_ran is False or evidence.is_overload(verdict.load_per_core):
            return
        ended, cut_off = self._file(key, "json"), self._file(key, "timeout.json")
        earlier = filter(None, (each.find(Verdict) for each in (ended, cut_off)))
        if any(_disagree(verdict, each) for each in earlier):
            self.mark_flaky(key)
        elif not verdict.in_doubt:
            (cut_off if verdict.status == "timeout" else ended).save(verdict)

    def mark_flaky(self, key: str) -> None:
        """`key` is that of one verdict, or a `task_key`."""
        self._file(key, "flaky").save(Stored())

    def is_flaky(self, key: str) -> bool:
        return self._file(key, "flaky").is_file()

    def _file(self, key: str, extension: str) -> File:
        return File(self.root, f"{key[:2]}/{key}.{extension}")


def task_key(instance: Instance, image_digest: str | None) -> str:
    """What the keys of all verdicts on one task have in common."""
    return digest(instance.id, instance.fingerprint, image_digest)


def _disagree(one: Verdict, other: Verdict) -> bool:
    first, second = sorted((one, other), key=lambda each: each.status == "timeout")
    if second.status != "timeout":
        return (first.status, first.reward) != (second.status, second.reward)
    return first.status != "timeout" and (first.test_seconds or 0) < (second.test_seconds or 0)


@dataclass(frozen=True)
class Scorer:
    suite: Suite
    sandboxes: Provider
    cache: VerdictCache
    reuse: bool = True
    """Whether to answer from the cache. New verdicts are stored either way."""
    reuse_timeouts: bool = True
    layers: LayerStore | None = None
    """Where bytecode is kept between scorings, if it is."""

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
        task = task_key(instance, image_digest)
        own = filter(None, [self.suite.verdict_key(instance)])
        key = digest(task, work, limits, harness_version(self.suite), *own)
        with self.cache.holding(key):
            reuse = self.reuse and not self.cache.is_flaky(task)
            known = self.cache.get(key, timeout) if reuse else None
            if known and (self.reuse_timeouts or known.status != "timeout"):
                return known, True
            started = time.monotonic()
            bytecode = None
            if self.layers and self.sandboxes.kind.runs_images and not spec.setup:
                bytecode = KeptBytecode(self.layers, self.suite, instance, task)
            try:
                verdict = self._in_fresh_sandbox(instance, work, spec, timeout, bytecode)
            except Unusable as cause:
                logger.debug("%s is scored without kept bytecode: %s", instance.id, cause)
                verdict = self._in_fresh_sandbox(instance, work, spec, timeout, None)
            measured = {"image_digest": image_digest, "score_seconds": time.monotonic() - started}
            verdict = verdict.model_copy(update=measured)
            if instance.secret_names:
                verdict = verdict.without(Secrets(instance.secret_names))
            self.cache.put(key, verdict)
            return verdict, False

    def _in_fresh_sandbox(
        self,
        instance: Instance,
        work: bytes,
        spec: SandboxSpec,
        timeout: float,
        bytecode: KeptBytecode | None,
    ) -> Verdict:
        with self.sandboxes.open(spec) as sandbox:
            self.suite.prepare(instance, sandbox)
            if bytecode:
                bytecode.gather(sandbox)
            if rejected := _put_in(self.suite, instance, work, sandbox):
                return rejected
            if bytecode:
                bytecode.install(sandbox)
            verdict = self.verify(instance, sandbox, timeout)
            if bytecode:
                bytecode.learn(sandbox, verdict)
            return verdict

    def verify(self, instance: Instance, sandbox: Sandbox, timeout: float) -> Verdict:
        """Run the hidden tests in a sandbox that holds the work."""
        # In the agent's own sandbox, it may have been the agent that ran out of memory.
        was_short = instance.in_place and sandbox.ran_out_of_memory()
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
        verdict = verdict.model_copy(update=measured)
        if verdict.status == "timeout":
            stopped = f"The tests were stopped after {timeout:g} s."
            verdict = verdict.noting(
                stopped, test_seconds=timeout, load_per_core=evidence.machine_load(timeout)
            )
        load = verdict.load_per_core
        if evidence.is_overload(load):
            verdict = verdict.noting(f"The machine had a load of {load} for each core.")
        if verdict.out_of_memory or (not was_short and sandbox.ran_out_of_memory()):
            verdict = _short_of_memory(verdict, sandbox)
        return verdict


def _short_of_memory(verdict: Verdict, sandbox: Sandbox) -> Verdict:
    """A limit is part of the test, and of the cache's key. With none, the machine is to blame."""
    verdict = verdict.model_copy(update={"out_of_memory": True})
    if verdict.resolved:
        return verdict
    if sandbox.runs_images and (limit := sandbox.spec.memory_bytes):
        remark = f"The tests ran past the memory limit of {size(limit)}."
        return verdict.noting(remark, tests_ran=True, in_doubt=False)
    return verdict.noting("The machine ran out of memory.", tests_ran=False)


def _put_in(suite: Suite, instance: Instance, work: bytes, sandbox: Sandbox) -> Verdict | None:
    """Returns the verdict on a patch that does not apply."""
    if instance.collect != "patch":
        suite.put_files(instance, sandbox, work)
        return None
    applied, log = patches.apply(sandbox, work, instance.apply_command)
    failed = Verdict(status="patch_failed", detail="The patch does not apply.", log=log)
    return None if applied else failed
