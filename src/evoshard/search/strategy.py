"""How rollouts are shared out among candidates."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from evoshard.search.fitness import fitness
from evoshard.search.history import History
from evoshard.search.models import Evaluation, Request
from evoshard.search.ratings import Floats
from evoshard.search.selection import Standing
from evoshard.search.settings import SearchSettings
from evoshard.search.subsets import Subset

Told = Mapping[int, Mapping[int, Evaluation]]
"""A batch, by candidate and instance."""


class Strategy(ABC):
    """Only `learn` may change a strategy, so that replaying the batches restores it exactly."""

    def __init__(self, settings: SearchSettings, history: History, subset: Subset) -> None:
        self.settings, self.history, self._subset = settings, history, subset
        self.size = min(settings.subset_size, len(history.training))
        self.standings: list[Standing] = []
        """The candidates that can be compared, in the order of their birth."""

    @abstractmethod
    def requests(self, rng: random.Random) -> list[Request]:
        """The trials to run next. None has been run before, and none means that none would help."""

    @abstractmethod
    def learn(self, told: Told, rng: random.Random) -> None:
        """Take in a batch that the history has just recorded. It may have been cut short."""

    @abstractmethod
    def parents(self, progress: float, rng: random.Random) -> list[int]:
        """Who should have a child now, with this share of the budget spent."""

    @abstractmethod
    def ends_generation(self, rollouts: int) -> bool:
        """Whether a generation is over, so many rollouts after the last."""

    @abstractmethod
    def training_score(self, candidate: int) -> float:
        """What a candidate that has run has scored, as it is set beside a holdout score."""

    def _choose(self, worth: Floats, rng: random.Random) -> list[int]:
        return list(self._subset(worth.tolist(), self.size, rng))

    def _judge(self, numbers: Sequence[int], score: Floats, hygiene: Floats) -> None:
        judged = [self.history.candidates[number] for number in numbers]
        cost = np.array([each.cost for each in judged])
        complexity = np.array([each.complexity for each in judged])
        fit = fitness(self.settings.weights, score, hygiene, cost, complexity)
        self.standings = [
            Standing(number, f, s, own.cost, len(own.individual.workflow.nodes), own.features)
            for number, f, s, own in zip(numbers, fit.tolist(), score.tolist(), judged, strict=True)
        ]
