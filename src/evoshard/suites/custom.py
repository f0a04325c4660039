"""A user's own tasks, listed in `tasks.yaml` files."""

import dataclasses
import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evoshard.data import DEMO
from evoshard.errors import Refused, counted, listing
from evoshard.files.diffs import mended
from evoshard.files.stored import digest
from evoshard.files.text import MAX_SETTINGS_BYTES, read_patch, read_text
from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Sandbox
from evoshard.sandboxes.local import LocalSandbox
from evoshard.suites import evidence, junit, staging
from evoshard.suites.base import Identity, Instance, Suite, Verdict
from evoshard.suites.commits import CommitTree, Repository
from evoshard.suites.environment import Environment, last_change_of_dependencies
from evoshard.suites.task_file import RequiredTests, TaskEntry, read_entries
from evoshard.suites.tree import Checkouts, Tree

_FILE_NAMES = ("tasks.yaml", "tasks.yml")
# How pytest and unittest name a failure. It informs the record, and never decides the verdict.
_FAILURE = re.compile(r"^(?:(?:FAILED|ERROR) (\S+::\S+)|(?:FAIL|ERROR): (\S+ \(\S+\)))", re.M)

# How Python and make say that what they were to run is not there.
_NOT_FOUND = re.compile(
    r"^\S*python[\d.]*: (No module named|can't open file)|^make.*\] Error 127$", re.M
)

_TEST_FILE = re.compile(r"(^|/)(tests?/|test_[^/]*$|[^/]*[._](test|spec)\.\w+$)")


@dataclass(frozen=True, kw_only=True)
class CustomInstance(Instance):
    files: Tree | CommitTree | None
    hidden_tests: Tree | CommitTree | None
    test_command: str
    fix_to_remove: bytes | None
    environment: Environment | None = None
    required_tests: RequiredTests | None = None
    warning: str | None = None

    @functools.cached_property
    def fingerprint(self) -> str:
        trees = self.files, self.hidden_tests
        empty = [tree.empty_folders if isinstance(tree, Tree) else None for tree in trees]
        return digest(self.content(), empty)

    def content(self, *, former: bool = False) -> str:
        """A digest of what makes it this task. With `former`, as format 1 took it."""
        trees = [
            tree.former if former and isinstance(tree, Tree) else tree
            for tree in (self.files, self.hidden_tests)
        ]
        digests = [tree and tree.digest for tree in trees]
        more = [
            self.environment and self.environment.digest,
            self.required_tests and self.required_tests.model_dump(exclude_none=True),
        ]
        return digest(
            digests, self.test_command, self.fix_to_remove, self.workdir, *filter(None, more)
        )

    @property
    def replaced_tests(self) -> list[str]:
        return self.hidden_tests.files if self.hidden_tests else []

    def is_open_test(self, path: str) -> bool:
        return not self.hidden_tests and (
            bool(_TEST_FILE.search(path)) or path in self.test_command.split()
        )


