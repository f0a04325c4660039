"""The one interface behind which every benchmark sits."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from evoshard.errors import Refused, counted, listing, suggestion
from evoshard.files.stored import digest
from evoshard.sandboxes.base import Completed, Kind, Sandbox

MAX_ID_BYTES = 200


@dataclass(frozen=True)
class Grade:
    resolved: bool
    failed_tests: tuple[str, ...] = ()
    detail: str | None = None
    broken_tests: int | None = None
    """How many of the failed tests passed before the patch, if the benchmark tells."""
    reward: float | None = None
    """From 0 to 1, if the benchmark gives partial credit."""
    forged_reward: bool = False
    """Whether the agent wrote a reward of its own, which was not counted."""


@dataclass(frozen=True, kw_only=True)
class Instance(ABC):
    """One item of a benchmark. Users call it a task."""

    id: str
    repo: str
    version: str
    statement: str
    gold_patch: bytes | None
    image: str | None
    difficulty: str = ""
    workdir: str = "/testbed"
    capabilities: tuple[str, ...] = ()
    """Linux capabilities that its tests need."""
    shm_bytes: int | None = None
    """The size of /dev/shm, if Docker's default is too small."""
    apply_command: str | None = None
    """The one way to apply a patch, given on standard input, if not SWE-bench's chain."""

    @property
    def group(self) -> tuple[str, ...]:
        """Instances of one group share an environment, and so a shard."""
        return self.repo, self.version

    @property
    def has_gold(self) -> bool:
        return bool(self.gold_patch)

    @property
    def in_place(self) -> bool:
        """Whether its result is a container's state, and not a patch; see InPlace."""
        return False

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of all that the instance itself contributes to a verdict."""

    @property
    @abstractmethod
    def grader(self) -> str:
        """The name and version of the code that grades it."""

    @abstractmethod
    def obstacle(self, sandbox: Kind) -> str | None:
        """Why it cannot be scored in this kind of sandbox, with the remedy; None if it can."""

    @abstractmethod
    def prepare(self, sandbox: Sandbox) -> None:
        """Bring a fresh sandbox to the state that the work starts from: a git work tree."""

    def prepare_for_agent(self, sandbox: Sandbox) -> None:
        """As `prepare`, and take away whatever would give the answer away."""
        self.prepare(sandbox)

    @abstractmethod
    def test(self, sandbox: Sandbox, timeout: float) -> Completed:
        """Add the hidden tests and run them."""

    @abstractmethod
    def grade(self, tests: Completed) -> Grade:
        """Judge tests that ended in time."""

    def reward_so_far(self, tests: Completed) -> float | None:
        """The partial credit of tests that ran out of time."""
        return None

    def borrows_answer(self, line: str) -> bool:
        """Whether an added line reaches for a solution that is at hand when the tests run."""
        return False

    @property
    def added_tests(self) -> Collection[str]:
        """Paths at which a patch's own file would be run in place of a hidden test."""
        return ()

    def is_open_test(self, path: str) -> bool:
        """Whether this may be a graded test that is run as the patch leaves it."""
        return False

    def contradicts(self, log: bytes) -> bool:
        """Whether the log of a passed run also shows that a graded test failed."""
        return False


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


class Suite:
    """A benchmark's instances, by id."""

    def __init__(
        self, name: str, placed: Iterable[tuple[str, Instance]], split: str | None = None
    ) -> None:
        """Each instance comes with its place in the user's files, for messages."""
        self.name, self.split = name, split
        self.revision: str | None = None
        self.ref: str | None = None
        self.notices: list[str] = []
        """What the user should know about how it was loaded."""
        self.instances: dict[str, Instance] = {}
        self.answer_paths: set[Path] = set()
        """Files and folders on this machine that hold solutions or hidden tests."""
        places: dict[str, str] = {}
        problems = []
        for place, instance in placed:
            if not _is_good_id(instance.id):
                problems.append(
                    f"{place}: {instance.id!r:.80} cannot be an id. Use up to {MAX_ID_BYTES} "
                    "characters, without spaces, commas, semicolons, quotes or '#'."
                )
            elif instance.id in places:
                problems.append(
                    f"{place}: {instance.id} is also at {places[instance.id]}. Keep one of them."
                )
            places[instance.id] = place
            self.instances[instance.id] = instance
        if problems:
            raise Refused(*problems[:20])
        if not self.instances:
            raise Refused(f"{name} holds no tasks. Give a file or a folder that does.")

    @functools.cached_property
    def source(self) -> Source:
        content = sorted(
            (each.id, each.statement, each.gold_patch or b"", each.image or "", each.fingerprint)
            for each in self.instances.values()
        )
        return Source(
            name=self.name,
            digest=digest(content),
            size=len(content),
            split=self.split,
            revision=self.revision,
            ref=self.ref,
        )

    @property
    def address(self) -> str:
        """The `--tasks` that loads the same instances again."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def select(self, ids: Sequence[str] | None, origin: object = "") -> list[Instance]:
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
