"""SWE-bench rows, tested by their own eval script and graded by the official package."""

import dataclasses
import functools
import importlib.metadata
import re
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from evoshard.errors import Fault, Refused, suggestion
from evoshard.files.diffs import file_changes
from evoshard.files.stored import digest
from evoshard.sandboxes.base import Completed, Sandbox, SandboxSpec
from evoshard.suites.base import Instance, Verdict
from evoshard.suites.columns import TableSuite, decoded, list_in, text_in

TEST_LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
NO_RESULTS = "The grader found no valid test results in the output."
_VERSION_5_COLUMNS = ("image", "eval_script", "log_parser", "eval_type")
_TEXT_COLUMNS = ("repo", "version", "problem_statement", "patch", "test_patch", "base_commit")
# A failure in the words of pytest, of unittest and of SymPy's runner.
_FAILURE = re.compile(
    r"^(?:(?:FAILED|ERROR) (\S+)|(?:FAIL|ERROR): (\w+ \(\S+\))\s*$|(test_\w+) [FE]\b)", re.M
)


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
        if missing := [column for column in _VERSION_5_COLUMNS if not self.row[column]]:
            return (
                f"the rows have no {', '.join(missing)}. Classic SWE-bench rows can be sharded and "
                "merged, but not scored. Use a data set with the columns of swebench 5, such as "
                "SWE-bench/SWE-bench_Verified (--tasks verified)."
            )
        if not any(self.row[column] for column in TEST_LISTS):
            return "FAIL_TO_PASS and PASS_TO_PASS name no test, so any patch would pass. Fill them."
        if self.row["has_assets"]:
            return (
                "the tests need image_assets (SWE-bench Multimodal), which evoshard does not run."
            )

        # swebench takes seconds to import, which only scoring should pay.
        from swebench.harness.constants import EvalType
        from swebench.harness.log_parsers import PARSER_REGISTRY

        known = {"log_parser": PARSER_REGISTRY, "eval_type": [each.value for each in EvalType]}
        for column, choices in known.items():
            if (value := self.row[column]) not in choices:
                hint = suggestion(value, choices)
                return f"{_grader()} has no {column} {value}{hint}. Correct it, or upgrade."
        return None

    def grade(self, tests: Completed) -> Verdict:
        from swebench.harness.grading import get_eval_report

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

    @property
    def added_tests(self) -> Collection[str]:
        changes = file_changes(self.row["test_patch"].encode(errors="replace"))
        return {change.path for change in changes if change.is_new}

    def contradicts(self, log: bytes) -> bool:
        """The grader believes a test's last line, and stops at the first end marker."""
        text = log.decode(errors="replace")
        failed = {name for match in _FAILURE.finditer(text) for name in match.groups()}
        return not failed.isdisjoint(self.row["FAIL_TO_PASS"])

    def test_spec(self) -> Any:
        from swebench.harness.utils import make_test_spec

        return make_test_spec(self.row)


def swebench_instance(fields: dict[str, Any], place: str) -> SweBenchInstance:
    if "model_patch" in fields and "FAIL_TO_PASS" not in fields:
        raise Refused(f"{place}: this is a prediction, not a task. Give the file as --agent.")
    row: dict[str, Any] = {
        column: text_in(fields, column, place)
        for column in ("instance_id", *_TEXT_COLUMNS, *_VERSION_5_COLUMNS)
    }
    if not row["instance_id"]:
        raise Refused(f"{place}: there is no instance_id. Give rows in SWE-bench's format.")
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
        place=place,
        row=row,
    )


class SweBench(TableSuite[SweBenchInstance]):
    read_row = staticmethod(swebench_instance)

    @property
    def grader(self) -> str:
        return _grader()

    def obstacle(self, instance: SweBenchInstance, sandbox: type[Sandbox]) -> str | None:
        if instance.image and not sandbox.runs_images:
            return "SWE-bench tasks run in their own images. Use --sandbox docker."
        return instance.flaw()

    def sandbox_spec(self, instance: SweBenchInstance, spec: SandboxSpec) -> SandboxSpec:
        # The official harness grants it, for the sandboxes of browsers under test.
        return dataclasses.replace(spec, capabilities=("SYS_ADMIN",))

    def prepare(self, instance: SweBenchInstance, sandbox: Sandbox) -> None:
        """The image is ready as it is."""

    def verify(self, instance: SweBenchInstance, sandbox: Sandbox, timeout: float) -> Verdict:
        script = instance.test_spec().eval_script.encode()
        command = "cat >/eval.sh && exec /bin/bash /eval.sh </dev/null"
        tests = sandbox.run(command, timeout=timeout, stdin=script)
        return Verdict.of(tests) if tests.timed_out else instance.grade(tests)