class CustomSuite(Suite[CustomInstance]):
    grader = "exit status"

    def __init__(self, name: str, paths: Sequence[Path]) -> None:
        super().__init__(name)
        self._paths = paths
        self.entries: list[TaskEntry] = []
        """Once it is loaded, with absolute paths and full hashes."""

    def load(self) -> list[CustomInstance]:
        listed = read_entries(self._paths)
        self.entries = [entry for _, entry in listed]
        return self.instances_of(listed)

    def instances_of(self, listed: Sequence[tuple[str, TaskEntry]]) -> list[CustomInstance]:
        """`listed` has each entry with its place."""
        entries = [entry for _, entry in listed]
        # Answers may be kept inside the repository's folder, and must not travel with it.
        answers = {path.resolve() for path in self._paths}
        for each in entries:
            answers.update(filter(None, (each.gold_patch, each.hidden_tests, each.required_tests)))
        checkouts = Checkouts({each.repo for each in entries if each.repo and not each.commit})
        trees = functools.cache(
            functools.partial(Tree, withheld=frozenset(answers), checkouts=checkouts)
        )
        commits = _commit_trees(listed)

        def instance(place: str, entry: TaskEntry) -> CustomInstance:
            gold = read_patch(entry.gold_patch) if entry.gold_patch else None
            file = entry.statement_file
            statement = read_text(file, MAX_SETTINGS_BYTES) if file else entry.statement
            files: Tree | CommitTree | None = commits.get((entry.repo, entry.commit))
            if entry.repo and not files:
                files = trees(entry.repo)
            tests: Tree | CommitTree | None = None
            if later := commits.get((entry.repo, entry.tests_commit)):
                tests = dataclasses.replace(later, patterns=entry.test_files)
            elif entry.hidden_tests:
                tests = trees(entry.hidden_tests, ignoring=False)
            environment = _environment(entry, files)
            recipe = environment.recipe if environment else None
            required = entry.required_tests
            return CustomInstance(
                id=entry.id,
                repo=_repo_name(entry),
                version=environment.digest[:8] if environment else "",
                place=place,
                statement=statement or "",
                gold_patch=gold,
                image=recipe.image if recipe else entry.image,
                recipe=recipe,
                workdir=entry.workdir,
                difficulty=entry.difficulty,
                date=entry.date,
                files=files,
                hidden_tests=tests,
                test_command=entry.test_command,
                fix_to_remove=mended(gold) if gold and entry.repo_has_fix else None,
                environment=environment,
                required_tests=RequiredTests.read(required) if required else None,
                warning=entry.warning,
            )

        self.answer_paths = answers | {e.repo for e in entries if e.repo and e.repo_has_fix}
        self.answer_paths |= {each.repository.git_folder for each in commits.values()}
        return [instance(place, entry) for place, entry in listed]

    def _identity(self, instance: CustomInstance) -> Identity:
        """Empty folders may change a verdict, but one may also be about to hold a run."""
        return super()._identity(instance)._replace(content=instance.content())

    def accept_digest(self, stored: str) -> None:
        """Take on a run's digest, if format 1 gave that to these tasks."""
        former = (
            self._identity(each)._replace(content=each.content(former=True))
            for each in self.instances.values()
        )
        if stored == digest(sorted(former)):
            self.source = self.source.model_copy(update={"digest": stored})

    def remarks(self, instance: CustomInstance) -> list[str]:
        links = instance.files.outward_links if isinstance(instance.files, Tree) else {}
        remarks = super().remarks(instance) + (instance.warning or "").splitlines()
        if copied := [f"{name} ({target})" for name, target in links.items() if target]:
            told = f"the agent gets a copy of what these links point to: {listing(copied, 3)}."
            return [told, *remarks]
        return remarks

    def obstacle(self, instance: CustomInstance, sandbox: type[Sandbox]) -> str | None:
        if not (sandbox.runs_images or instance.files):
            return (
                "the code is in an image, which a local sandbox cannot use. Use --sandbox docker."
            )
        if instance.environment and not instance.recipe and sandbox is not LocalSandbox:
            return "setup needs an image to start from. Add `image:`, or use --sandbox local."
        if isinstance(tests := instance.hidden_tests, Tree):
            for link in (tests.root / name for name, to in tests.outward_links.items() if not to):
                if not (sandbox.runs_images and link.readlink().is_absolute()):
                    return (
                        f"{link} is a link to {link.readlink()}, which is missing or cannot be "
                        "copied. Put a copy in its place."
                    )
        return None

    def prepare(self, instance: CustomInstance, sandbox: Sandbox) -> None:
        files = instance.files
        if isinstance(files, CommitTree) or (files and instance.environment):
            staging.replace_code(sandbox, files, instance.environment)
        else:
            staging.add_code(sandbox, files, instance.fix_to_remove)

    def run_tests(self, instance: CustomInstance, sandbox: Sandbox, timeout: float) -> Completed:
        """Add the hidden tests and run them. `junit.collect` can then read their reports."""
        hidden = instance.hidden_tests
        reports = bool(instance.required_tests) or isinstance(hidden, CommitTree)
        return staging.run_tests(sandbox, hidden, instance.test_command, timeout, reports=reports)

    def verify(self, instance: CustomInstance, sandbox: Sandbox, timeout: float) -> Verdict:
        tests = self.run_tests(instance, sandbox, timeout)
        if tests.timed_out:
            return Verdict.of(tests)
        if instance.required_tests:
            if results := junit.collect(sandbox):
                return _by_name(tests, results, instance.required_tests)
        elif tests.exit_code == 0:
            return Verdict.of(tests, True, broken_tests=0)
        failed = dict.fromkeys(match[1] or match[2] for match in _FAILURE.finditer(tests.text))
        detail = f"The tests exited with status {tests.exit_code}."
        if instance.required_tests:
            detail += " They wrote no JUnit XML, which required_tests needs."
        if _used_up_its_cpu(instance.test_command, tests):
            stopped = Verdict.of(
                dataclasses.replace(tests, exit_code=1), failed_tests=tuple(failed)
            )
            return stopped.noting(
                "The tests ran past their command's own limit on CPU time.", tests_ran=True
            )
        if not failed and is_missing(tests) and not _needs_the_fix(instance):
            # The patch is not to blame if the command cannot start without it either.
            sandbox.run("git reset -q --hard && git clean -fdq", timeout=CHORE_SECONDS)
            if is_missing(self.run_tests(instance, sandbox, min(timeout, 2 * tests.seconds + 10))):
                detail += " They cannot start, even without the patch. Is test_command right?"
                return Verdict.of(tests, tests_ran=False, detail=detail)
        return Verdict.of(tests, failed_tests=tuple(failed), detail=detail)


