"""SWE-bench Pro, where each task has a script that runs its tests, and one that parses them.

The hidden tests come from the commit with the fix, which is therefore in the image.
"""

import ast
import dataclasses
import functools
import json
import re
import shlex
from typing import Any

from pydantic import BaseModel, ValidationError

from evoshard.errors import Fault, Refused
from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Sandbox
from evoshard.suites.base import Verdict
from evoshard.suites.columns import decoded, list_in, text_in
from evoshard.suites.families.base import (
    SAVE_PATCH,
    Family,
    FamilyInstance,
    Fields,
    has,
    lower_case,
    statement_with,
    verdict_of,
)
from evoshard.suites.families.harnesses import Clone, Harness
from evoshard.suites.swebench import END, START, TEST_LISTS, SweBenchInstance

_SELECTED, _SET_UP = "selected_test_files_to_run", "before_repo_set_cmd"
_FILES = {
    "run_script": "run_scripts/{}/run_script.sh",
    "parser_script": "run_scripts/{}/parser.py",
    "base_dockerfile": "dockerfiles/base_dockerfile/{}/Dockerfile",
    "instance_dockerfile": "dockerfiles/instance_dockerfile/{}/Dockerfile",
}
"""Where the harness's repository has each, by the column in which a row may bring its own."""
_CHECKOUT = re.compile(r"git checkout ([0-9a-f]{7,64}) -- (.*)")
_LOGS = "/workspace/stdout.log /workspace/stderr.log"
_RESULTS = "/workspace/output.json"
_FAILURES = "\n>>>>> Listed tests that did not pass: "
_MAX_RESULT_BYTES = 64 << 20

# The harness drops binary files from a patch, and has no other way than `git apply`.
_APPLY = f"""{SAVE_PATCH}binary=()
while IFS=$'\\t' read -rd '' added _ path; do
    [ "$added" != - ] || binary+=("--exclude=$(sed 's/[][*?\\\\]/\\\\&/g' <<<"$path")")
done < <(git apply --numstat -z "$patch")
git apply --verbose "${{binary[@]}}" "$patch\""""


class _Test(BaseModel):
    name: str | None
    status: str


class _Results(BaseModel):
    tests: list[_Test]


