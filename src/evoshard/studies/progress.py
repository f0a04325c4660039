"""How a study tells whoever started it what is happening."""

from typing import NamedTuple

from evoshard.progress import Listener, listener
from evoshard.search.models import GenerationSummary
from evoshard.studies.budget import Budget, Ledger


class Progress(NamedTuple):
    auditing: bool
    generations: list[GenerationSummary]
    """Those that are over."""
    ledger: Ledger
    budget: Budget


class StudyListener(Listener):
    """Install one with `progress.listening`."""

    def progressed(self, progress: Progress) -> None:
        """Rollouts have been paid for, or a stage has ended."""

    def watched(self, generation: int, holdout_score: float) -> None:
        """A generation's champion has been scored on the holdout."""


def study_listener() -> StudyListener:
    current = listener()
    return current if isinstance(current, StudyListener) else StudyListener()
