"""How rollouts are shared out among candidates: fitness, the interface, and plain MAP-Elites."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from evoshard.search.history import History, mean
from evoshard.search.models import Evaluation, Request
from evoshard.search.rasch import Floats
from evoshard.search.selection import Standing, ranked, survivors, tournament
from evoshard.search.settings import SearchSettings, Weights
from evoshard.search.subsets import Subset

Told = Mapping[int, Mapping[int, Evaluation]]
"""A batch, by candidate and instance."""

# The variance that an instance is given until two candidates have run on it.
_UNTRIED = 0.15
# Where a cheaper agent is wanted, a score above the seed's counts for so much.
_SURPLUS = 0.1


def fitness(
    weights: Weights, score: Floats, hygiene: Floats, cost: Floats, complexity: Floats
) -> Floats:
    """The weighted mean of score, hygiene, 1 - cost and 1 - complexity, for each candidate.

    `cost` is in dollars a rollout. It counts as cost / (cost + the first candidate's), which is
    1/2 at the seed's price. NaN marks what was not measured: a part that is NaN for all is left
    out, and one that is NaN for some takes the others' mean, so that not reporting gains nothing.
    """
    known = cost[~np.isnan(cost)]
    # A seed that costs nothing sets no scale, so the first that costs something does.
    scale = next(iter(known[known > 0]), 1.0)
    parts = (
        (weights.benchmark, score),
        (weights.hygiene, hygiene),
        (weights.cost, 1 - cost / (cost + scale)),
        (weights.complexity, 1 - complexity),
    )
    total, weight_sum = np.zeros(len(score)), 0.0
    for weight, values in parts:
        if weight and not (missing := np.isnan(values)).all():
            total += weight * np.where(missing, values[~missing].mean(), values)
            weight_sum += weight
    return total / weight_sum


def worth_if_cheaper(score: Floats, seed_score: float, cost: Floats, margin: float) -> Floats:
    """The score up to the seed's, plus a reward for a `cost` below 1, which is the seed's.

    No saving makes up for more than half of the margin. The audit needs the other half as room
    for its interval.
    """
    saving = np.nan_to_num(1 - cost)
    reward = margin / 2 * np.sign(saving) * np.sqrt(np.abs(saving))
    worth: Floats = score - (1 - _SURPLUS) * np.maximum(score - seed_score, 0) + reward
    return worth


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
        """A candidate's score on the training instances, to compare with its holdout score."""

    def is_settled(self) -> bool:
        """Whether more trials are unlikely to change the champion."""
        return True

    def _choose(self, worth: Floats, rng: random.Random) -> list[int]:
        return list(self._subset(worth.tolist(), self.size, rng))

    def _judge(self, numbers: Sequence[int], score: Floats, hygiene: Floats) -> None:
        judged = [self.history.candidates[number] for number in numbers]
        cost = np.array([each.cost for each in judged])
        complexity = np.array([each.complexity for each in judged])
        worth = score
        if self.settings.objective == "cheaper":
            seed = self.history.candidates[0]
            bar = score[0] if numbers[0] == 0 else mean(seed.scores().values())
            relative = np.array([self.history.relative_cost(each) for each in judged])
            worth = worth_if_cheaper(score, bar, relative, self.settings.margin / 100)
            cost = np.full(len(cost), np.nan)
        fit = fitness(self.settings.weights, worth, hygiene, cost, complexity)
        self.standings = [
            Standing(number, f, s, own.cost, len(own.individual.workflow.nodes), own.features)
            for number, f, s, own in zip(numbers, fit.tolist(), score.tolist(), judged, strict=True)
        ]


class ClassicStrategy(Strategy):
    """MAP-Elites as it is usually run: every candidate is scored once, on the same subset.

    When the subset changes, the elites and the population are run on what is new in it.
    """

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