def _by_name(
    tests: Completed, results: dict[str, junit.Result], required: RequiredTests
) -> Verdict:
    """A test that was skipped has not passed, nor has one that is missing from a short report."""
    absent = "failed"
    others = [name for name, result in results.items() if required.all_pass and result == "failed"]
    # A name may hold a line number or a path, which another solution gives otherwise.
    # After a failing status it may be missing because its file did not load.
    passed = list(results.values()).count("passed")
    if required.all_pass and passed >= required.all_pass and tests.exit_code == 0:
        absent = "passed"
    unfixed, broken = (
        [name for name in map(junit.plain, names) if results.get(name, absent) != "passed"]
        for names in (required.fail_to_pass, required.pass_to_pass)
    )
    failed = tuple(dict.fromkeys([*unfixed, *broken, *others]))
    detail = f"{counted(len(failed), 'required test')} did not pass." if failed else None
    return Verdict.of(
        tests, not failed, failed_tests=failed, broken_tests=len(broken), detail=detail
    )


def _used_up_its_cpu(command: str, tests: Completed) -> bool:
    """`ulimit -t` kills as the system does, but it is part of the test."""
    limit = re.search(r"\bulimit\b[^;&|\n]* -[HS]?t *(\d+)", command)
    is_killed = evidence.killer(tests.exit_code) in ("SIGKILL", "SIGXCPU")
    return bool(limit and is_killed and tests.seconds >= int(limit[1]))


def is_missing(tests: Completed) -> bool:
    """Whether the command failed because a program that it runs is not there."""
    if tests.exit_code in (0, None):
        return False
    return tests.exit_code in (126, 127) or bool(_NOT_FOUND.search(tests.text))


def _needs_the_fix(instance: CustomInstance) -> bool:
    """Whether the command names a file that the solution adds, and that an agent may not have."""
    added = re.findall(rb"^--- /dev/null.*\n\+\+\+ (?:b/)?(\S+)", instance.gold_patch or b"", re.M)
    named = set(re.findall(r"[\w-]+", instance.test_command))
    return any(Path(os.fsdecode(path)).stem in named for path in added)


class Demo(CustomSuite):
    """The planted bugs that come with evoshard."""

    def __init__(self, name: str, split: str | None = None) -> None:
        super().__init__("demo", task_files(DEMO))


def task_files(folder: Path) -> list[Path]:
    """The `tasks.yaml` of a folder, or else those of the folders in it."""
    for pattern in ("*", "*/*"):
        if found := [path for path in folder.glob(pattern) if path.name.lower() in _FILE_NAMES]:
            return sorted(found)
    return []


def _commit_trees(
    listed: Sequence[tuple[str, TaskEntry]],
) -> dict[tuple[Path | None, str | None], CommitTree]:
    """By repository and full hash, which takes the place of each commit's name in its entry."""
    users = defaultdict(list)
    for place, entry in listed:
        for key in ("commit", "tests_commit"):
            if entry.repo and getattr(entry, key):
                users[entry.repo].append((place, entry, key))
    trees: dict[tuple[Path | None, str | None], CommitTree] = {}
    for path, uses in users.items():
        try:
            repository = Repository(path)
        except Refused as refusal:
            raise Refused(f"{uses[0][0]} has a commit, but {refusal}") from None
        commits = repository.commits({getattr(entry, key) for _, entry, key in uses})
        for place, entry, key in uses:
            if not (commit := commits.get(name := getattr(entry, key))):
                raise Refused(
                    f"{place}: {key} {name!r:.80} is not one commit of {path}. "
                    "Correct it, or fetch it; a shallow clone needs `git fetch --unshallow`."
                )
            setattr(entry, key, commit.hash)
            trees[path, commit.hash] = CommitTree(repository, commit)
    return trees


def _environment(entry: TaskEntry, files: Tree | CommitTree | None) -> Environment | None:
    if not (entry.setup or entry.dockerfile):
        return None
    if entry.dockerfile:
        text: str | None = read_text(entry.dockerfile, MAX_SETTINGS_BYTES)
        if not re.search(r"^\s*FROM\s", text or "", re.I | re.M):
            raise Refused(f"{entry.dockerfile} has no FROM line. Give the path of a Dockerfile.")
    else:
        text = entry.image and f"FROM {entry.image}"
    if isinstance(files, CommitTree):
        files = last_change_of_dependencies(files, f"{entry.setup} {entry.dockerfile and text}")
    return Environment(files, text, entry.setup, entry.workdir)


def _repo_name(entry: TaskEntry) -> str:
    if not entry.repo:
        return entry.image or ""
    if entry.commit:
        return entry.repo.name.removesuffix(".git") or entry.repo.parent.name
    return entry.repo.parent.name if entry.repo.name == "repo" else entry.repo.name
