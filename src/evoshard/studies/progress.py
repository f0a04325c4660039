"""How a study tells whoever started it what is happening."""

from typing import NamedTuple

from evoshard.progress import Listener, listener
from evoshard.search.models import GenerationSummary
from evoshard.studies.budget import CAPS, Budget, Ledger, Reserve, amount


class Progress(NamedTuple):
    auditing: bool
    generations: list[GenerationSummary]
    """Those that are over."""
    ledger: Ledger
    budget: Budget

    @property
    def share(self) -> float:
        """How much is spent of the nearest cap. It stays below 1, since the study is not over."""
        return min(0.99, max(self.ledger.shares(self.budget, Reserve()).values()))

    @property
    def spent(self) -> str:
        """As in "58 of 130 rollouts, $1.20"."""
        caps, parts = self.budget.caps, []
        for name in CAPS:
            used = self.ledger.used(name)
            if name in caps:
                number, *_unit = amount(name, used).split()
                parts.append(f"{number} of {amount(name, caps[name])}")
            elif used and name != "hours":
                parts.append(amount(name, used))
        return ", ".join(parts)


class StudyListener(Listener):
    """Install one with `progress.listening`."""

    def progressed(self, progress: Progress) -> None:
        """Rollouts have been paid for, or a stage has ended."""

    def watched(self, generation: int, holdout_score: float) -> None:
        """A generation's champion has been scored on the holdout."""


def study_listener() -> StudyListener:
    current = listener()
    return current if isinstance(current, StudyListener) else StudyListener()
