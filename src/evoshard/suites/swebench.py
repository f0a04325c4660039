"""SWE-bench rows, tested by their own eval script and graded by the official package."""

import dataclasses
import functools
import importlib.metadata
import re
import shlex
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from evoshard.errors import Fault, Refused, listing, suggestion
from evoshard.files.diffs import FileChange, file_changes
from evoshard.files.stored import digest
from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Sandbox, SandboxSpec
from evoshard.suites import evidence
from evoshard.suites.base import Instance, Verdict
from evoshard.suites.columns import TableSuite, decoded, list_in, text_in
from evoshard.suites.official_harness import harness

TEST_LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
NO_RESULTS = "The grader found no valid test results in the output."
VERSION_5_COLUMNS = ("image", "eval_script", "log_parser", "eval_type")
_TEXT_COLUMNS = ("repo", "version", "problem_statement", "patch", "test_patch", "base_commit")
# A failure in the words of pytest, of unittest and of SymPy's runner.
_FAILURE = re.compile(
    r"^(?:(?:FAILED|ERROR) (\S+)|(?:FAIL|ERROR): (\w+ \(\S+\))\s*$|(test_\w+) [FE]\b)", re.M
)
START, END = ">>>>> Start Test Output", ">>>>> End Test Output"
_GIT_ERROR = re.compile(r"^error: (?!pathspec ).*", re.M)


@functools.cache
def _grader() -> str:
    return f"swebench {importlib.metadata.version('swebench')}"


