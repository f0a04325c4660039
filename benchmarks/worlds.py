"""Worlds in which the true worth of every candidate is known. Each is an evaluator and a proposer.

All of them take their children from the real mutation operators.
"""

import math
import random
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from evoshard.search.constraints import Constraints
from evoshard.search.models import Outcome
from evoshard.search.proposal import Evidence, MutationSpace, Proposal
from evoshard.search.proposer import RandomProposer
from evoshard.stats.power import DISCORDANT
from evoshard.studies.evaluator import CandidateRequest, Evaluator
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.workflow import Workflow

HOLDOUT = 100
# A rollout and a proposal each cost one dollar, so that one cap in dollars counts both.
_OUTCOMES = [Outcome(score=score, cost_usd=1) for score in (0, 1)]


def solo(model: str) -> Workflow:
    node = {"_type": "AgentNode", "role": "builder", "model": model}
    return Workflow.from_dict({"name": "solo", "start_node": "build", "nodes": {"build": node}})


class World(Evaluator):
    training: list[str]
    holdout: list[str]

    def __init__(self, seed: Workflow, space: MutationSpace, constraints: Constraints) -> None:
        self.seed, self.space, self.constraints = seed, space, constraints
        self.spent = 0
        self.workflows = {behaviour(seed): seed}
        self._operators = RandomProposer(seed, space, constraints)

    @abstractmethod
    def passes(self, candidate: str, instance: str) -> bool:
        """Make one rollout."""

    @abstractmethod
    def truth(self, candidate: str) -> float:
        """Its rate on instances that no search has seen."""

    def born(self, parent: str, child: str) -> None:
        """A child has been proposed for the first time."""

    def run(self, jobs: Sequence[CandidateRequest]) -> list[Outcome]:
        return [_OUTCOMES[self.roll_out(*job.request[:2])] for job in jobs]

    def roll_out(self, candidate: str, instance: str) -> bool:
        self.spent += 1
        return self.passes(candidate, instance)

    def propose(
        self, parent: Workflow, evidence: Evidence, rate: float, rng: random.Random
    ) -> Proposal:
        """Blind. It avoids duplicates, so that a method without a novelty filter loses nothing."""
        for _ in range(10):
            proposal = self._operators.propose(parent, Evidence(), rate, rng)
            if proposal.workflow and (child := behaviour(proposal.workflow)) not in self.workflows:
                self.workflows[child] = proposal.workflow
                self.born(behaviour(parent), child)
                break
        self.spent += 1
        return Proposal(proposal.workflow, proposal.mutations, cost_usd=1)


class Lineage(World):
    """Simulated: a child's ability is its parent's plus a random step. At 0, all are equal."""

    _UNSEEN = np.polynomial.hermite_e.hermegauss(61)

    def __init__(self, step: float, random_seed: int) -> None:
        space = MutationSpace(models=[f"model-{n}" for n in range(8)], max_steps=[20, 40, 80])
        super().__init__(solo("model-0"), space, Constraints(max_nodes=4))
        self._step, self._rng = step, np.random.default_rng(random_seed)
        names = [f"task-{n}" for n in range(120 + HOLDOUT)]
        self.training, self.holdout = names[:120], names[120:]
        self._numbers = {name: number for number, name in enumerate(names)}
        self._difficulty = self._rng.normal(0, 3, len(names))
        self._ability = {behaviour(self.seed): 0.0}
        # Inheriting 0.8 and adding N(0, 0.3) settles at a spread of 0.5, so the seed starts there.
        self._affinity = {behaviour(self.seed): self._rng.normal(0, 0.5, len(names))}

    def born(self, parent: str, child: str) -> None:
        ability, step, rng = self._ability[parent], self._step, self._rng
        if step:
            drift = -step / 4 - 0.1 * max(ability, 0)
            ability += -1.5 if rng.random() < 0.15 else rng.normal(drift, step)
        self._ability[child] = ability
        inherited = 0.8 * self._affinity[parent]
        self._affinity[child] = inherited + rng.normal(0, 0.3, len(inherited))

    def passes(self, candidate: str, instance: str) -> bool:
        number = self._numbers[instance]
        logit = self._ability[candidate] + self._affinity[candidate][number]
        return bool(self._rng.logistic() < logit - self._difficulty[number])

    def truth(self, candidate: str) -> float:
        nodes, weights = self._UNSEEN
        logits = self._ability[candidate] + math.hypot(3, 0.5) * nodes
        return float(np.average(1 / (1 + np.exp(-logits)), weights=weights))


class TwoModels(World):
    """Simulated: the one mutant wins in training, and has a given true gain on the holdout."""

    SETTINGS = {  # noqa: RUF012
        "strategy": "classic",
        "population": 2,
        "subset_size": 1,
        "target_score": 1,
        "workers": 4,
    }

    def __init__(self, points: int, random_seed: int) -> None:
        space = MutationSpace(models=["a", "b"], roles=[], prompts=False, weights={"parameter": 1})
        super().__init__(solo("a"), space, Constraints(max_nodes=1))
        self.training, self.holdout = ["train"], [f"task-{n}" for n in range(HOLDOUT)]
        self._gain, self._first = points / 100, behaviour(self.seed)
        rng = random.Random(f"world {random_seed}")
        both = (1 - DISCORDANT) / 2
        chances = [both, (DISCORDANT - self._gain) / 2, (DISCORDANT + self._gain) / 2, both]
        pairs = rng.choices([(1, 1), (1, 0), (0, 1), (0, 0)], chances, k=HOLDOUT)
        self._pairs = dict(zip(self.holdout, pairs, strict=True)) | {"train": (0, 1)}

    def passes(self, candidate: str, instance: str) -> bool:
        return bool(self._pairs[instance][candidate != self._first])

    def truth(self, candidate: str) -> float:
        return 0.5 + self._gain / (-2 if candidate == self._first else 2)


Outcomes = dict[str, dict[str, bool]]
"""By submission and instance."""


def read_outcomes(path: Path) -> Outcomes:
    outcomes: Outcomes = {}
    for row in pq.read_table(path, columns=["submission", "instance_id", "resolved"]).to_pylist():
        outcomes.setdefault(row["submission"], {})[row["instance_id"]] = bool(row["resolved"])
    return outcomes


class RealOutcomes(World):
    """One node, whose model is a real submission. The search sees half of the instances."""

    def __init__(self, outcomes: Outcomes, random_seed: int) -> None:
        rng = random.Random(random_seed)
        models = sorted(outcomes)
        space = MutationSpace(models=models, roles=[], prompts=False, weights={"parameter": 1})
        super().__init__(solo(rng.choice(models)), space, Constraints(max_nodes=1))
        self._outcomes = outcomes
        names = sorted({name for each in outcomes.values() for name in each})
        rng.shuffle(names)
        self.training, self._unseen = names[: len(names) // 2], names[len(names) // 2 :]
        self.holdout = self._unseen[:HOLDOUT]

    def passes(self, candidate: str, instance: str) -> bool:
        model = self.workflows[candidate].nodes["build"].model
        return self._outcomes[model].get(instance, False)

    def truth(self, candidate: str) -> float:
        return sum(self.passes(candidate, each) for each in self._unseen) / len(self._unseen)
