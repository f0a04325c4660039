"""Runs the visible tests in this process, on the repository as it is or with one file edited."""

from __future__ import annotations

import io
import os
import random
import sys
import unittest
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import walk_tb
from typing import Any, NamedTuple

from .guard import Guard, Runaway, limit_memory
from .importer import Importer
from .repository import Repository, UnsupportedError

MAX_STEPS_PER_TEST = 200_000


class Outcome(NamedTuple):
    name: str
    error: str | None
    traceback: list[tuple[str, int]]
    """Innermost frame first."""
    ran: dict[tuple[str, int], int]
    steps: int


class Runner:
    def __init__(self, repository: Repository, importer: Importer) -> None:
        self._paths = set(repository.python)
        self._modules = [path.removesuffix(".py").replace("/", ".") for path in repository.tests]
        self._importer = importer
        self._limit = MAX_STEPS_PER_TEST
        self.types: dict[tuple[str, str], set[str]] = {}
        self._recording = True
        with _silence():
            self.baseline = list(self._run({}, last=()))
        self._recording = False
        if not self.baseline:
            raise UnsupportedError("it has no tests that unittest can find")
        self.passing = {each.name for each in self.baseline if not each.error}
        self.failures = [each for each in self.baseline if each.error]
        # Many edits loop for ever, so they get only as many steps as a sound one could need.
        steps = [each.steps for each in self.baseline if each.error != "Runaway"]
        self._limit = min(self._limit, 5000 + 10 * max(steps, default=0))

    def failures_with(self, path: str, data: bytes) -> int | None:
        """How many tests fail with an edit, or None unless it mends a test and breaks none."""
        failed = mended = kept = 0
        with _silence():
            for outcome in self._run({path: data}, last=self.passing):
                if outcome.name not in self.passing:
                    failed += bool(outcome.error)
                    mended += not outcome.error
                elif outcome.error or not mended:
                    return None
                else:
                    kept += 1
        return failed if mended and kept == len(self.passing) else None

    def _run(self, edited: Mapping[str, bytes], last: Container[str]) -> Iterator[Outcome]:
        self._importer.reset(edited)
        random.seed(0)
        tests: list[unittest.TestCase] = []
        for module in self._modules:
            outcome = self._watch(module, partial(_collect, module, tests), MAX_STEPS_PER_TEST)
            if outcome and outcome.error:
                yield outcome
        for test in sorted(tests, key=lambda test: test.id() in last):
            # A suite of its own gives the test its class and module fixtures.
            if outcome := self._watch(test.id(), unittest.TestSuite([test]).run, self._limit):
                yield outcome

    def _watch(self, name: str, action: Callable[[_Result], object], limit: int) -> Outcome | None:
        """None stands for a skipped test, which is evidence of nothing."""
        result, guard = (
            _Result(),
            Guard(self._paths, limit, self.types if self._recording else None),
        )
        try:
            with guard:
                action(result)
        except unittest.SkipTest:
            return None
        except (Exception, SystemExit, Runaway):  # Importing edited code can raise anything.
            result.addError(None, sys.exc_info())
        if guard.steps > limit:
            result.error = "Runaway"
        if (result.skipped or result.expectedFailures) and not result.error:
            return None
        return Outcome(name, result.error, result.traceback, guard.ran, guard.steps)


class _Result(unittest.TestResult):
    """Keeps the type of the first error: messages are slow to format and can hold addresses."""

    def __init__(self) -> None:
        super().__init__()
        self.error: str | None = None
        self.traceback: list[tuple[str, int]] = []

    def addError(self, test: object, err: Any) -> None:
        if err and not self.error:
            self.error = err[0].__name__
            self.traceback = [(frame.f_code.co_filename, n) for frame, n in walk_tb(err[2])][::-1]

    def addFailure(self, test: object, err: Any) -> None:
        self.addError(test, err)

    def addSubTest(self, test: object, subtest: object, err: Any) -> None:
        self.addError(test, err)


@contextmanager
def open_runner(repository: Repository) -> Iterator[Runner]:
    """Takes over this process's imports. Tests run in a copy, since they may write files."""
    with TemporaryDirectory(prefix="repair-") as folder:
        copy = Path(folder).resolve()
        for path, data in repository.files.items():
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_bytes(data)
        folders = sorted({(copy / path).parent for path in repository.tests})
        roots = [copy, copy / "src", *(f for f in folders if not (f / "__init__.py").exists())]
        sys.path[:0] = map(str, roots)
        importer = Importer(copy, repository.files)
        sys.meta_path.insert(0, importer)
        sys.stdin = io.StringIO()
        limit_memory()
        os.chdir(copy)
        try:
            yield Runner(repository, importer)
        finally:
            os.chdir(repository.root)


def _collect(module: str, tests: list[unittest.TestCase], _: object) -> None:
    tests.extend(_flatten(unittest.TestLoader().loadTestsFromModule(import_module(module))))


def _flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from _flatten(test)
        else:
            yield test


@contextmanager
def _silence() -> Iterator[None]:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield
