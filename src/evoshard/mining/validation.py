"""Runs a candidate's tests with and without its fix, twice over, as a run would score them."""

import contextlib
import dataclasses
import functools
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from evoshard.errors import BuildFailed, EvoshardError, Fault, counted, listing
from evoshard.files import archives
from evoshard.mining.models import Reason
from evoshard.sandboxes.base import Completed, SandboxSpec
from evoshard.sandboxes.provider import Provider
from evoshard.scoring import patches
from evoshard.suites import evidence, junit
from evoshard.suites.commits import CommitTree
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


class _Emptied(CommitTree):
    """A commit's files with nothing in them."""

    def archive(self) -> bytes:
        return archives.of(dict.fromkeys(self.files, b""))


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
        if required and not afters[-1].named("passed").issubset(befores[-1].results):
            with_fix, without = self._tests_in_the_code(instance, gold)
            without |= with_fix.intersection(befores[-1].results)
            required = _without_tests_of_the_fix(required, with_fix, without)
        return required

    def _tests_in_the_code(
        self, instance: CustomInstance, gold: bytes
    ) -> tuple[set[str], set[str]]:
        """The names that are reported without the commit's tests: with the fix, and without it.

        The old tests take their place. Those may load on one side only, hang, or lack a file that
        the command names, and then the commit's test files are there but empty.
        """
        start, hidden = instance.files, instance.hidden_tests
        assert isinstance(start, CommitTree) and isinstance(hidden, CommitTree)
        old = dataclasses.replace(hidden, commit=start.commit)
        for tests in (old, _Emptied(hidden.repository, hidden.commit, hidden.patterns)):
            changed = dataclasses.replace(instance, hidden_tests=tests)
            with contextlib.suppress(Dropped):  # No trial is scored with these tests.
                with_fix = self.run(changed, gold)
                if with_fix.named("passed"):
                    without = self.run(changed, b"")
                    if tests is not old or _load_alike(with_fix, without):
                        return set(with_fix.results), set(without.results)
        return set(), set()

    def run(self, instance: CustomInstance, patch: bytes) -> TestRun:
        """In a fresh sandbox. A fault of the machine is retried, and never drops a candidate."""
        step = functools.partial(self._run, instance, patch)
        return self._sandboxes.policy.persist(step, instance.id, self._out)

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
        raise Dropped("passes_before", detail if still else "", after.done.output)
    kept = passing.intersection(*(run.named("passed") for run in befores))
    varies = before.named("failed") ^ befores[0].named("failed")
    is_clean = not any(run.named("failed") for run in afters) and not varies & passing
    return RequiredTests(
        fail_to_pass=tuple(sorted(fixed)),
        pass_to_pass=tuple(sorted(kept)),
        all_pass=min(len(run.named("passed")) for run in afters) if is_clean else None,
    )


def _load_alike(one: TestRun, other: TestRun) -> bool:
    """A file that does not load is reported as one failure, in place of the tests in it."""
    failed = one.named("failed") | other.named("failed")
    return bool(other.results) and failed <= one.results.keys() & other.results.keys()


def _without_tests_of_the_fix(
    required: RequiredTests, with_fix: set[str], without: set[str]
) -> RequiredTests:
    """A test that the gold patch itself brings, such as a doctest, no other solution would have."""
    own = with_fix - without
    fixed = tuple(name for name in required.fail_to_pass if name not in own)
    if not fixed:
        told = f"The only new tests are in the fix itself: {listing(required.fail_to_pass, 3)}"
        raise Dropped("passes_before", told)
    count = required.all_pass
    if count:
        # Only the surplus: a test that the fix has moved to another line has a new name too.
        surplus = max(len(with_fix) - len(without), 0)
        count = max(count - surplus, len(fixed) + len(required.pass_to_pass))
    return required.model_copy(update={"fail_to_pass": fixed, "all_pass": count})


def _failing(before: TestRun, after: TestRun, passing: set[str]) -> set[str]:
    """Those of the tests that fail without the fix.

    One that is missing from the report counts only if something broke that the fix mends, such as
    an import or the build.
    """
    failed = before.named("failed")
    is_broken = before.done.exit_code and (not before.results or not after.done.exit_code)
    missing = passing.difference(before.results)
    is_mended = is_broken or failed - after.named("failed")
    return (passing & failed) | (missing if is_mended else set())
