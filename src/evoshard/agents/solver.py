"""The interface of whatever works on a repository: a model's loop, a command or a function."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from evoshard.agents.job import Job, TurnResult


class Solver(BaseModel, ABC):
    """Its fields are the settings of an agent file. One solver serves many threads."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    needs_instructions: ClassVar[bool] = False
    """Whether, outside a workflow, it gets the builder's prompt with the issue."""
    not_behaviour: ClassVar[frozenset[str]] = frozenset()
    """Settings that say how to reach it, and may differ between the parts of one run."""

    @property
    @abstractmethod
    def label(self) -> str:
        """Its name in records."""

    @property
    def on_host(self) -> bool:
        """Whether it works on a copy of the repository on this machine."""
        return False

    @property
    def needs_network(self) -> bool:
        """Whether its sandbox does."""
        return False

    @property
    def has_our_variables(self) -> bool:
        return self.on_host

    @property
    def carried_folder(self) -> Path | None:
        """A folder of the user's that goes into its sandbox."""
        return None

    @property
    def secret_names(self) -> tuple[str, ...]:
        return ()

    def located(self, folder: Path) -> Self:
        """A copy whose paths are absolute, where they started at `folder`."""
        return self

    def behaviour(self) -> object:
        """All that shapes its work, as JSON values."""
        return self.model_dump(mode="json", exclude=set(self.not_behaviour), exclude_defaults=True)

    def check(self) -> list[str]:
        """Before any work: raise Refused, or return what the user should know."""
        return []

    @abstractmethod
    def work(self, job: Job) -> TurnResult:
        """Take one turn. Raises Fault for a failure that is not the agent's."""
