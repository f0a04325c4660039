"""What the benchmarks of the SWE-bench family have in common."""

import dataclasses
import functools
import re
import shlex
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from evoshard.errors import Fault
from evoshard.files.diffs import FileChange, file_changes, mended
from evoshard.files.stored import digest
from evoshard.sandboxes.base import Completed, Sandbox, SandboxSpec
from evoshard.suites.base import Verdict
from evoshard.suites.columns import text_in
from evoshard.suites.copies import mask_copies
from evoshard.suites.official_harness import harness
from evoshard.suites.swebench import (
    END,
    NO_RESULTS,
    START,
    TEST_LISTS,
    SweBench,
    SweBenchInstance,
    swebench_instance,
)

Fields = dict[str, Any]
Failures = Sequence[Sequence[str]]
"""The tests of FAIL_TO_PASS that count as failed, and those of PASS_TO_PASS."""

SAVE_PATCH = 'patch=$EVOSHARD_SCRATCH/patch.diff; cat >"$patch"; exec </dev/null\n'
FUZZY_PATCH = 'patch --batch --fuzz=5 -p1 -i "$patch"'
_IMAGE_COLUMNS = ("image", "docker_image", "image_name")
# A test that did not pass, in the words of `pytest -v`, of `pytest -rA` and of unittest.
_NOT_PASSED = re.compile(
    r"^(?:(\S+) (?:SKIPPED|FAILED|ERROR)\b|SKIPPED (\S+)|(\w+ \(\S+\)) \.\.\. skipped)", re.M
)
_TEST_FILE = re.compile(r"(^|/)(tests?|specs?|__tests__)/|[._](test|spec)\.\w+$")
_READS_HISTORY = re.compile(r"\bgit\b.*\b(checkout|show|restore|reset|revert)\b.*\borigin/\w")


@dataclass(frozen=True, kw_only=True)
class FamilyInstance(SweBenchInstance):
    """Its `data` has what its family needs beside the columns of SWE-bench."""

    missing: tuple[str, ...] = ()
    """The columns that its family needs, and its row lacks."""
    reset_tests: tuple[str, ...] = ()
    """The files that the harness puts back before the tests run."""
    solved_commit: str = ""
    """A commit with the answer, which the image has to keep while the tests run."""

    @functools.cached_property
    def fingerprint(self) -> str:
        shared = super().fingerprint
        return digest(shared, dict(self.data)) if self.data else shared

    @property
    def base(self) -> str:
        return "HEAD"

    @property
    def replaced_tests(self) -> Collection[str]:
        return self.reset_tests

    def blocked(self, log: str) -> list[str]:
        """Data sets leave out the content of binary files, so those never apply."""
        texts = {path for each in self.test_changes if each.lines for path in each.paths}
        return [path for path in super().blocked(log) if path in texts]

    def tests_in_the_way(self, log: bytes) -> Collection[str]:
        return {*super().tests_in_the_way(log)} - {*self.reset_tests}

    def is_open_test(self, path: str) -> bool:
        if not self.test_paths and not path.endswith((".py", ".go")):
            return bool(_TEST_FILE.search(path))  # In other languages SWE-smith puts none back.
        graded = {path for name in TEST_LISTS for path in files_of(self.row[name])}
        return path in graded - {*self.reset_tests, *self.test_paths}

    def contradicts(self, log: bytes) -> bool:
        """Harnesses from before swebench 5 do not count a skipped test as failed."""
        found = _NOT_PASSED.finditer(log.decode(errors="replace"))
        names = {name for match in found for name in match.groups()}
        return super().contradicts(log) or not names.isdisjoint(self.row["FAIL_TO_PASS"])

    def borrows_answer(self, line: str) -> bool:
        names_commit = self.solved_commit and self.solved_commit[:7] in line
        return bool(names_commit or _READS_HISTORY.search(line))


