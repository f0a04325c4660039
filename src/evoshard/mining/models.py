"""The settings of `mine`, what it decides about each candidate, and its result."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from evoshard.files.stored import Stored
from evoshard.suites.commits import TEST_FILES, matcher
from evoshard.trial.config import Conditions, Seconds

Reason = Literal[
    "too_large",
    "duplicate",
    "no_message",
    "setup_fails",
    "patch_fails",
    "fails_after",
    "passes_before",
    "cannot_start",
    "timeout",
    "killed",
    "flaky",
]
REASONS: dict[Reason, str] = {
    "too_large": "the fix changes more lines of code than --max-lines",
    "duplicate": "another candidate makes the same change",
    "no_message": "the commit message says nothing",
    "setup_fails": "the environment cannot be built",
    "patch_fails": "the fix does not apply without the tests",
    "fails_after": "the tests fail even with the fix",
    "passes_before": "no test fails without the fix",
    "cannot_start": "the test command cannot start without the fix",
    "timeout": "the tests ran past --timeout",
    "killed": "the tests were killed, perhaps for their memory",
    "flaky": "the second round of tests disagreed with the first",
}

Flag = Literal["gives_away", "unstated_names", "too_short"]
FLAGS: dict[Flag, str] = {
    "gives_away": "the statement gives part of the fix away",
    "unstated_names": "the tests use new names that the statement does not give",
    "too_short": "the statement is too short to work from",
}


class MiningConfig(BaseModel):
    """Everything that `mine` takes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    repo: Path = Field(description="A git clone. The history of its HEAD is read.")
    test_command: str = Field(
        pattern=r"\S",
        description="Bash that runs the tests. {tests} stands for the test files that a commit "
        "changed. JUnit XML is read from $EVOSHARD_JUNIT and from the work folder.",
    )
    out: Path = Field(description="The folder of tasks to make, or to add to.")
    limit: int | None = Field(None, ge=1, description="Stop at the newest N valid tasks.")
    setup: str | None = Field(
        None,
        pattern=r"\S",
        description="Bash that installs the dependencies, once for all commits that share them.",
    )
    image: str | None = Field(
        None, pattern=r"^\S+$", description="A Docker image with bash, git and tar."
    )
    dockerfile: Path | None = Field(None, description="Builds the image, in place of --image.")
    sandbox: Annotated[
        Literal["docker", "local"] | None, BeforeValidator(lambda v: v and str(v).lower())
    ] = Field(
        None,
        description="docker, or local (not isolated). By default docker with --image or "
        "--dockerfile, and else local.",
    )
    test_files: tuple[str, ...] = Field(
        (),
        description="More files that are tests, as a line of a .gitignore; !PATTERN for those "
        "that are not. May be repeated.",
    )
    model: str | dict[str, Any] | None = Field(
        None,
        description="A model that rewrites each statement: its name, or a YAML file with model, "
        "api_base and so on.",
    )
    max_lines: int = Field(1000, ge=1, description="Drop a fix of more lines of code than this.")
    timeout: Seconds = Field(600, description="Seconds that one run of the tests may take.")
    workers: int = Field(4, ge=1, le=1024, description="Candidates to validate at once.")
    retry_dropped: bool = Field(False, description="Validate again what was dropped before.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError("--image and --dockerfile are both given. Keep one.")
        if self.sandbox == "local" and (self.image or self.dockerfile):
            raise ValueError("a local sandbox runs no image. Leave out one or the other.")
        matcher(self.patterns)
        return self

    @property
    def patterns(self) -> tuple[str, ...]:
        return (*TEST_FILES, *self.test_files)

    @property
    def base_image(self) -> str | None:
        is_due = self.sandbox == "docker" and not self.dockerfile
        return self.image or (Conditions().image if is_due else None)


class CandidateCommit(Stored):
    """A commit or merged branch that changes both code and tests, and what became of it."""

    id: str
    """Of its task, if it is kept."""
    commit: str
    parent: str
    date: datetime
    subject: str
    change: str = ""
    """A digest of the lines of code that it changes."""
    dropped: Reason | None = None
    detail: str = ""
    """Why it was dropped, or how it is graded."""
    test_command: str = ""
    names_its_tests: bool = False
    """Whether it is graded by each test's result, and not by the exit status."""
    environment: str | None = None
    statement: str | None = None
    """None until it is written, which for a model may be on a later run."""
    flags: dict[Flag, str] = Field(default_factory=dict)
    """What is doubtful about the statement, with the evidence."""
    cost_usd: float | None = None
    """Of the model's rewrite."""


class MiningResult(BaseModel):
    """Covers the candidates of earlier runs too."""

    out: Path
    commits: int
    """On the main line, where a merged branch counts as one."""
    tasks: list[CandidateCommit]
    dropped: list[CandidateCommit]
    untried: int
    """The candidates that are older than `limit` needed."""
    added: int
    """The tasks that this run added."""
    seconds: float

    @property
    def reasons(self) -> list[tuple[Reason, int]]:
        return Counter(each.dropped for each in self.dropped if each.dropped).most_common()
