"""Feeds one measure of trials to the ratings, giving each result the weight that it deserves."""

from collections.abc import Mapping

import numpy as np

from evoshard.search.ratings import Floats, Ratings

DRIFT, SPREAD = -0.2, 0.5
"""The usual step from a parent's ability to its child's: a little lower, and wider."""

# Not every change is a step. Another model or a new design is a leap, and a bad one a fall.
_DRIFTS, _SPREADS = np.array([DRIFT, 0.0, -2.5]), np.array([SPREAD, 1.8, 1.8])
_SHARES = np.array([0.8, 0.1, 0.1])
_GRID = np.linspace(-8, 6, 57)
_PRIORS = np.exp(-(((_GRID - _DRIFTS[:, None]) / _SPREADS[:, None]) ** 2) / 2) / _SPREADS[:, None]
_LEAST_CORRELATION = 0.1
_MOST_DOUBLINGS = 5
_NO_SHIFT = np.zeros(1)


class Estimator:
    """Candidates have to come in the order of their numbers, each after its parent."""

    def __init__(self, instances: int) -> None:
        self.ratings = Ratings(instances)
        self.repeats: Floats = np.zeros((0, instances))
        """How many results each candidate has on each instance."""
        self._last: dict[tuple[int, int], float] = {}
        # These start from a few made-up observations. The last two are ratios of two sums.
        self._kinds = 5 * _SHARES
        self._disagreement = np.array([1.0, 1.0])
        self._dispersion = np.array([1.0, 1.0])
        self._graded = False

    def observe(self, candidate: int, parent: int | None, results: Mapping[int, float]) -> None:
        """Take in one score for each of some instances."""
        instances, scores = list(results), np.array(list(results.values()))
        if candidate == len(self.repeats):
            self._add(parent, instances, scores)
        if not results:
            return
        self._compare(candidate, results, scores)
        weights = self.weights(self.repeats[candidate, instances])
        self.repeats[candidate, instances] += 1
        self.ratings.observe(candidate, instances, scores, weights)
        # A graded score can say more than a pass or a fail. Doubling keeps each update small.
        doublings = np.log2(self._dispersion[1] / self._dispersion[0]) if self._graded else 0
        for doubling in range(min(int(doublings), _MOST_DOUBLINGS)):
            self.ratings.observe(candidate, instances, scores, weights * 2**doubling)

    def weights(self, earlier: Floats) -> Floats:
        """What one more trial counts for, after so many of the same candidate on the same instance.

        Repeats are correlated, and the more so the less they have disagreed. Those of an agent
        that always does the same come to count for nothing.
        """
        agreement = 1 - self._disagreement[0] / self._disagreement[1]
        correlation = max(agreement, _LEAST_CORRELATION)
        weights: Floats = (1 - correlation) / (
            (1 + earlier * correlation) * (1 + (earlier - 1) * correlation)
        )
        return weights

    def rates(self) -> Floats:
        """Each candidate's expected score over all instances."""
        abilities = self.ratings.abilities
        rates: Floats = self.ratings.chances(0, abilities - abilities[0]).mean(axis=1)
        return rates

    def extrapolated(self, candidate: int, scores: Mapping[int, float]) -> float:
        """The mean over all instances that these scores imply, with no pull towards the parent.

        A plain mean would lean towards 1/2, since instances are picked for being close calls.
        """
        reached = sum(scores.values())
        if reached in (0, len(scores)) or len(scores) == self.repeats.shape[1]:
            return reached / len(scores)
        chances = self.ratings.chances(candidate, np.linspace(-15, 15, 121))
        expected = chances[:, list(scores)].sum(axis=1)
        return float(np.interp(reached, expected, chances.mean(axis=1)))

    def _add(self, parent: int | None, instances: list[int], scores: Floats) -> None:
        """A child's first results tell what kind of change it is, and that sets its prior."""
        kinds = self._kinds / self._kinds.sum()
        if parent is not None and instances:
            chances = self.ratings.chances(parent, _GRID)[:, instances].clip(1e-9, 1 - 1e-9)
            fit = np.log(chances) @ scores + np.log1p(-chances) @ (1 - scores)
            kinds *= _PRIORS @ np.exp(fit - fit.max())
            kinds /= kinds.sum()
            self._kinds += kinds
        drift = kinds @ _DRIFTS
        # In a tiny study the prior would otherwise keep a seed that lost on the very same trials.
        if parent is not None and self.repeats[parent].sum() == len(instances):
            theirs = sum(self._last.get((parent, each), 1) for each in instances)
            drift = 0 if scores.sum() > theirs else drift
        self.ratings.add(parent, drift, np.sqrt(kinds @ _SPREADS**2), kinds[0])
        self.repeats = np.vstack([self.repeats, np.zeros(self.repeats.shape[1])])

    def _compare(self, candidate: int, results: Mapping[int, float], scores: Floats) -> None:
        """Set the results beside what independent coin flips would have given."""
        chances = self.ratings.chances(candidate, _NO_SHIFT)[0][list(results)]
        variances = chances * (1 - chances)
        self._graded |= bool((scores % 1).any())
        surprise = ((scores - chances) ** 2).sum() + 1e-9
        self._dispersion = 0.8 * self._dispersion + (surprise, variances.sum())
        for (instance, score), variance in zip(results.items(), variances, strict=True):
            if (before := self._last.get((candidate, instance))) is not None:
                self._disagreement += ((score - before) ** 2, 2 * variance)
            self._last[candidate, instance] = score
