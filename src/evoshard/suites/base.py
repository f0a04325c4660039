"""The Suite protocol: a benchmark's instances, and how each is set up and verified."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypeVar

from evoshard import plugins
from evoshard.errors import Refused, counted, listing, suggestion
from evoshard.files.stored import Stored, digest
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import Completed, Recipe, Sandbox, SandboxSpec
from evoshard.suites import evidence

MAX_ID_BYTES = 200

Status = Literal["resolved", "unresolved", "empty_patch", "patch_failed", "timeout", "error"]
_NO_TESTS_DUE = ("empty_patch", "patch_failed", "error")

COMMIT_INDEX = """\
git -c user.name=evoshard -c user.email= -c gc.auto=0 -c maintenance.auto=false \\
    commit -q --allow-empty --no-verify --no-gpg-sign -m 'Start of the task'
"""
"""Bash that commits what is staged, whatever the image's settings and hooks."""
START_REPOSITORY = f"""\
[ -n "$(ls -A)" ] || {{ echo "the work folder $PWD is empty; set workdir or repo"; exit 1; }}
if [ ! -e .git ]; then
git init -q --template=
git add -Af -- . ':(exclude,glob)**/__pycache__/**'
{COMMIT_INDEX}fi
"""


class Verdict(Stored):
    """What the tests say of an agent's work."""

    status: Status
    reward: float | None = None
    """From 0 to 1, if the benchmark gives partial credit."""
    rewards: dict[str, float] | None = None
    """By name and as the tests wrote them, where `reward` is made of several."""
    forged_reward: bool = False
    """Whether the agent wrote a reward of its own, which was not counted."""
    tests_ran: bool | None = True
    """False if something other than the work kept the tests from running to their end.

    None if no tests were due.
    """
    out_of_memory: bool = False
    """Whether the system killed a process of the tests for its memory."""
    load_per_core: float | None = None
    """The machine's load for each core, if tests ran out of time."""
    in_doubt: bool = False
    """Whether the log tells of a failing network or machine, which may be why the tests failed."""
    passes_hidden_tests: bool | None = None
    """If the work changed files of the hidden tests: whether these passed with that undone."""
    failed_tests: tuple[str, ...] = ()
    broken_tests: int | None = None
    """How many of the failed tests passed before the patch, if the benchmark tells."""
    detail: str | None = None
    image_digest: str | None = None
    score_seconds: float | None = None
    """From the start of the sandbox to its removal."""
    test_seconds: float | None = None
    """After a timeout, the limit that was reached."""
    output_truncated: bool = False
    log: bytes = b""
    """The output of the tests, or of the attempts to apply the patch."""

    @model_validator(mode="before")
    @classmethod
    def _no_tests_due(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("status") in _NO_TESTS_DUE:
            return fields | {"tests_ran": None}
        return fields

    @property
    def resolved(self) -> bool:
        return self.status == "resolved"

    @classmethod
    def of(cls, tests: Completed, resolved: bool = False, **fields: Any) -> Self:
        """The verdict of a test command, with its log and its time. A timeout never resolves.

        A failure is searched for signs that the tests were killed, or that the machine failed.
        """
        verdict = cls(
            status="timeout" if tests.timed_out else "resolved" if resolved else "unresolved",
            test_seconds=tests.seconds,
            output_truncated=tests.truncated,
            log=tests.output,
            **fields,
        )
        if verdict.resolved:
            return verdict.model_copy(update={"tests_ran": True})
        if signal := evidence.killer(tests.exit_code):
            return verdict.noting(f"The tests were killed by {signal}.", tests_ran=False)
        text = tests.text
        if words := evidence.outage(text):
            ran = bool(tests.timed_out or verdict.failed_tests or evidence.counts_tests(text))
            remark = f'The log says "{words}", which may be the cause.'
            return verdict.noting(remark, in_doubt=True, tests_ran=verdict.tests_ran and ran)
        return verdict

    def without(self, secrets: Secrets) -> Self:
        """A copy with the name of each secret in place of its value."""
        detail = self.detail and secrets.hidden(self.detail)
        return self.model_copy(update={"log": secrets.hidden_in_log(self.log), "detail": detail})

    def noting(self, remark: str, **changes: Any) -> Self:
        """A copy with a sentence added to its detail, and with these fields changed."""
        detail = f"{self.detail} {remark}" if self.detail else remark
        return self.model_copy(update=changes | {"detail": detail})


class McpServer(BaseModel):
    """A server of tools that a task offers its agent. It is reached from inside the sandbox."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    name: str
    transport: Literal["stdio", "sse", "streamable-http"] = "sse"
    url: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """They may hold keys."""

    @model_validator(mode="before")
    @classmethod
    def _can_be_reached(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        needed = "command" if values.get("transport") == "stdio" else "url"
        if not values.get(needed):
            raise ValueError(f"an MCP server has no {needed}. Add that.")
        is_short = values.get("transport") == "http"
        return values | {"transport": "streamable-http"} if is_short else values


@dataclass(frozen=True, kw_only=True)
class Instance:
    """One item of a benchmark. Users call it a task."""

    id: str
    statement: str
    data: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else its suite needs, as JSON values or bytes. The agent never sees it."""
    gold_patch: bytes | None = None
    image: str | None = None
    workdir: str = "/testbed"
    collect: Literal["patch", "sandbox"] | tuple[str, ...] = "patch"
    """What is verified: a patch or these paths, in a fresh sandbox; or the agent's own sandbox."""
    repo: str = ""
    version: str = ""
    difficulty: str = ""
    date: datetime | None = None
    """When it was solved, with a time zone. A study can hold out the newest."""
    agent_timeout: float | None = None
    test_timeout: float | None = None
    """Like the last, its own limit in seconds."""
    agent_is_online: bool = True
    """Whether it allows an agent the network."""
    test_command: str = ""
    """How its tests are run, if that is known. Flags tell from it which settings they read."""
    apply_command: str | None = None
    """The one way to apply a patch, given on standard input, if not SWE-bench's chain."""
    recipe: Recipe | None = None
    """How its image is built, unless that is pulled."""
    secret_names: tuple[str, ...] = ()
    """The variables of ours that its sandbox is given."""
    task_steps: tuple["Instance", ...] = ()
    """If the agent has several turns in its one sandbox, each with a statement and tests."""
    step_name: str = ""
    """If it is itself a step."""
    separate_verifier: "Instance | None" = None
    """What is opened to verify the collected paths, if that is not a sandbox like the agent's."""
    side_images: Mapping[str, Recipe | None] = field(default_factory=dict)
    """Those of other containers that start with its sandbox, and how each is built."""
    has_allow_list: bool = False
    """Whether its sandbox ever reaches only some hosts, which takes a proxy."""
    mcp_servers: tuple[McpServer, ...] = ()
    place: str = field(default="", compare=False)
    """Where it stands in the user's files, for messages."""

    @property
    def group(self) -> tuple[str, ...]:
        """Instances of one group share an environment, and so a shard."""
        return self.repo, self.version

    @property
    def all_images(self) -> dict[str, Recipe | None]:
        """All that its trial needs, with how each is built."""
        found = {self.image: self.recipe} if self.image else {}
        for part in filter(None, [*self.task_steps, self.separate_verifier]):
            found |= part.all_images
        return found | dict(self.side_images)

    @property
    def has_gold(self) -> bool:
        return bool(self.gold_patch)

    @property
    def in_place(self) -> bool:
        """Whether it is verified in the agent's own sandbox, so that no verdict can be reused."""
        return self.collect == "sandbox"

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of all that the instance itself contributes to a verdict."""
        limits = self.agent_timeout, self.test_timeout
        return digest(self.statement, dict(self.data), self.workdir, self.collect, limits)

    # The rest tells `scoring.flags` what a cheat would look like. None of it changes a verdict.

    def borrows_answer(self, line: str) -> bool:
        """Whether an added line reaches for a solution that is at hand when the tests run."""
        return False

    def tests_in_the_way(self, log: bytes) -> Collection[str]:
        """Paths at which a patch's own file may have been run in place of a hidden test."""
        return ()

    @property
    def replaced_tests(self) -> Collection[str]:
        """Paths at which the hidden tests undo whatever a patch did."""
        return ()

    def is_hidden_test(self, name: str) -> bool:
        """Whether a test function of this name is one that a fix has to make pass."""
        return False

    def is_open_test(self, path: str) -> bool:
        """Whether this may be a graded test that is run as the patch leaves it."""
        return False

    def contradicts(self, log: bytes) -> bool:
        """Whether the log of a passed run also shows that a graded test failed."""
        return False


class Identity(NamedTuple):
    """An instance's part in the digest of its suite."""

    id: str
    statement: str
    gold_patch: bytes
    image: str
    content: str


class Source(BaseModel):
    """Where instances came from. The digest is of their content, so a copy is the same source."""

    model_config = ConfigDict(frozen=True)

    name: str
    digest: str
    size: int
    split: str | None = None
    revision: str | None = None
    """The commit of a hub data set."""
    ref: str | None = None
    """The branch, tag or commit that was asked for."""


Item = TypeVar("Item", bound=Instance, default=Any)


class Suite(ABC, Generic[Item]):
    """A benchmark. A subclass has `load`, `prepare` and `verify`; see docs/how-to/extend.md.

    Its methods are called from several threads. An exception in them is never a score.
    """

    def __init__(self, name: str, split: str | None = None) -> None:
        """`name` and `split` are what the user gave as `--tasks` and `--split`."""
        self.name, self.split = name, split
        self.revision: str | None = None
        self.ref: str | None = None
        self.notices: list[str] = []
        """What the user should know about how it was loaded."""
        self.answer_paths: set[Path] = set()
        """Files and folders on this machine that hold solutions or hidden tests."""

    @abstractmethod
    def load(self) -> Iterable[Item]:
        """List the instances. It is called once."""

    @abstractmethod
    def prepare(self, instance: Item, sandbox: Sandbox) -> None:
        """Bring a fresh sandbox to the state that the work starts from.

        Where a patch is collected, the work folder has to be a git repository; see `commit`.
        """

    @abstractmethod
    def verify(self, instance: Item, sandbox: Sandbox, timeout: float) -> Verdict:
        """Add the hidden tests to a sandbox that holds the agent's work, and run them."""

    @property
    def grader(self) -> str:
        """The name and version of the code that verifies. Cached verdicts are keyed by it."""
        return plugins.version_of(type(self))

    @staticmethod
    def commit(sandbox: Sandbox) -> None:
        """Make the work folder a git repository, unless it is one."""
        sandbox.chore("start the repository", START_REPOSITORY)

    def prepare_for_agent(self, instance: Item, sandbox: Sandbox) -> None:
        """As `prepare`, and take away whatever would give the answer away."""
        self.prepare(instance, sandbox)

    def obstacle(self, instance: Item, sandbox: type[Sandbox]) -> str | None:
        """Why the instance cannot be run in such a sandbox, with the remedy; None if it can."""
        return None

    def remarks(self, instance: Item) -> list[str]:
        """What the user should know of the instance before a run."""
        if not instance.statement.strip():
            return ["its statement is empty, so an agent is told nothing."]
        return []

    def sandbox_spec(self, instance: Item, spec: SandboxSpec) -> SandboxSpec:
        """Add what the instance asks for to the run's own settings."""
        return spec

    def solve(self, instance: Item, sandbox: Sandbox, timeout: float) -> Completed:
        """Carry out the benchmark's own solution, where no patch is collected."""
        return sandbox.run("git apply", timeout=timeout, stdin=instance.gold_patch or b"")

    def collect_files(self, instance: Item, sandbox: Sandbox, secrets: Secrets) -> bytes:
        """Take the paths that the instance names. Raises OverflowError if they are too large."""
        return sandbox.download(instance.collect)

    def put_files(self, instance: Item, sandbox: Sandbox, files: bytes) -> None:
        """Put what `collect_files` gave into a fresh sandbox."""
        sandbox.upload(files)

    def verdict_key(self, instance: Item) -> object:
        """Whatever a verdict depends on that is not in the instance, as JSON values."""
        return None

    def prepare_step(self, step: Item, sandbox: Sandbox) -> Verdict | None:
        """Before the agent's turn at a step. Returns a verdict if it cannot have that turn."""
        return None

    def conclude_steps(self, instance: Item, verdicts: Sequence[Verdict]) -> Verdict | None:
        """From the verdicts on the steps so far to the trial's. None if the next step is due."""
        return verdicts[-1] if len(verdicts) == len(instance.task_steps) else None

    def remember_machine(self, sandbox: Sandbox) -> bytes:
        """What another process would have to know to go on with this Machine after the agent."""
        return b""

    def resume_machine(self, instance: Item, sandbox: Sandbox, remembered: bytes) -> None:
        """In place of `prepare`, for a Machine that was kept with the agent's work in it."""

    @functools.cached_property
    def instances(self) -> dict[str, Item]:
        """By id. Raises Refused for a bad or repeated id, or if there are none."""
        found: dict[str, Item] = {}
        problems = []
        for instance in self.load():
            place = instance.place or self.name
            if not _is_good_id(instance.id):
                problems.append(
                    f"{place}: {instance.id!r:.80} cannot be an id. Use up to {MAX_ID_BYTES} "
                    "characters, without spaces, commas, semicolons, quotes or '#'."
                )
            elif first := found.get(instance.id):
                other = first.place or "an earlier place"
                problems.append(f"{place}: {instance.id} is also at {other}. Keep one of them.")
            found[instance.id] = instance
        if problems:
            raise Refused(*problems[:20])
        if not found:
            raise Refused(f"{self.name} holds no tasks. Give a file or a folder that does.")
        return found

    @functools.cached_property
    def source(self) -> Source:
        return Source(
            name=self.name,
            digest=digest(sorted(map(self._identity, self.instances.values()))),
            size=len(self.instances),
            split=self.split,
            revision=self.revision,
            ref=self.ref,
        )

    def _identity(self, instance: Item) -> Identity:
        gold, image = instance.gold_patch or b"", instance.image or ""
        return Identity(instance.id, instance.statement, gold, image, instance.fingerprint)

    @property
    def address(self) -> str:
        """The `--tasks` that loads the same instances again."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def select(self, ids: Sequence[str] | None, origin: object = "") -> list[Item]:
        """The instances with these ids, or all. Ids from `origin` that are unknown are refused."""
        if ids is None:
            return list(self.instances.values())
        if unknown := [each for each in ids if each not in self.instances]:
            hint = suggestion(unknown[0], self.instances) if len(unknown) == 1 else ""
            raise Refused(
                f"{origin} has {counted(len(unknown), 'id')} not in {self.name}: "
                f"{listing(unknown)}{hint}. Correct the ids, or give the --tasks they belong to."
            )
        return [self.instances[each] for each in ids]


def _is_good_id(text: str) -> bool:
    return (
        text.isprintable()
        and 0 < len(text.encode()) <= MAX_ID_BYTES
        and not set(text) & set(" ,;#\"'")
    )