class Family(SweBench):
    """Rows without an eval script. A subclass writes that script, and reads its output."""

    title: ClassVar[str]
    needs: ClassVar[tuple[str, ...]]
    """The columns without which a row cannot be scored, beside its statement and test lists."""
    apply_command: ClassVar[str] = (
        f'{SAVE_PATCH}git apply --verbose "$patch" || '
        f'git apply --verbose --reject "$patch" || {FUZZY_PATCH}'
    )
    """By default as in swebench 3 and 4, which reset nothing between their tries."""

    @staticmethod
    @abstractmethod
    def claims(fields: Fields) -> bool:
        """Whether the row bears a mark that rows of the other families do not."""

    @classmethod
    @abstractmethod
    def details(cls, instance: FamilyInstance, fields: Fields) -> Fields:
        """The fields of the instance that its family fills in its own way."""

    @abstractmethod
    def commands(self, instance: SweBenchInstance) -> list[str]:
        """The lines of the eval script, with the markers around the tests."""

    @abstractmethod
    def official(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        """The harness's verdict on tests that ended in time."""

    def check(self, instance: SweBenchInstance) -> None:
        """Raise Fault, with the remedy, if the harness cannot score a row that is complete."""
        self.commands(instance)

    @classmethod
    def read_row(cls, fields: Fields, place: str) -> FamilyInstance:
        fields = lower_case(fields)
        if isinstance(fields.get("difficulty"), dict):  # The size of the gold patch.
            fields["difficulty"] = None
        plain = swebench_instance(fields | {"log_parser": None, "image": image_in(fields)}, place)
        instance = FamilyInstance(
            **{each.name: getattr(plain, each.name) for each in dataclasses.fields(plain)},
            missing=tuple(each for each in (*cls.needs, *TEST_LISTS) if not has(fields, each)),
            reset_tests=tuple(_old_paths(plain.test_changes)),
        )
        # Flags only ask which files the tests are given.
        tests = " ".join(["pytest", *instance.test_paths])
        usual: Fields = {"test_command": tests, "apply_command": cls.apply_command}
        return dataclasses.replace(instance, **usual | cls.details(instance, fields))

    def lacking(self, missing: Sequence[str]) -> str:
        return f"the rows look like {self.title}'s, but have no {', '.join(missing)}. Add that."

    def obstacle(self, instance: SweBenchInstance, sandbox: type[Sandbox]) -> str | None:
        assert isinstance(instance, FamilyInstance)
        if instance.missing:
            return self.lacking(instance.missing)
        if not instance.image:
            return "the rows name no image. Give it as image, or leave these tasks out with --ids."
        if not sandbox.runs_images:
            return f"{self.title} tasks run in their own images. Use --sandbox docker."
        if flaw := instance.flaw_of_tests():
            return flaw
        try:
            self.check(instance)
        except Fault as fault:
            return str(fault)
        return None

    def sandbox_spec(self, instance: SweBenchInstance, spec: SandboxSpec) -> SandboxSpec:
        return spec

    def prepare(self, instance: SweBenchInstance, sandbox: Sandbox) -> None:
        sandbox.chore(f"find the repository of a {self.title} image", "git rev-parse HEAD")

    def prepare_for_agent(self, instance: SweBenchInstance, sandbox: Sandbox) -> None:
        """Also mask exact copies of the solved files. The workspace removes later commits."""
        self.prepare(instance, sandbox)
        gold = mended(instance.gold_patch or b"")
        if not (paths := _old_paths(file_changes(gold))):
            return
        solved = f"{sandbox.scratch}/solved"
        script = (
            f"mkdir {solved}\n"
            f"{{ tar -cf - -- {shlex.join(paths)} || true; }} </dev/null | tar -xf - -C {solved}\n"
            # A gold patch that does not fit is for `check` to report.
            f"(cd {solved}; git init -q; git apply --reject) || true\n"
            f"{mask_copies(paths, solved)}rm -rf {solved}"
        )
        sandbox.chore("remove the copies of the solved files", script, stdin=gold)

    def eval_script(self, instance: SweBenchInstance) -> str:
        lines = harness("utils").record_test_exit_code(self.commands(instance))
        return "\n".join(["#!/bin/bash", *lines, ""])

    def _grade(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        return instance.grade(tests, functools.partial(self.official, instance))


def _old_paths(changes: Sequence[FileChange]) -> list[str]:
    """The files that have to be there before a patch: those that it edits, deletes or moves."""
    is_added = [each.is_new and each.old_path in ("", each.path) for each in changes]
    return [each.old_path for each, added in zip(changes, is_added, strict=True) if not added]


def has(fields: Fields, column: str) -> bool:
    """A table that joins several benchmarks has null in the columns of the others."""
    return fields.get(column) not in (None, "")


def lower_case(fields: Fields) -> Fields:
    return {name if name in TEST_LISTS else name.lower(): value for name, value in fields.items()}


def image_in(fields: Fields) -> str:
    """The image that the row itself names, if any."""
    names = (fields.get(column) for column in _IMAGE_COLUMNS)
    return next((name.strip() for name in names if name and isinstance(name, str)), "")


def published_image(namespace: str, instance_id: str, separator: str = "_1776_") -> str:
    """Registries take no double underscore, so each publisher puts something else in its place."""
    return f"{namespace}/sweb.eval.x86_64.{instance_id.lower().replace('__', separator)}:latest"


def statement_with(fields: Fields, place: str, **headings: str) -> str:
    """The problem statement, and after it each of these columns that is filled."""
    texts = {heading: text_in(fields, column, place) for column, heading in headings.items()}
    parts = [f"{heading}:\n{text}" for heading, text in texts.items() if text.strip()]
    return "\n\n".join([text_in(fields, "problem_statement", place), *parts])


def files_of(tests: Sequence[str]) -> list[str]:
    """The files in the names of pytest's tests."""
    return sorted({name.partition("::")[0] for name in tests if "::" in name})


def marked(*commands: str) -> list[str]:
    """Test commands between the markers, which `set -x` prints."""
    return [f": '{START}'", *commands, f": '{END}'"]


def fed(command: str, text: str) -> str:
    """A command that is given the text and one more newline on its standard input."""
    return f"{command} <<'END_OF_TEST_PATCH'\n{text}\nEND_OF_TEST_PATCH"


def between_markers(tests: Completed) -> str | None:
    """The tests' own output, with the line ends that a harness sees after reading its log file."""
    text = re.sub(r"\r\n?", "\n", tests.text)
    return text.split(START)[1].split(END)[0] if START in text and END in text else None


def failures_in(instance: SweBenchInstance, statuses: Mapping[str, str]) -> Failures:
    """The rule of swebench 2 to 4: a test fails if it is missing, failed or errored."""
    return [
        [test for test in instance.row[name] if statuses.get(test) in (None, "FAILED", "ERROR")]
        for name in TEST_LISTS
    ]


def verdict_of(tests: Completed, failures: Failures | None) -> Verdict:
    if failures is None:
        return Verdict.of(tests, detail=NO_RESULTS)
    fixes, others = failures
    failed = (*fixes, *others)
    return Verdict.of(tests, not failed, failed_tests=failed, broken_tests=len(others))
