"""A user's own subset and proposer, held to their protocols."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

from evoshard.errors import EvoshardError, Refused, suggestion
from evoshard.plugins import import_function
from evoshard.redaction import raised
from evoshard.search.constraints import Constraints
from evoshard.search.proposal import Ask, Evidence, Mutation, Proposal
from evoshard.search.subsets import SUBSETS, Subset
from evoshard.studies.config import StudyConfig
from evoshard.workflows.workflow import Workflow


def own_subset(config: StudyConfig) -> Subset | None:
    """None for one of ours."""
    name = config.subset
    if name is None or name in SUBSETS:
        return None
    if ":" not in name:
        raise Refused(
            f"The subset {name} is unknown{suggestion(name, SUBSETS)}. "
            f"Give {', '.join(SUBSETS)} or module:function."
        )
    function = import_function(name, config.folder.resolve())

    def subset(worth: Sequence[float], size: int, rng: random.Random) -> list[int]:
        given = _called(f"The subset {name}", function, worth, size, rng)
        try:
            chosen = [int(each) for each in given]
        except (TypeError, ValueError):
            chosen = []
        if not chosen or len(set(chosen) & set(range(len(worth)))) != len(chosen):
            raise Refused(
                f"The subset {name} chose {given!r:.80}. "
                f"Have it return different positions from 0 to {len(worth) - 1}."
            )
        return chosen

    return subset


class OwnProposer:
    """What it returns is checked, since that is stored and paid for."""

    def __init__(
        self, config: StudyConfig, seed: Workflow, constraints: Constraints, ask: Ask | None
    ) -> None:
        assert config.proposer
        self._who = f"The proposer {config.proposer}"
        make = import_function(config.proposer, config.folder.resolve())
        try:
            self._propose = make(seed, config.space, constraints, ask).propose
        except EvoshardError:
            raise
        except Exception as error:  # The user's function can raise anything.
            raise Refused(
                f"{self._who} cannot be used: {raised(error)}. Have it take (seed, space, "
                "constraints, ask), and return an object with a method `propose`."
            ) from None

    def propose(
        self, parent: Workflow, evidence: Evidence, rate: float, rng: random.Random
    ) -> Proposal:
        # A copy, since the dictionaries in a workflow could be changed.
        given = _called(self._who, self._propose, parent.model_copy(deep=True), evidence, rate, rng)
        if not (
            isinstance(given, Proposal)
            and isinstance(given.workflow, Workflow | None)
            and isinstance(given.mutations, tuple)
            and all(isinstance(each, Mutation) for each in given.mutations)
            and isinstance(given.cost_usd, int | float | None)
            and 0 <= (given.cost_usd or 0) < math.inf
        ):
            raise Refused(
                f"{self._who} returned {given!r:.80}. Have it return a Proposal of a Workflow or "
                "None, a tuple of Mutations, and a cost_usd of 0 or more."
            )
        return Proposal(given.workflow, given.mutations, given.cost_usd)


def _called(who: str, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except EvoshardError:
        raise
    except Exception as error:  # The user's function can raise anything.
        raise Refused(f"{who} raised {raised(error)}. Mend it, and run the study again.") from None
