"""Score a patch in a fresh sandbox, unless its verdict is known."""

import time
from dataclasses import dataclass

from evoshard.files.stored import digest
from evoshard.sandboxes.base import Provider, Sandbox, Spec
from evoshard.scoring import patches
from evoshard.scoring.cache import VerdictCache
from evoshard.scoring.verdict import Verdict
from evoshard.suites.base import Instance

SCORING_VERSION = 1
"""Raise it with any change of ours that could change a verdict."""


def harness_version(instance: Instance) -> str:
    return f"{instance.grader}, evoshard scoring {SCORING_VERSION}"


@dataclass(frozen=True)
class Scorer:
    sandboxes: Provider
    cache: VerdictCache
    timeout: float
    reuse: bool = True
    """Whether to answer from the cache. New verdicts are stored either way."""
    reuse_timeouts: bool = True

    def score(self, instance: Instance, patch: bytes, spec: Spec) -> tuple[Verdict, bool]:
        """Return the verdict, and whether it came from the cache. Our own failures raise Fault."""
        if not patch.strip():
            return Verdict(status="empty_patch"), False
        image_digest = self.sandboxes.digest(spec.image)
        limits = (spec.cpus, spec.memory_bytes, spec.network)
        key = digest(
            instance.id,
            instance.fingerprint,
            image_digest,
            patch,
            limits,
            harness_version(instance),
        )
        with self.cache.holding(key):
            known = self.cache.get(key, self.timeout) if self.reuse else None
            if known and (self.reuse_timeouts or known.status != "timeout"):
                return known, True
            started = time.monotonic()
            with self.sandboxes.open(spec) as sandbox:
                verdict = self._judge(instance, patch, sandbox)
            measured = {"image_digest": image_digest, "score_seconds": time.monotonic() - started}
            verdict = verdict.model_copy(update=measured)
            self.cache.put(key, verdict)
            return verdict, False

    def _judge(self, instance: Instance, patch: bytes, sandbox: Sandbox) -> Verdict:
        instance.prepare(sandbox)
        applied, log = patches.apply(sandbox, patch, instance.apply_command)
        if not applied:
            return Verdict(status="patch_failed", detail="The patch does not apply.", log=log)
        return _test(instance, sandbox, self.timeout)

    def verify(self, instance: Instance, sandbox: Sandbox, spec: Spec, timeout: float) -> Verdict:
        """Test the state that an agent left. No key could stand for that, so nothing is cached."""
        started = time.monotonic()
        verdict = _test(instance, sandbox, timeout)
        seconds, image_digest = time.monotonic() - started, self.sandboxes.digest(spec.image)
        return verdict.model_copy(update={"image_digest": image_digest, "score_seconds": seconds})


def _test(instance: Instance, sandbox: Sandbox, timeout: float) -> Verdict:
    tests = instance.test(sandbox, timeout)
    if tests.timed_out:
        return Verdict(
            status="timeout",
            reward=instance.reward_so_far(tests),
            detail=f"The tests were stopped after {timeout:g} s.",
            test_seconds=timeout,
            output_truncated=tests.truncated,
            log=tests.output,
        )
    grade = instance.grade(tests)
    return Verdict(
        status="resolved" if grade.resolved else "unresolved",
        reward=grade.reward,
        forged_reward=grade.forged_reward,
        failed_tests=grade.failed_tests,
        broken_tests=grade.broken_tests,
        detail=grade.detail,
        test_seconds=min(tests.seconds, timeout),
        output_truncated=tests.truncated,
        log=tests.output,
    )
