"""What a study may spend, what it has spent, and how much can be started without passing a cap."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from evoshard.files.settings import StrictModel
from evoshard.runs.wording import dollars
from evoshard.search.models import Outcome

CAPS = ("rollouts", "usd", "hours")
_CAP_BY_INITIAL = {"r": "rollouts", "u": "usd", "d": "usd", "h": "hours"}
_AMOUNT = re.compile(r"(\$)?\s*(\d[\d_]*(?:\.\d+)?|\.\d+)\s*(rollouts?|usd|dollars?|h|hours?)?")
_THOUSANDS = re.compile(r"(?<![\d.])\d{1,3}(,\d{3})+(?!\d|(\.\d+)?\s*[udh])")
# How much dearer than any before them rollouts may be, with the cap still holding.
_MARGIN = 10


class Budget(StrictModel):
    """Caps on all that a study spends, its audit included."""

    rollouts: Annotated[int, Field(ge=1)] | None = None
    """Attempts of any candidate at any task. Each edit of an agent's files counts as one."""
    usd: Annotated[float, Field(gt=0)] | None = None
    """Dollars, for rollouts and proposals."""
    hours: Annotated[float, Field(gt=0)] | None = None
    """Time, over all starts."""

    @model_validator(mode="after")
    def _has_a_cap(self) -> Self:
        if not self.caps:
            raise ValueError("there is no cap. Give rollouts, usd or hours.")
        return self

    @property
    def caps(self) -> dict[str, float]:
        return {name: cap for name in CAPS if (cap := getattr(self, name)) is not None}

    def allows_all_of(self, other: "Budget") -> bool:
        return all(cap >= other.caps.get(name, math.inf) for name, cap in self.caps.items())


def caps_from_text(text: str) -> dict[str, str]:
    """Read `2000`, `50usd`, `$50` or `8h`, or several with commas between."""
    lower = text.lower()
    if doubtful := re.search(r"(?<![\d.$])\d{1,3},\d{3}(?=(\.\d+)?\s*[udh])", lower):
        raise ValueError(
            f"{text!r:.80} could be one cap or two. Leave out the comma in {doubtful[0]}, "
            "or put a space after it."
        )
    caps: dict[str, str] = {}
    for part in _THOUSANDS.sub(lambda match: match[0].replace(",", ""), lower).split(","):
        match = _AMOUNT.fullmatch(part.strip())
        if not match:
            raise ValueError(f"{text!r:.80} is not a budget. Write it like 2000, 50usd or 2000,8h.")
        sign, number, unit = match.groups()
        name = "usd" if sign else _CAP_BY_INITIAL[(unit or "rollouts")[0]]
        if name in caps:
            raise ValueError(f"{text!r:.80} caps {name} twice. Give each its unit, like 2000,8h.")
        caps[name] = number
    return caps


def amount(name: str, value: float) -> str:
    """So much of a cap, with its unit."""
    if name == "usd":
        return dollars(value)
    return f"{value:,.0f} rollouts" if name == "rollouts" else f"{value:.3g} hours"


def _added(*usd: float) -> float:
    """Rounded, so that a total does not depend on the waves in which it was spent."""
    return round(math.fsum(usd), 9)


class Reserve(NamedTuple):
    """What is held back from the caps."""

    rollouts: int = 0
    usd: float = 0.0
    hours: float = 0.0


class Ledger(StrictModel):
    rollouts: int = 0
    usd: float = 0.0
    """The costs that are known, of rollouts and of proposals."""
    hours: float = 0.0
    priced_rollouts: int = 0
    dearest_rollout: float = 0.0
    dearest_proposal: float = 0.0
    longest_round: float = 0.0
    """Hours in which every worker did one rollout."""
    edits: int = 0
    """Asked of an editor or a reflection model. Each takes one from a cap on rollouts."""
    proposer_usd: float = 0.0
    """The part of `usd` that went to proposals."""

    def used(self, cap: str) -> float:
        return float(getattr(self, cap) + (self.edits if cap == "rollouts" else 0))

    def after_rollouts(self, outcomes: Sequence[Outcome], hours: float, workers: int) -> Self:
        known = [each.cost_usd for each in outcomes if each.cost_usd is not None]
        lost = math.fsum(each.lost_cost_usd for each in outcomes)
        changes = {
            "rollouts": self.rollouts + len(outcomes),
            "usd": _added(self.usd, lost, *known),
            "hours": self.hours + hours,
            "priced_rollouts": self.priced_rollouts + len(known),
            "dearest_rollout": max([self.dearest_rollout, *known]),
            "longest_round": max(self.longest_round, hours / math.ceil(len(outcomes) / workers)),
        }
        return self.model_copy(update=changes)

    def after_proposal(self, usd: float, hours: float, edits: int = 0) -> Self:
        changes = {
            "edits": self.edits + edits,
            "proposer_usd": _added(self.proposer_usd, usd),
            "usd": _added(self.usd, usd),
            "hours": self.hours + hours,
            "dearest_proposal": max(self.dearest_proposal, usd),
        }
        return self.model_copy(update=changes)

    def room(
        self, budget: Budget, reserve: Reserve, workers: int, *, untried: bool = False
    ) -> dict[str, int]:
        """For each cap that binds, how many rollouts may start before the next look at the ledger.

        Dollars and hours are known only afterwards. So the first rollout runs alone, and later ones
        start in waves that shrink as a cap comes near. A wave keeps all workers busy if it fits at
        the highest price so far, unless its candidate or its split is `untried`.
        """
        prices = {"rollouts": 1, "usd": self.dearest_rollout, "hours": self.longest_round}
        room = {}
        for name, cap in budget.caps.items():
            left = cap - self.used(name) - getattr(reserve, name)
            if name != "rollouts" and not self.rollouts:
                room[name] = 1
            elif prices[name]:
                fits = max(0, math.floor(left / prices[name] + 1e-9))
                wary = min(fits, max(1, fits // _MARGIN))
                room[name] = {
                    "rollouts": fits,
                    "usd": wary if untried else min(fits, max(wary, workers)),
                    "hours": wary * workers,
                }[name]
        return room

    def shares(self, budget: Budget, reserve: Reserve) -> dict[str, float]:
        """How much is spent of each cap, less the reserve."""
        return {
            name: self.used(name) / max(cap - getattr(reserve, name), 1e-12)
            for name, cap in budget.caps.items()
        }
