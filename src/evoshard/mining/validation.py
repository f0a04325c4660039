"""Runs a candidate's tests with and without its fix, twice over, as a run would score them."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from evoshard.errors import BuildFailed, EvoshardError, Fault, counted, listing
from evoshard.mining.models import Reason
from evoshard.sandboxes.base import Completed, SandboxSpec
from evoshard.sandboxes.provider import Provider
from evoshard.scoring import patches
from evoshard.suites import evidence, junit
from evoshard.suites.custom import CustomInstance, CustomSuite, is_missing
from evoshard.suites.task_file import RequiredTests


class Dropped(EvoshardError):
    """The candidate makes no task."""

    def __init__(self, reason: Reason, detail: str = "", log: bytes = b"") -> None:
        super().__init__(detail)
        self.reason, self.detail, self.log = reason, detail, log


@dataclass(frozen=True)
class TestRun:
    """Of one run of the tests."""

    done: Completed
    results: dict[str, junit.Result]
    """Empty if the command wrote no JUnit XML."""

    def named(self, result: junit.Result) -> set[str]:
        return {name for name, own in self.results.items() if own == result}

    @property
    def works(self) -> bool:
        return bool(self.named("passed")) if self.results else self.done.exit_code == 0

    @property
    def ending(self) -> str:
        if failed := sorted(self.named("failed")):
            return f"failed: {listing(failed, 3)}"
        last = self.done.text.strip().rpartition("\n")[2][:200]
        return f"exit status {self.done.exit_code}{': ' if last else ''}{last}"


class Validator:
    def __init__(self, suite: CustomSuite, sandboxes: Provider, out: Path, timeout: float) -> None:
        self._suite, self._sandboxes, self._out, self._timeout = suite, sandboxes, out, timeout
        self.owner = f"mine {out.resolve()}"
        self._building = defaultdict[str, threading.Lock](threading.Lock)
        self._failed_setups: dict[str, Dropped] = {}

    def validate(self, instance: CustomInstance, gold: bytes) -> RequiredTests | None:
        """The tests that a solution has to pass; None if the exit status decides.

        Raises Dropped, after as few runs as it takes to know.
        """
        afters, befores = [], []
        for is_second in (False, True):
            try:
                afters.append(after := self.run(instance, gold))
                if not after.works:
                    raise Dropped("fails_after", after.ending, after.done.output)
                befores.append(self.run(instance, b""))
                required = _required(afters, befores)
            except Dropped as drop:
                if is_second and drop.reason in ("fails_after", "passes_before"):
                    raise Dropped("flaky", drop.detail, drop.log) from None
                raise
        return required

    def run(self, instance: CustomInstance, patch: bytes) -> TestRun:
        """In a fresh sandbox. A fault of the machine is retried, and never drops a candidate."""
        policy = self._sandboxes.policy
        return policy.with_backoff(
            lambda: policy.through_outages(
                lambda: self._run(instance, patch), instance.id, self._out
            )
        )

    def _run(self, instance: CustomInstance, patch: bytes) -> TestRun:
        if drop := self._failed_setups.get(instance.version):
            raise drop
        spec = SandboxSpec(instance.image or "", instance.workdir, self.owner)
        try:
            with self._building[spec.image]:
                if instance.recipe:
                    self._sandboxes.recipes[spec.image] = instance.recipe
                self._sandboxes.digest(spec.image)
            with self._sandboxes.open(spec) as sandbox:
                self._suite.prepare(instance, sandbox)
                applied, log = patches.apply(sandbox, patch) if patch else (True, b"")
                if not applied:
                    raise Dropped("patch_fails", log=log)
                done = self._suite.run_tests(instance, sandbox, self._timeout)
                if done.timed_out:
                    side = "with" if patch else "without"
                    raise Dropped("timeout", f"{self._timeout:g} s {side} the fix", done.output)
                if signal := evidence.killer(done.exit_code):
                    raise Dropped("killed", signal, done.output)
                return TestRun(done, junit.collect(sandbox))
        except BuildFailed as failure:
            if evidence.outage(told := str(failure)) not in (None, "(from versions: none)"):
                raise Fault(told) from None
            drop = Dropped("setup_fails", told, told.encode())
            raise self._failed_setups.setdefault(instance.version, drop) from None


def _required(afters: list[TestRun], befores: list[TestRun]) -> RequiredTests | None:
    """Only a test whose result never varies on either side is required."""
    after, before = afters[-1], befores[-1]
    if not before.results and is_missing(before.done):
        raise Dropped("cannot_start", before.ending, before.done.output)
    if not all(run.results for run in afters):
        if failing := next((run for run in afters if run.done.exit_code), None):
            raise Dropped("fails_after", failing.ending, failing.done.output)
        if any(run.done.exit_code == 0 for run in befores):
            raise Dropped("passes_before", log=before.done.output)
        return None
    passing = set.intersection(*(run.named("passed") for run in afters))
    fixed = set.intersection(*(_failing(run, after, passing) for run in befores))
    if not fixed:
        still = sorted(after.named("failed"))
        detail = f"{counted(len(still), 'test')} failed with it too: {listing(still, 3)}"
        raise Dropped("passes_before", detail * bool(still), after.done.output)
    kept = passing.intersection(*(run.named("passed") for run in befores))
    varies = before.named("failed") ^ befores[0].named("failed")
    is_clean = not any(run.named("failed") for run in afters) and not varies & passing
    return RequiredTests(
        fail_to_pass=tuple(sorted(fixed)),
        pass_to_pass=tuple(sorted(kept)),
        all_pass=min(len(run.named("passed")) for run in afters) if is_clean else None,
    )


def _failing(before: TestRun, after: TestRun, passing: set[str]) -> set[str]:
    """Those of the tests that fail without the fix.

    One that is missing from the report counts only if something broke that the fix mends, such as
    an import or the build. A report does not tell those from a doctest that the fix adds.
    """
    failed = before.named("failed")
    is_broken = before.done.exit_code and (not before.results or not after.done.exit_code)
    missing = passing.difference(before.results)
    return passing & failed | (missing if is_broken or failed - after.named("failed") else set())