@dataclass(frozen=True, kw_only=True)
class SweBenchInstance(Instance):
    row: dict[str, Any]

    @functools.cached_property
    def fingerprint(self) -> str:
        columns = ("eval_script", "log_parser", "eval_type", "test_patch", "base_commit")
        return digest(self.repo, self.version, [self.row[each] for each in columns + TEST_LISTS])

    def flaw(self) -> str | None:
        """Why its row cannot be scored, with the remedy."""
        if missing := [column for column in VERSION_5_COLUMNS if not self.row[column]]:
            return (
                f"the rows have no {', '.join(missing)}. Fill in the columns of swebench 5, or use "
                "a data set that has them, such as SWE-bench/SWE-bench_Verified (--tasks verified)."
            )
        if flaw := self.flaw_of_tests():
            return flaw
        known = {
            "log_parser": harness("log_parsers").PARSER_REGISTRY,
            "eval_type": [each.value for each in harness("constants").EvalType],
        }
        for column, choices in known.items():
            if (value := self.row[column]) not in choices:
                hint = suggestion(value, choices)
                return f"{_grader()} has no {column} {value}{hint}. Correct it, or upgrade."
        return None

    def flaw_of_tests(self) -> str | None:
        if not any(self.row[column] for column in TEST_LISTS):
            return "FAIL_TO_PASS and PASS_TO_PASS name no test, so any patch would pass. Fill them."
        if self.row["has_assets"]:
            return (
                "the tests need image_assets (SWE-bench Multimodal), which evoshard does not run."
            )
        return None

    def grade(
        self, tests: Completed, official: Callable[[Completed], Verdict] | None = None
    ) -> Verdict:
        """The official verdict, with what the log tells of how it came about.

        `official` gives that verdict, if another harness than swebench 5 decides it.
        """
        text = evidence.without_diffs(tests.text)
        # The script goes on after its tests, so their exit status is only in the log.
        status = harness("grading").parse_test_exit_code(text)
        if not tests.timed_out and evidence.killer(status):
            tests = dataclasses.replace(tests, exit_code=status)
        verdict = Verdict.of(tests) if tests.timed_out else (official or self._official)(tests)
        if blocked := self.blocked(text):
            verdict = verdict.noting(f"The hidden tests did not apply to {listing(blocked, 3)}.")
        if verdict.resolved or verdict.tests_ran is False:
            return verdict
        set_up, started, _ = text.partition(START)
        if not started or status in (126, 127):
            return verdict.noting("The test command never started.", tests_ran=False)
        cause = _environment_failure(text)
        if early := (cause and _environment_failure(set_up)) or evidence.outage(set_up):
            return verdict.noting(f"The set-up of the tests failed ({early}).", tests_ran=False)
        if cause:
            remark = f"swebench reports a failure of the environment ({cause})."
            ran = tests.timed_out or verdict.broken_tests is not None
            return verdict.noting(remark, in_doubt=True, tests_ran=ran)
        return verdict

    def _official(self, tests: Completed) -> Verdict:
        get_eval_report = harness("grading").get_eval_report
        prediction = {"instance_id": self.id, "model_patch": "applied"}
        # The grader opens the log in the locale's encoding, so that is how it is written.
        with tempfile.NamedTemporaryFile("w", errors="replace", newline="") as log:
            log.write(tests.text)
            log.flush()
            try:
                report = get_eval_report(self.test_spec(), prediction, log.name, True)[self.id]
            except Exception as error:
                raise Fault(f"{_grader()} failed on the test output: {error!r}") from error
        if "tests_status" not in report:
            return Verdict.of(tests, detail=NO_RESULTS)
        failed = [test for name in TEST_LISTS for test in report["tests_status"][name]["failure"]]
        broken = len(report["tests_status"]["PASS_TO_PASS"]["failure"])
        return Verdict.of(
            tests, report["resolved"], failed_tests=tuple(failed), broken_tests=broken
        )

    @functools.cached_property
    def test_changes(self) -> list[FileChange]:
        return file_changes(self.row["test_patch"].encode(errors="replace"))

    def blocked(self, log: str) -> list[str]:
        """The files at which the test patch failed. It applies as a whole, or not at all."""
        errors = "\n".join(_GIT_ERROR.findall(log))
        return [p for p in self.test_paths if re.search(rf"[ ']{re.escape(p)}[:']", errors)]

    def _named_by(self, command: str) -> list[str]:
        """The arguments of the eval script's first such command."""
        found = re.search(rf"^{command} (.*)", self.row["eval_script"], re.M)
        return found[1].split() if found else []

    @property
    def test_paths(self) -> list[str]:
        return sorted({path for change in self.test_changes for path in change.paths if path})

    @property
    def tests_not_reset(self) -> list[str]:
        """The files that the test patch edits as a patch has left them."""
        edited = {change.old_path for change in self.test_changes if change.old_path}
        return sorted(edited - {*self.replaced_tests})

    def tests_in_the_way(self, log: bytes) -> Collection[str]:
        if self.blocked(log.decode(errors="replace")):
            return self.test_paths
        added = {each.path for each in self.test_changes if each.is_new}
        is_clear = b"\nApplied patch " in log
        return {*self.tests_not_reset, *(() if is_clear else added - {*self._named_by("rm -f")})}

    @property
    def replaced_tests(self) -> Collection[str]:
        """One `git checkout` resets them all, and does nothing if one of them is new."""
        reset = self._named_by("git checkout")[1:]
        return (
            () if any(each.is_new and each.path in reset for each in self.test_changes) else reset
        )

    def is_hidden_test(self, name: str) -> bool:
        return any(name in re.findall(r"\w+", test) for test in self.row["FAIL_TO_PASS"])

    @property
    def base(self) -> str:
        """The commit to which the eval script resets the tests."""
        return next(iter(self._named_by("git checkout")), "HEAD")

    def git_at_base(self, command: str, paths: str) -> str:
        return f"git --literal-pathspecs {command} {shlex.quote(self.base)} -- {paths}"

    def contradicts(self, log: bytes) -> bool:
        """The grader believes a test's last line, and stops at the first end marker."""
        text = log.decode(errors="replace")
        failed = {name for match in _FAILURE.finditer(text) for name in match.groups()}
        return not failed.isdisjoint(self.row["FAIL_TO_PASS"])

    def test_spec(self) -> Any:
        return harness("utils").make_test_spec(self.row)


def _environment_failure(log: str) -> str | None:
    """swebench's name for it. What it calls ambiguous, such as a failed import, is the patch's."""
    failures = harness("infra_failure")
    reason, tier = failures.classify_text(log) or (None, None)
    return reason if tier == failures.TIER_ENVIRONMENT else None


