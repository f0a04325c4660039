"""SWE-smith, whose `patch` puts a bug into a working project. The swesmith package grades it.

Its harness fetches a branch that holds the bug. An agent's sandbox has no network, and an image's
own branches may be stale. So the bug is put in from the row, which is how the branch was made.
"""

import functools
import re
import shlex
from typing import Any

from evoshard.errors import Fault
from evoshard.files.diffs import mended, paths_of
from evoshard.sandboxes.base import Completed, Sandbox
from evoshard.suites import evidence
from evoshard.suites.base import Verdict
from evoshard.suites.columns import text_in
from evoshard.suites.families.base import (
    SAVE_PATCH,
    Family,
    FamilyInstance,
    Fields,
    files_of,
    has,
    image_in,
    marked,
    verdict_of,
)
from evoshard.suites.families.classic import SWEBENCH_4
from evoshard.suites.families.harnesses import Harness, Release
from evoshard.suites.featurebench.gold import gold_patch
from evoshard.suites.swebench import TEST_LISTS, SweBenchInstance

_ID = re.compile(r".+__.+\.[0-9a-f]{8}\.[^.]+")
_GO_TESTS = "*_test.go"
_PUT_IN = (
    f"{SAVE_PATCH}"
    'git apply "$patch" || patch --batch --forward --no-backup-if-mismatch -p1 -i "$patch"\n'
)
# The commit has no parent, whose difference from it would be the answer.
_COMMIT = """\
tree=$(git write-tree)
start=$(git -c user.name=evoshard -c user.email= commit-tree -m 'Start of the task' "$tree")
git reset -q --soft "$start"
"""


class Smith(Family):
    title = "SWE-smith"
    needs = ("repo", "patch")

    @staticmethod
    def claims(fields: Fields) -> bool:
        has_id = _ID.fullmatch(str(fields.get("instance_id"))) and not has(fields, "test_patch")
        is_mirror = str(fields.get("repo")).startswith("swesmith/")
        return bool(has_id or is_mirror or "swesmith." in image_in(fields))

    @classmethod
    def details(cls, instance: FamilyInstance, fields: Fields) -> Fields:
        bug = text_in(fields, "patch", instance.place)
        return {
            "data": {"bug": bug, "instance_ref": fields.get("instance_ref")},
            "gold_patch": gold_patch(bug, ()) or None,
            "missing": instance.missing if instance.image else (*instance.missing, "image_name"),
            "reset_tests": tuple(files_of([t for name in TEST_LISTS for t in instance.row[name]])),
            "test_command": "",
        }

    @functools.cached_property
    def harness(self) -> Harness:
        return Release("swesmith==0.0.9", SWEBENCH_4)

    @property
    def grader(self) -> str:
        return self.harness.version

    def _call(self, function: str, instance: SweBenchInstance, *arguments: object) -> Any:
        origin = instance.data["instance_ref"]
        row = instance.row | ({"instance_ref": origin} if origin else {})
        return self.harness.call(function, row, *arguments)

    def _plan(self, instance: SweBenchInstance) -> Fields:
        if not (plan := self._call("smith_plan", instance)):
            raise Fault(
                f"{self.grader} has no profile of their repo, so there is no test command. "
                "Correct the column, or leave these tasks out with --ids."
            )
        return dict(plan)

    def prepare(self, instance: SweBenchInstance, sandbox: Sandbox) -> None:
        bug = mended(instance.data["bug"].encode(errors="replace"))
        paths = shlex.join(_bug_paths(instance))
        script = f'{_PUT_IN}rm "$patch"\ngit update-index --add --remove -- {paths}\n{_COMMIT}'
        sandbox.chore("put the row's bug into the image's project", script, stdin=bug)

    def prepare_for_agent(self, instance: SweBenchInstance, sandbox: Sandbox) -> None:
        """As on the task's branch, the files with failing tests are gone."""
        super().prepare_for_agent(instance, sandbox)
        if files := self._plan(instance)["files"]:
            find = f"printf '%s\\0' {shlex.join(files[0])}" if files[0] else "true"
        else:
            names = {test.partition("/")[0] for test in instance.row["FAIL_TO_PASS"]}
            patterns = shlex.join(f"-efunc {name}(" for name in names)
            find = f"{{ git grep -lzF {patterns} -- '{_GO_TESTS}' || true; }}"
        remove = f"{find} | xargs -0r git rm -qf --ignore-unmatch --\n{_COMMIT}"
        sandbox.chore("remove the failing tests", remove)

    def commands(self, instance: SweBenchInstance) -> list[str]:
        """If one path is unknown, the harness puts back no file. We then take one at a time."""
        plan = self._plan(instance)
        paths = sorted({path for each in plan["files"] or [[_GO_TESTS]] for path in each})
        # A file with doctests may be the one to mend.
        others = shlex.join(sorted({*paths} - _bug_paths(instance)))
        reset = (
            f"git checkout -q -- {shlex.join(paths)} || "
            f'for path in {others}; do git checkout -q -- "$path"; done'
        )
        return [reset, "set -uxo pipefail", *marked(plan["command"])]

    def verify(self, instance: SweBenchInstance, sandbox: Sandbox, timeout: float) -> Verdict:
        limit = self._plan(instance)["seconds"]
        verdict = super().verify(instance, sandbox, min(timeout, limit))
        if verdict.status != "timeout" or timeout <= limit:
            return verdict
        remark = f"The tests ran past the {limit} s that SWE-smith allows this project."
        load = evidence.machine_load(limit)
        return verdict.noting(remark, status="unresolved", load_per_core=load)

    def official(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        return verdict_of(tests, self._call("smith_failures", instance, tests.text))


def _bug_paths(instance: SweBenchInstance) -> set[str]:
    return paths_of(instance.data["bug"].encode(errors="replace"))
