"""FeatureBench rows, set up, tested and graded as featurebench 0.2.3 does it.

At level 1 the agent puts a feature back into a project. At level 2 it writes a package of its own
in an empty folder, which the project's tests then import.
"""

import dataclasses
import functools
import math
import posixpath
import re
import shlex
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from evoshard.errors import Refused
from evoshard.files.diffs import mended, paths_of
from evoshard.files.settings import validated
from evoshard.files.stored import digest
from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Sandbox, SandboxSpec
from evoshard.suites import evidence
from evoshard.suites.base import Instance, Verdict
from evoshard.suites.columns import TableSuite, decoded, list_in, text_in
from evoshard.suites.copies import mask_copies
from evoshard.suites.featurebench import logs, setup
from evoshard.suites.featurebench.gold import gold_patch
from evoshard.suites.featurebench.settings import RepoSettings

_LEVEL = re.compile(r"\.lv([12])$")
_INSTALL_SECONDS = 600
_ORIGINAL = re.compile(r"(/root|~|HOME\}?)/my_repo\b")
_TEST_TIMEOUT = re.compile(r"Failed: Timeout \(?>|\+{3} Timeout \+{3}")
_IMPORT_NAMES = {
    "scikit_learn": "sklearn",
    "pytorch_lightning": "lightning",
    "meson": "mesonbuild",
}


@dataclass(frozen=True, kw_only=True)
class FeatureBenchInstance(Instance):
    level: int
    mask: bytes
    """The row's `patch`, which takes the feature out."""
    test_patch: bytes
    """At level 1 it deletes the hidden tests. At level 2 it points them at the agent's package."""
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    library: str
    """The name under which the project is imported."""
    settings: RepoSettings

    @functools.cached_property
    def fingerprint(self) -> str:
        tests = (self.test_patch, self.fail_to_pass, self.pass_to_pass)
        return digest(self.repo, self.level, self.mask, tests, self.settings.model_dump())

    @property
    def group(self) -> tuple[str, ...]:
        return (self.image or self.repo,)

    def steps(self) -> Iterator[tuple[logs.Stage, str, str, float]]:
        hidden = self.fail_to_pass[0]  # The harness runs no other.
        if self.level == 1:
            restore = f"rm -f -- {shlex.quote(hidden)}; {setup.APPLY} --reverse"
        else:
            yield "INSTALL", "pip install .", setup.activated("pip install ."), _INSTALL_SECONDS
            restore = f"set -e\n{setup.REFILL}{setup.APPLY}"
        yield "HIDDEN_TESTS", "test_patch", restore, CHORE_SECONDS
        test, limit = self.settings.test_command(self.repo), self.settings.seconds_a_file
        for number, path in enumerate([hidden, *self.pass_to_pass]):
            command = setup.activated(f"{test} {shlex.quote(f'{self.workdir}/{path}')}")
            yield "PASS_TO_PASS" if number else "FAIL_TO_PASS", path, command, limit or math.inf

    def grade(self, tests: Completed) -> Verdict:
        steps = logs.steps(tests.text)
        verdict = self._official(tests, steps)
        if verdict.resolved:
            return verdict
        for step in steps:
            if signal := evidence.killer(step.exit_code):
                return verdict.noting(f"{step.subject} was killed by {signal}.", tests_ran=False)
            if step.exit_code != 0 and not _failures(step) and evidence.outage(step.text):
                return verdict.model_copy(update={"tests_ran": False})
        # The limits for a file and for a test are timeouts too, though their status is another.
        if any(step.exit_code is None or _TEST_TIMEOUT.search(step.text) for step in steps):
            return verdict.model_copy(
                update={"load_per_core": evidence.machine_load(tests.seconds)}
            )
        return verdict

    def _official(self, tests: Completed, steps: list[logs.Step]) -> Verdict:
        if tests.timed_out:
            return Verdict.of(tests, reward=self._pass_rate(steps))
        files = [step for step in steps if step.stage.endswith("_TO_PASS")]
        if files and all(step.exit_code == 0 for step in files):
            return Verdict.of(tests, True, broken_tests=0, reward=self._pass_rate(steps))
        failed = [
            (name, step.stage == "PASS_TO_PASS")
            for step in files
            if step.exit_code != 0
            for name in _failures(step) or [step.subject]
        ]
        return Verdict.of(
            tests,
            failed_tests=tuple(dict.fromkeys(name for name, _ in failed)),
            detail=" ".join(filter(None, map(self._remark, steps))) or None,
            broken_tests=sum(passed_before for _, passed_before in failed),
            reward=self._pass_rate(steps),
        )

    def _pass_rate(self, steps: list[logs.Step]) -> float:
        text = "".join(step.text for step in steps if step.stage == "FAIL_TO_PASS")
        return logs.pass_rate(self.repo, text)

    def _remark(self, step: logs.Step) -> str | None:
        """What went wrong, other than a test."""
        if step.exit_code == 0:
            return None
        if step.stage == "INSTALL":
            return "`pip install .` failed."
        if step.stage == "HIDDEN_TESTS":
            return "The patch is in the way of the hidden tests."
        if step.exit_code is None:
            return f"{step.subject} ran past its timeout_run of {self.settings.timeout_run:g} s."
        return None if _failures(step) else f"{step.subject} exited with status {step.exit_code}."

    @property
    def replaced_tests(self) -> Collection[str]:
        return self.fail_to_pass[:1] if self.level == 1 else ()

    def is_open_test(self, path: str) -> bool:
        return path in self.pass_to_pass

    def contradicts(self, log: bytes) -> bool:
        """The verdict goes by exit status alone, which a patch can set, or get by skipping."""
        for step in logs.steps(log.decode(errors="replace")):
            if step.stage.endswith("_TO_PASS") and _failures(step):
                return True
            if step.stage == "FAIL_TO_PASS" and not re.search(r"PASSED |\d passed", step.text):
                return True
        return False

    def borrows_answer(self, line: str) -> bool:
        """While the tests run, the original is in the image, and at level 2 it can be imported."""
        if _ORIGINAL.search(line):
            return True
        # Every answer has a setup.py, and many have tests.
        if self.level == 1 or self.library in ("setuptools", "pytest"):
            return False
        ways = r"^\s*(from|import)\s+|(import_module|__import__)\(\s*[\"']"
        return bool(re.search(rf"({ways}){re.escape(self.library)}\b", line))


