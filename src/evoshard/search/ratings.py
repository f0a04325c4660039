"""One Gaussian belief over the abilities of candidates and the difficulties of instances.

The chance of a pass is logistic in ability minus difficulty, so candidates that ran on different
instances can be compared. All figures are in logits.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

DIFFICULTY_SPREAD = 2.5
_FIRST_SPREAD = 1.5
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


def logistic(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logits / 2)


class Ratings:
    """Candidates and instances are numbered from 0. An instance takes room only once it has run."""

    def __init__(self, instances: int) -> None:
        # Slot 0 stands for every instance that has not run, and is never updated.
        self._mean: Floats = np.zeros(1)
        self._covariance: Floats = np.full((1, 1), DIFFICULTY_SPREAD**2)
        self._instances: Indices = np.zeros(instances, np.intp)
        self._candidates: Indices = np.zeros(0, np.intp)

    def add(self, parent: int | None, drift: float, spread: float, kinship: float = 1) -> None:
        """Add a candidate whose ability is its parent's plus N(drift, spread).

        With a kinship below 1, what is learned later of the one says that much less of the other.
        """
        slot = self._grow(1)
        if parent is None:
            self._covariance[slot, slot] = _FIRST_SPREAD**2
        else:
            source = self._candidates[parent]
            blend = (1 - kinship) * self._scale()
            blend[source] += kinship
            self._mean[slot] = self._mean[source] + drift
            self._covariance[slot] = self._covariance[:, slot] = row = blend @ self._covariance
            self._covariance[slot, slot] = row @ blend + spread**2
        self._candidates = np.append(self._candidates, slot)

    def observe(
        self, candidate: int, instances: Sequence[int], scores: Floats, weights: Floats
    ) -> None:
        """Learn scores from 0 to 1. One of weight 1 counts as one independent trial."""
        if new := sorted({each for each in instances if not self._instances[each]}):
            slots = self._grow(len(new)) + np.arange(len(new))
            self._instances[new] = slots
            self._covariance[slots, slots] = DIFFICULTY_SPREAD**2
        own, theirs = self._candidates[candidate], self._instances[list(instances)]
        cross = self._covariance[own] - self._covariance[theirs]
        among = cross[:, own, None] - cross[:, theirs]
        precision, pull = _sites(
            self._mean[own] - self._mean[theirs], among.diagonal(), scores, weights
        )
        gain = np.linalg.inv(np.eye(len(theirs)) + precision[:, None] * among)
        self._mean += cross.T @ (gain @ pull)
        self._covariance -= cross.T @ ((gain * precision) @ cross)

    @property
    def abilities(self) -> Floats:
        return self._mean[self._candidates]

    def gaps(self, candidate: int) -> Floats:
        """The variance of each candidate's ability minus this one's."""
        own, slots = self._candidates[candidate], self._candidates
        variances = self._covariance.diagonal()
        gaps: Floats = variances[slots] + variances[own] - 2 * self._covariance[own, slots]
        return gaps.clip(0)

    def worth_of_trials(self, tested: int, one: int, other: int, information: float) -> float:
        """By how much trials of `tested` would shrink the variance between two candidates."""
        own, first, second = self._candidates[[tested, one, other]]
        blend = -self._scale()
        blend[own] += 1
        row = blend @ self._covariance
        variance = row @ blend
        return float((row[first] - row[second]) ** 2 / (variance + 1 / information))

    def chances(self, candidate: int, shifts: Floats) -> Floats:
        """The chance of a pass on each instance, for the candidate's ability plus each shift."""
        ability = self._mean[self._candidates[candidate]]
        blur = np.sqrt(1 + np.pi / 8 * self._doubts(candidate))
        return logistic((ability + shifts[:, None] - self._mean[self._instances]) / blur)

    def information(self, candidate: int) -> Floats:
        """What a trial on each instance would tell of the ability.

        That is little if its result is all but certain, or if its difficulty is not known yet.
        """
        doubts = self._doubts(candidate)
        chance = self.chances(candidate, np.zeros(1))[0]
        variance = chance * (1 - chance) / np.sqrt(1 + np.pi / 8 * doubts)
        information: Floats = variance / (1 + variance * doubts)
        return np.maximum(information, 1e-9)

    def _scale(self) -> Floats:
        """The weights of the mean difficulty, relative to which alone trials tell an ability."""
        ran = self._instances[self._instances > 0]
        weights = np.zeros(len(self._mean))
        weights[ran if len(ran) else self._candidates[:1]] = 1
        return weights / np.count_nonzero(weights)

    def _doubts(self, candidate: int) -> Floats:
        own, theirs = self._candidates[candidate], self._instances
        variances = self._covariance.diagonal()
        doubts: Floats = variances[own] + variances[theirs] - 2 * self._covariance[own, theirs]
        return doubts

    def _grow(self, count: int) -> int:
        size = len(self._mean)
        self._mean = np.append(self._mean, np.zeros(count))
        grown = np.zeros((size + count, size + count))
        grown[:size, :size] = self._covariance
        self._covariance = grown
        return size


def _sites(
    means: Floats, variances: Floats, scores: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The Gaussian observations that move each logit's mean and variance as its score does."""
    offsets = np.sqrt(variances)[:, None] * _NODES
    logits = means[:, None] + offsets
    likelihood = weights[:, None] * (scores[:, None] * logits - np.logaddexp(0, logits))
    mass = _WEIGHTS * np.exp(likelihood)
    mass /= mass.sum(axis=1, keepdims=True)
    shift = (mass * offsets).sum(axis=1)
    narrowed = np.minimum((mass * offsets**2).sum(axis=1) - shift**2, variances)
    return 1 / narrowed - 1 / variances, shift / narrowed
