"""Reads a `tasks.yaml`, and the lists of tests that it refers to."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from evoshard.errors import Refused, suggestion
from evoshard.files.settings import plain_keys, read_yaml, unstamped, validated
from evoshard.files.text import anchored
from evoshard.suites.commits import TEST_FILES, matcher


def _date(given: object) -> datetime:
    """In UTC, unless it has a time zone. pydantic would take 20250331 for a number of seconds."""
    try:
        date = datetime.fromisoformat(str(given).strip())
    except ValueError:
        raise ValueError(f"{given!r:.60} is not a date. Write it like 2025-03-31.") from None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


class TaskEntry(BaseModel):
    """One task of a `tasks.yaml`."""

    model_config = ConfigDict(extra="forbid")

    id: str
    """Up to 200 characters, without spaces, commas, semicolons, quotes or `#`."""
    statement: str | None = None
    """The issue, as the agent gets it."""
    statement_file: Path | None = None
    """A file with the issue."""
    repo: Path | None = None
    """A folder with the code. Its git history and ignored files stay behind."""
    commit: str | None = None
    """A hash or tag in `repo`, which is then a git repository. The task starts from that commit's
    files, with no history."""
    image: str | None = None
    """A Docker image with bash, git and tar. It holds the code, or is the environment for
    `repo`."""
    dockerfile: Path | None = None
    """Builds the environment, in place of `image`. It can `COPY` the repository's files."""
    setup: str | None = Field(None, min_length=1)
    """Bash that installs the dependencies. It runs once for all commits that share them."""
    workdir: str = Field("/testbed", pattern="^/")
    """Where the code is in the image."""
    repo_has_fix: bool = False
    """The code is already fixed, and the task starts with its gold patch taken out."""
    gold_patch: Path | None = None
    """A file with a solution, for `--agent gold` and `evoshard check`."""
    hidden_tests: Path | None = None
    """A folder that the agent never sees. It is copied over the code after the patch."""
    tests_commit: str | None = None
    """A commit in `repo` whose tests take the place of all others after the patch."""
    test_files: tuple[str, ...] = TEST_FILES
    """Which files of `tests_commit` are tests, as lines of a `.gitignore`."""
    required_tests: Path | None = None
    """A JSON or YAML file with the lists `fail_to_pass` and `pass_to_pass`. The task is resolved
    if JUnit XML shows that all of them passed, whatever the exit status."""
    test_command: str = Field(min_length=1)
    """Bash, run in the repository after `~/.bashrc`. Status 0 resolves the task."""
    difficulty: str = ""
    """A label for the records."""
    date: Annotated[datetime, BeforeValidator(_date)] | None = None
    """When it was solved, such as 2025-03-31. A study can hold out the newest tasks."""
    warning: str | None = None
    """What is doubtful about the task. Each run shows it to you, and never to the agent."""

    @field_validator("test_files")
    @classmethod
    def _are_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        matcher(patterns)
        return patterns

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.repo or self.image or self.dockerfile):
            raise ValueError("there is no code to work on. Give a repo folder, an image, or both.")
        if bool(self.statement) == bool(self.statement_file):
            raise ValueError("give either a statement or a statement_file.")
        if self.repo_has_fix and not self.gold_patch:
            raise ValueError("repo_has_fix needs the gold_patch to take out. Add it.")
        if self.image and self.dockerfile:
            raise ValueError("image and dockerfile are both set. Keep one.")
        if self.commit and not self.repo:
            raise ValueError("commit needs the repo that it is in. Add it.")
        if self.tests_commit and not self.commit:
            raise ValueError("tests_commit needs the commit that the task starts from. Add it.")
        if self.tests_commit and self.hidden_tests:
            raise ValueError("tests_commit and hidden_tests are both set. Keep one.")
        if "test_files" in self.model_fields_set and not self.tests_commit:
            raise ValueError("test_files picks the tests of a tests_commit. Add one.")
        if self.repo_has_fix and (self.commit or self.setup or self.dockerfile):
            raise ValueError(
                "repo_has_fix cannot go with commit, setup or dockerfile, since what is built "
                "from fixed code may hold the fix. Start from the commit before the fix."
            )
        return self


class RequiredTests(BaseModel):
    """The tests that have to pass, as JUnit XML names them: `suite::classname::name`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    fail_to_pass: tuple[str, ...] = Field(min_length=1)
    pass_to_pass: tuple[str, ...] = ()
    all_pass: int | None = Field(None, ge=1)
    """If the solution fails no test: how many have to pass. None may fail, but names may vary."""

    @classmethod
    def read(cls, path: Path) -> Self:
        place = str(path)
        return validated(cls, unstamped(plain_keys(read_yaml(path), place), place), place)


def read_entries(paths: Sequence[Path]) -> list[tuple[str, TaskEntry]]:
    """Each task of these files, with its place in them."""
    entries, problems = [], list[str]()
    for path in paths:
        for place, values in _listed(path):
            try:
                entries.append((place, _located(validated(TaskEntry, values, place), path, place)))
            except Refused as refusal:
                problems += refusal.problems
    if problems:
        raise Refused(*problems[:20])
    return entries


def _listed(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each task's settings, over those at the top of the file."""
    shared = unstamped(plain_keys(read_yaml(path), str(path)), str(path))
    tasks = shared.pop("tasks", None)
    for key in shared:
        if key not in TaskEntry.model_fields:
            hint = suggestion(key, [*TaskEntry.model_fields, "tasks"])
            raise Refused(f"{path}: {key} is not a setting{hint}. Correct or remove it.")
    if not isinstance(tasks, list) or not all(isinstance(task, dict) for task in tasks):
        raise Refused(f"{path} lists no tasks. Add `tasks:`, and under it `- id: ...` for each.")
    for number, task in enumerate(tasks, 1):
        place = f"{path}, task {number}"
        values = shared | plain_keys(task, place)
        yield place, {key: value for key, value in values.items() if value is not None}


def _located(entry: TaskEntry, file: Path, place: str) -> TaskEntry:
    """Make the entry's paths absolute, and see that they exist."""
    kinds = {
        "repo": "folder",
        "hidden_tests": "folder",
        "gold_patch": "file",
        "statement_file": "file",
        "dockerfile": "file",
        "required_tests": "file",
    }
    for field, kind in kinds.items():
        if given := getattr(entry, field):
            # Path.resolve raises on a loop of links.
            path = Path(os.path.realpath(anchored(file.parent, given)))
            if not (os.path.isdir if kind == "folder" else os.path.isfile)(path):
                raise Refused(f"{place}: {field} {path} is not a {kind}. Correct the path.")
            setattr(entry, field, path)
    return entry