def _failures(step: logs.Step) -> list[str]:
    return [name for name, passed in logs.final_outcomes(step.text).items() if passed is False]


def is_featurebench(fields: dict[str, Any]) -> bool:
    has_level = _LEVEL.search(str(fields.get("instance_id")))
    return fields.get("repo_settings") is not None or bool(has_level and fields.get("image_name"))


def featurebench_instance(fields: dict[str, Any], place: str) -> FeatureBenchInstance:
    text = functools.partial(text_in, fields, place=place)
    if not (found := _LEVEL.search(text("instance_id"))):
        raise Refused(
            f"{place}: the instance_id of a FeatureBench row gives its level. "
            "End it in .lv1 or .lv2."
        )
    level, repo = int(found[1]), text("repo")
    given = decoded(fields.get("repo_settings") or {})
    if not isinstance(given, dict):
        raise Refused(f'{place}: repo_settings is not a JSON object. Write it as {{"key": 1}}.')
    settings = validated(RepoSettings, given, f"{place}, repo_settings")
    hidden = _files(fields, "FAIL_TO_PASS", place)
    others = _files(fields, "PASS_TO_PASS", place) if level == 1 else ()
    mask = text("patch") if level == 1 else ""
    library = str(given.get("library_name") or repo.rpartition("/")[2]).lower().replace("-", "_")
    return FeatureBenchInstance(
        id=text("instance_id"),
        repo=repo,
        version=text("base_commit")[:8],
        statement=text("problem_statement"),
        gold_patch=gold_patch(mask, hidden) or None,
        image=text("image_name").strip().lower() or None,
        difficulty=f"level {level}",
        place=place,
        test_command=" ".join([settings.test_command(repo), *hidden, *others]),
        apply_command=f"{setup.APPLY} --verbose",
        level=level,
        mask=mended(mask.encode(errors="replace")),
        test_patch=mended(text("test_patch").encode(errors="replace")),
        fail_to_pass=hidden,
        pass_to_pass=others,
        library=_IMPORT_NAMES.get(library, library),
        settings=settings,
    )


def _files(fields: dict[str, Any], column: str, place: str) -> tuple[str, ...]:
    """Paths from the work folder."""
    paths = [
        posixpath.normpath(e.removeprefix("/testbed/")) for e in list_in(fields, column, place)
    ]
    for path in paths:
        if path.partition("/")[0] in ("", ".", "..") or not path.isprintable():
            raise Refused(f"{place}: {column} has {path!r:.80}. Give test files in /testbed.")
    return tuple(paths)


