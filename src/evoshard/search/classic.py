"""MAP-Elites as it is usually run: every candidate is scored once, on the same subset."""

import random

import numpy as np

from evoshard.search.history import History, mean
from evoshard.search.models import Request
from evoshard.search.selection import ranked, survivors, tournament
from evoshard.search.settings import SearchSettings
from evoshard.search.strategy import Strategy, Told
from evoshard.search.subsets import Subset

# The variance that an instance is given until two candidates have run on it.
_UNTRIED = 0.15


class Classic(Strategy):
    """When the subset changes, the elites and the population are run on what is new in it."""

    def __init__(
        self, settings: SearchSettings, history: History, subset: Subset, rng: random.Random
    ) -> None:
        super().__init__(settings, history, subset)
        self._scores: list[list[float]] = [[] for _ in history.training]
        self._worth = np.full(len(history.training), _UNTRIED)
        self._instances = self._choose(self._worth, rng)

    def requests(self, rng: random.Random) -> list[Request]:
        candidates = self.history.candidates
        newborn = [number for number, each in enumerate(candidates) if not each.trials]
        kept = [each.number for each in survivors(self.standings, self.settings.population)]
        return [
            self.history.request(number, instance)
            for number in ([*kept, *newborn] if newborn else [])
            for instance in self._instances
            if instance not in candidates[number].trials
        ]

    def learn(self, told: Told, rng: random.Random) -> None:
        candidates = self.history.candidates
        due = set(self._instances)
        whole = [number for number, each in enumerate(candidates) if due <= each.trials.keys()]
        if not self.standings or ranked(self.standings)[0].number in whole:
            # Only a first batch that was cut short leaves none whole.
            whole = whole or [0]
            trials = [candidates[number].trials for number in whole]
            rows = [[each[i][0] for i in self._instances if i in each] for each in trials]
            self._judge(
                whole,
                np.array([mean(each.score for each in row) for row in rows]),
                np.array([mean(each.hygiene for each in row) for row in rows]),
            )
        for results in told.values():
            for instance, evaluation in results.items():
                self._scores[instance].append(evaluation.score)
        for instance in due:
            if len(scores := self._scores[instance]) > 1:
                self._worth[instance] = np.var(scores) + _UNTRIED / len(scores)
        self._instances = self._choose(self._worth, rng)

    def parents(self, progress: float, rng: random.Random) -> list[int]:
        entrants = survivors(self.standings, self.settings.population)
        return [
            tournament(entrants, self.settings.tournament, rng).number
            for _ in range(self.settings.population)
        ]

    def ends_generation(self, rollouts: int) -> bool:
        return True

    def training_score(self, candidate: int) -> float:
        for each in self.standings:
            if each.number == candidate:
                return each.score
        return mean(self.history.candidates[candidate].scores().values())
