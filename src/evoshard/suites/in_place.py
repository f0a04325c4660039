"""Instances whose result is the state of a container, and not a patch."""

from abc import abstractmethod
from dataclasses import dataclass

from evoshard.sandboxes.base import Completed, Spec
from evoshard.sandboxes.building import Recipe
from evoshard.sandboxes.machine import Machine
from evoshard.suites.base import Instance


@dataclass(frozen=True, kw_only=True)
class InPlace(Instance):
    """It is prepared, worked on and tested in one Machine, so no verdict can be reused."""

    recipe: Recipe | None
    """How its image is built, unless that is pulled."""
    agent_timeout: float | None
    test_timeout: float
    agent_is_online: bool

    @property
    def in_place(self) -> bool:
        return True

    @property
    @abstractmethod
    def secret_names(self) -> tuple[str, ...]:
        """The variables of ours that it is given."""

    @property
    @abstractmethod
    def remarks(self) -> list[str]:
        """What the user should know of it before a run."""

    @abstractmethod
    def fit(self, spec: Spec) -> Spec:
        """Add what it asks for to the run's own settings, which win."""

    @abstractmethod
    def solve(self, machine: Machine, timeout: float) -> Completed:
        """Run the benchmark's own solution."""