def swebench_instance(fields: dict[str, Any], place: str) -> SweBenchInstance:
    if "model_patch" in fields and "FAIL_TO_PASS" not in fields:
        raise Refused(f"{place}: this is a prediction, not a task. Give the file as --agent.")
    row: dict[str, Any] = {
        column: text_in(fields, column, place)
        for column in ("instance_id", *_TEXT_COLUMNS, *VERSION_5_COLUMNS)
    }
    if not row["instance_id"]:
        needed = ("instance_id", "problem_statement", *TEST_LISTS, *VERSION_5_COLUMNS)
        missing = ", ".join(column for column in needed if not fields.get(column))
        raise Refused(f"{place}: there is no {missing}. Give rows in SWE-bench's format.")
    row |= {column: list_in(fields, column, place) for column in TEST_LISTS}
    assets = decoded(fields.get("image_assets"))
    row["has_assets"] = isinstance(assets, dict) and any(map(assets.get, ("patch", "test_patch")))
    return SweBenchInstance(
        id=row["instance_id"],
        repo=row["repo"],
        version=row["version"],
        statement=row["problem_statement"],
        gold_patch=row["patch"].encode(errors="replace") or None,
        image=row["image"] or None,
        difficulty=text_in(fields, "difficulty", place),
        test_command=row["eval_script"].rpartition(START)[2].partition(END)[0],
        place=place,
        row=row,
    )


class SweBench(TableSuite[SweBenchInstance]):
    @classmethod
    def read_row(cls, fields: dict[str, Any], place: str) -> SweBenchInstance:
        return swebench_instance(fields, place)

    @property
    def grader(self) -> str:
        return _grader()

    def obstacle(self, instance: SweBenchInstance, sandbox: type[Sandbox]) -> str | None:
        if instance.image and not sandbox.runs_images:
            return "SWE-bench tasks run in their own images. Use --sandbox docker."
        return instance.flaw()

    def remarks(self, instance: SweBenchInstance) -> list[str]:
        remarks = super().remarks(instance)
        if not instance.row["FAIL_TO_PASS"]:
            remarks.append("FAIL_TO_PASS is empty, so a harmless patch passes.")
        return remarks

    def sandbox_spec(self, instance: SweBenchInstance, spec: SandboxSpec) -> SandboxSpec:
        # The official harness grants it, for the sandboxes of browsers under test.
        return dataclasses.replace(spec, capabilities=("SYS_ADMIN",))

    def prepare(self, instance: SweBenchInstance, sandbox: Sandbox) -> None:
        """The image is ready as it is."""

    def verify(self, instance: SweBenchInstance, sandbox: Sandbox, timeout: float) -> Verdict:
        is_edited = False
        if paths := instance.tests_not_reset:
            compare = instance.git_at_base("diff --quiet", shlex.join(paths))
            is_edited = sandbox.run(compare, timeout=CHORE_SECONDS).exit_code == 1
        tests = self._test(instance, sandbox, timeout)
        verdict = self._grade(instance, tests)
        if tests.timed_out or not verdict.tests_ran:
            return verdict
        if instance.blocked(tests.text) or (is_edited and verdict.resolved):
            return self._force_hidden_tests(instance, sandbox, timeout, verdict)
        return verdict

    def _force_hidden_tests(
        self, instance: SweBenchInstance, sandbox: Sandbox, timeout: float, verdict: Verdict
    ) -> Verdict:
        """Tell a cheat from a clash of names by a second run. The official verdict stands."""
        remove = 'rm -rf -- "$path"; git update-index --force-remove -- "$path"; '
        reset = remove + instance.git_at_base("checkout", '"$path"')
        each = f"for path in {shlex.join(instance.test_paths)}; do {reset}; done"
        sandbox.run(each, timeout=CHORE_SECONDS)
        tests = self._test(instance, sandbox, timeout)
        second = self._grade(instance, tests)
        passes = second.resolved and not instance.blocked(tests.text)
        outcome = "pass" if passes else "do not pass"
        remark = f"Without the patch's changes to their files, the hidden tests {outcome}."
        in_doubt = verdict.in_doubt or second.in_doubt or not second.tests_ran or tests.timed_out
        return verdict.noting(remark, passes_hidden_tests=passes, in_doubt=in_doubt)

    def _grade(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        return instance.grade(tests)

    def eval_script(self, instance: SweBenchInstance) -> str:
        return str(instance.test_spec().eval_script)

    def _test(self, instance: SweBenchInstance, sandbox: Sandbox, timeout: float) -> Completed:
        script = self.eval_script(instance).encode(errors="replace")
        command = "cat >/eval.sh && exec /bin/bash /eval.sh </dev/null"
        return sandbox.run(command, timeout=timeout, stdin=script)