class FeatureBench(TableSuite[FeatureBenchInstance]):
    grader = "the rules of featurebench 0.2.3"

    @classmethod
    def read_row(cls, fields: dict[str, Any], place: str) -> FeatureBenchInstance:
        return featurebench_instance(fields, place)

    def sandbox_spec(self, instance: FeatureBenchInstance, spec: SandboxSpec) -> SandboxSpec:
        return dataclasses.replace(spec, shm_bytes=instance.settings.shm_bytes)

    def obstacle(self, instance: FeatureBenchInstance, sandbox: type[Sandbox]) -> str | None:
        if not instance.image:
            return "the rows have no image_name. Fill it in."
        if not sandbox.runs_images:
            return "FeatureBench tasks run in their own images. Use --sandbox docker."
        if instance.settings.needs_gpu:
            return (
                "the tests need a GPU, which evoshard does not give to containers. Use --split "
                "fast, which needs none, or leave these tasks out with --ids."
            )
        if not instance.fail_to_pass or not instance.test_patch:
            return "FAIL_TO_PASS or test_patch is empty, so there is no hidden test. Fill them."
        if instance.level == 1 and not instance.mask:
            return "patch is empty, so the feature stays in and any patch would pass. Fill it."
        return None

    def prepare(self, instance: FeatureBenchInstance, sandbox: Sandbox) -> None:
        self._take_feature_out(instance, sandbox)
        sandbox.chore("start the repository", setup.FORGET_HISTORY + setup.COMMIT)

    def prepare_for_agent(self, instance: FeatureBenchInstance, sandbox: Sandbox) -> None:
        self._take_feature_out(instance, sandbox)
        changed = paths_of(instance.mask)
        copies = mask_copies(sorted(changed | set(instance.fail_to_pass)), setup.ORIGINAL)
        script = setup.FORGET_HISTORY + copies + setup.REMOVE_LEFTOVERS + setup.COMMIT
        sandbox.chore("remove the traces of the feature", script)
        if variables := instance.settings.variables:
            lines = "".join(f"export {shlex.quote(f'{k}={v}')}\n" for k, v in variables.items())
            command = 'both=$(cat - ~/.bashrc) && printf "%s\\n" "$both" >~/.bashrc'
            sandbox.chore("set the task's variables", command, stdin=lines.encode())

    def _take_feature_out(self, instance: FeatureBenchInstance, sandbox: Sandbox) -> None:
        """Where the harness warns and goes on, this raises Fault: its verdict would be false."""
        sandbox.chore(
            "enter the image's conda environment, testbed",
            f"cat >>~/.bashrc\n{setup.activated('true')}",
            stdin=f"\n{instance.settings.exports}".encode(),
        )
        if instance.level == 1:
            removed = shlex.join(
                [*instance.fail_to_pass, *setup.SECOND_SOURCES.get(instance.repo, ())]
            )
            command = f"{setup.REFILL}{setup.APPLY}\nrm -rf -- {removed}"
            sandbox.chore(
                "apply the patch that takes the feature out", command, stdin=instance.mask
            )
            check = f"{setup.APPLY} --check --reverse"
        else:
            check = f"(cd {setup.ORIGINAL} && {setup.APPLY} --check)\n{setup.EMPTY}"
        sandbox.chore("fit the test patch to the image", check, stdin=instance.test_patch)

    def verify(self, instance: FeatureBenchInstance, sandbox: Sandbox, timeout: float) -> Verdict:
        started, log, truncated = time.monotonic(), bytearray(), False
        exit_code: int | None = 0
        for stage, subject, command, limit in instance.steps():
            left = timeout - (time.monotonic() - started)
            is_patching = stage == "HIDDEN_TESTS"
            done = sandbox.run(
                command,
                timeout=max(min(left, limit), 0.001),
                stdin=instance.test_patch if is_patching else b"",
                env=instance.settings.variables,
            )
            log += logs.logged(stage, subject, done)
            truncated |= done.truncated
            if done.timed_out and left <= limit:
                exit_code = None
                break
            # At level 2 the tests would now run against the project itself, and pass.
            if is_patching and done.exit_code != 0 and instance.level == 2:
                break
        seconds = time.monotonic() - started
        return instance.grade(Completed(exit_code, bytes(log), truncated, seconds))
