"""The default strategy: Bayesian optimisation by expected improvement, on a Rasch model.

Each step runs the challenger with the highest expected improvement on the leader. A new child has
one too, from its prior, so children are made when no existing challenger promises more.
"""

import math
import random

import numpy as np

from evoshard.search.history import History
from evoshard.search.models import Request
from evoshard.search.rasch import DRIFT, SPREAD, Estimator, Floats
from evoshard.search.settings import SearchSettings
from evoshard.search.strategy import Strategy, Told
from evoshard.search.subsets import Subset

_LAST_BIRTH = 0.9
"""The share of the budget after which all of it goes to choosing among those there are."""
_SPENT = 0.1
"""A candidate whose further trials would count for less than this has nothing more to show."""
_SETTLED = 0.02
"""An expected improvement, in logits, that is not worth more trials."""


def _improvement(mean: Floats, variance: Floats) -> Floats:
    """E[max(x, 0)] for a normal x, by the logistic curve that matches it at a mean of 0."""
    scale = np.sqrt(variance + 1e-12) / 1.737
    improvement: Floats = scale * np.logaddexp(0, mean / scale)
    return improvement


class JointStrategy(Strategy):
    def __init__(
        self,
        settings: SearchSettings,
        history: History,
        subset: Subset,
        at_once: int,
        drift: float = DRIFT,
    ) -> None:
        super().__init__(settings, history, subset)
        self._at_once = at_once
        self._of_new_child = float(_improvement(np.array(drift), np.array(SPREAD**2)))
        self._score = Estimator(len(history.training), drift)
        self._hygiene = Estimator(len(history.training), drift)
        self._leader = 0
        self._expected: Floats = np.zeros(0)
        """By candidate, its expected improvement on the leader."""
        self._left: Floats = np.zeros(0)
        """By candidate, the weight that a further trial would have; repeats count for less."""

    def requests(self, rng: random.Random) -> list[Request]:
        if not self.standings:
            # With nothing known, the first population is compared on the same instances.
            instances = self._choose(np.ones(len(self.history.training)), rng)
            tests = dict.fromkeys(range(len(self.history.candidates)), instances)
        else:
            tested = list(range(len(self.standings), len(self.history.candidates)))
            challengers = np.argsort(-self._expected, kind="stable")[: self._at_once].tolist()
            for challenger in challengers:
                if len(tested) < self._at_once and self._expected[challenger] > 0:
                    retest = self._leader not in tested and self._retests_leader(challenger)
                    tested.append(self._leader if retest else challenger)
            tests = {each: self._instances(each, rng) for each in tested}
        return [self.history.request(each, i) for each, chosen in tests.items() for i in chosen]

    def learn(self, told: Told, rng: random.Random) -> None:
        for number, results in told.items():
            # A design has no parent. The seed is the best guess at what it can do.
            parent = (self.history.candidates[number].parent or 0) if number else None
            self._score.observe(number, parent, {i: each.score for i, each in results.items()})
            if self.settings.weights.hygiene:
                known = {i: e.hygiene for i, e in results.items() if e.hygiene is not None}
                self._hygiene.observe(number, parent, known)
        score = self._score.rates()
        measured = self._hygiene.repeats.any()
        hygiene = self._hygiene.rates() if measured else np.full(len(score), math.nan)
        self._judge(range(len(score)), score, hygiene)
        self._weigh_challengers()

    def parents(self, progress: float, rng: random.Random) -> list[int]:
        bar = self._of_new_child if progress < _LAST_BIRTH else 0
        births = self._at_once - int((self._expected > bar).sum())
        # Results that tell nothing leave every challenger as promising as it was.
        if progress < _LAST_BIRTH and self.history.rollouts**0.55 > 2 * len(self.standings):
            births = max(births, 1)
        return [self._leader] * births

    def ends_generation(self, rollouts: int) -> bool:
        return rollouts >= self.settings.population * self.size

    def training_score(self, candidate: int) -> float:
        return self._score.extrapolated(candidate, self.history.candidates[candidate].scores())

    def is_settled(self) -> bool:
        return not (self._expected > _SETTLED).any()

    def _instances(self, candidate: int, rng: random.Random) -> list[int]:
        """A new child runs first on the tasks that it was made for.

        The model may take those for hopeless, since nothing has passed them yet.
        """
        own, chosen = self.history.candidates[candidate], self._choose(self._worth(candidate), rng)
        if own.trials or not own.individual.aimed_at:
            return chosen
        aimed = [self.history.training.index(each) for each in own.individual.aimed_at]
        return list(dict.fromkeys([*aimed, *chosen]))[: self.size]

    def _weigh_challengers(self) -> None:
        model, weights = self._score.model, self.settings.weights
        fitness = np.array([each.fitness for each in self.standings])
        score = np.array([each.score for each in self.standings])
        leader = self._leader = int(fitness.argmax())
        # What fitness holds beyond the score is turned into logits, at the slope near the leader.
        share = weights.benchmark / sum(vars(weights).values())
        below, above = model.chances(leader, np.array([-0.5, 0.5])).mean(axis=1)
        lead = model.abilities + (fitness / share - score) / max(above - below, 0.05)
        information = model.information(leader)
        self._left = self._score.weights(self._score.repeats) @ information / information.sum()
        self._expected = _improvement(lead - lead[leader], model.gap_variances(leader))
        self._expected[np.maximum(self._left, self._left[leader]) < _SPENT] = 0
        self._expected[leader] = 0

    def _retests_leader(self, challenger: int) -> bool:
        """Whether trials of the leader would say more about the gap than the challenger's."""
        of_leader, of_challenger = (
            self._score.model.variance_reduction(
                each, self._leader, challenger, np.sort(self._worth(each))[-self.size :].sum()
            )
            * (self._left[each] >= _SPENT)
            for each in (self._leader, challenger)
        )
        return bool(of_leader > of_challenger)

    def _worth(self, candidate: int) -> Floats:
        """How informative a trial of the candidate on each instance would be."""
        if candidate >= len(self.standings):
            parent = self.history.candidates[candidate].parent
            return self._score.model.information(parent or 0)
        weights = self._score.weights(self._score.repeats[candidate])
        return self._score.model.information(candidate) * weights