class Pro(Family):
    title = "SWE-bench Pro"
    needs = ("base_commit", _SET_UP, _SELECTED)
    apply_command = _APPLY

    @staticmethod
    def claims(fields: Fields) -> bool:
        return any(has(fields, column) for column in (_SET_UP, _SELECTED, "dockerhub_tag"))

    @classmethod
    def read_row(cls, fields: Fields, place: str) -> FamilyInstance:
        fields = lower_case(fields)
        lists = {name: _literal(fields, name, place) for name in (*TEST_LISTS, _SELECTED)}
        return super().read_row(fields | lists, place)

    @classmethod
    def details(cls, instance: FamilyInstance, fields: Fields) -> Fields:
        text = functools.partial(text_in, fields, place=instance.place)
        selected, tag = list_in(fields, _SELECTED, instance.place), text("dockerhub_tag")
        add_tests = text(_SET_UP).strip().split("\n")[-1]  # The harness runs no other line.
        checkout = _CHECKOUT.match(add_tests)
        headings = {"requirements": "Requirements", "interface": "New interfaces introduced"}
        image = instance.image or (f"jefzda/sweap-images:{tag}" if tag else None)
        files = {column: text(column) for column in _FILES}
        return {
            "statement": statement_with(fields, instance.place, **headings),
            "image": image,
            "missing": instance.missing if image else (*instance.missing, "dockerhub_tag"),
            "workdir": "/app",
            "data": {"selected": selected, "add_tests": add_tests, "files": files},
            "reset_tests": tuple(checkout[2].split()) if checkout else (),
            "solved_commit": checkout[1] if checkout else "",
            "test_command": " ".join(["pytest", *selected]),
        }

    @functools.cached_property
    def harness(self) -> Harness:
        patterns = (path.format("*") for path in _FILES.values())
        return Clone("https://github.com/scaleapi/SWE-bench_Pro-os", *patterns)

    @functools.cached_property
    def grader(self) -> str:
        is_used = not all(map(_brings_scripts, self.instances.values()))
        rules = "the rules of SWE-bench Pro ca10a60"
        return f"{rules} with {self.harness.version}" if is_used else rules

    def _files(self, instance: SweBenchInstance) -> dict[str, str]:
        own: dict[str, str] = instance.data["files"]
        if _brings_scripts(instance):
            return own
        folder = self.harness.require()
        try:
            return {
                column: own[column] or (folder / path.format(instance.id)).read_text("utf-8")
                for column, path in _FILES.items()
            }
        except FileNotFoundError:
            raise Fault(
                f"{folder} has no scripts for them. Update it with git pull, or give the rows "
                "run_script and parser_script."
            ) from None

    def prepare(self, instance: SweBenchInstance, sandbox: Sandbox) -> None:
        base = shlex.quote(instance.row["base_commit"])
        script = f"git reset -q --hard {base}\ngit checkout -q {base}"
        if checkout := _CHECKOUT.match(instance.data["add_tests"]):
            script += f"\ngit rev-parse --verify {checkout[1]}^{{commit}}"
        sandbox.chore("find the base commit and that of the hidden tests in the image", script)

    def commands(self, instance: SweBenchInstance) -> list[str]:
        files, selected = self._files(instance), ",".join(instance.data["selected"])
        dockerfiles = f"{files['base_dockerfile']}\n{files['instance_dockerfile']}"
        stdout, stderr = _LOGS.split()
        return [
            *(f"export{rest}" for rest in re.findall(r"(?m)^\s*ENV(.*)", dockerfiles)),
            instance.data["add_tests"],
            f"echo '{START}'",
            f"bash /workspace/run_script.sh {selected} >{stdout} 2>{stderr}",
            f"echo '{END}'",
            f"python /workspace/parser.py {_LOGS} {_RESULTS}",
        ]

    def _test(self, instance: SweBenchInstance, sandbox: Sandbox, timeout: float) -> Completed:
        """The log gets the tests' output, and as its last line the parser's results."""
        files = self._files(instance)
        scripts = {"run_script.sh": files["run_script"], "parser.py": files["parser_script"]}
        sandbox.chore("remove earlier results", f"rm -f {_LOGS} {_RESULTS}")
        sandbox.upload(scripts, "/workspace")
        tests = super()._test(instance, sandbox, timeout)
        printed = sandbox.run(f"cat {_LOGS}", timeout=CHORE_SECONDS)
        read = sandbox.run(f"cat {_RESULTS}", timeout=CHORE_SECONDS, keep_bytes=_MAX_RESULT_BYTES)
        try:
            results = _Results.model_validate_json(read.output).tests
        except ValidationError:
            failures = None
        else:
            passed = {test.name for test in results if test.status == "PASSED"}
            failures = [[t for t in instance.row[name] if t not in passed] for name in TEST_LISTS]
        before, marker, after = tests.output.partition(f"{START}\n".encode())
        last = f"{_FAILURES}{json.dumps(failures)}\n".encode()
        output = b"".join([before, marker, printed.output, b"\n", after, last])
        return dataclasses.replace(tests, output=output, truncated=printed.truncated)

    def official(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        if (failures := json.loads(tests.text.rpartition(_FAILURES)[2])) is None:
            return Verdict.of(tests, detail="The task's parser gave no results.", tests_ran=False)
        return verdict_of(tests, failures)


def _brings_scripts(instance: SweBenchInstance) -> bool:
    return all(instance.data["files"][column] for column in ("run_script", "parser_script"))


def _literal(fields: Fields, column: str, place: str) -> Any:
    """Its lists are text, some in JSON and some in Python's notation."""
    if not isinstance(value := decoded(fields.get(column)), str) or not value:
        return value
    try:
        return ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise Refused(f'{place}: {column} is not a list. Write it as ["a", "b"].') from None
