"""The proposers, which make a child of a workflow: at random, from telemetry or by reflection."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from evoshard.search.constraints import Constraints
from evoshard.search.mutations.draft import Draft, Impossible
from evoshard.search.mutations.growth import insert, parallelize
from evoshard.search.mutations.parameters import parameter, set_prompt
from evoshard.search.mutations.structure import redirect, remove, serialize
from evoshard.search.proposal import (
    Ask,
    Evidence,
    Mutation,
    MutationSource,
    MutationSpace,
    Operator,
    Proposal,
    Proposer,
)
from evoshard.search.reflection import reflect
from evoshard.search.repair import repair
from evoshard.search.telemetry import remedies
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.validation import problems
from evoshard.workflows.workflow import Workflow


class _Change(Protocol):
    def __call__(self, draft: Draft, space: MutationSpace, rng: random.Random) -> Mutation:
        """Change the draft, or raise Impossible."""


OPERATORS: dict[Operator, _Change] = {
    "insert": insert,
    "remove": remove,
    "redirect": redirect,
    "parallelize": parallelize,
    "serialize": serialize,
    "parameter": parameter,
}
MOST_MUTATIONS = 8
ATTEMPTS = 6
"""Of each operator for one mutation, and of whole chains that end where they began."""


@dataclass(frozen=True)
class RandomProposer:
    """Draws operators by their weights, and looks at no evidence."""

    seed: Workflow
    space: MutationSpace
    constraints: Constraints

    def propose(
        self, parent: Workflow, evidence: Evidence, rate: float, rng: random.Random
    ) -> Proposal:
        unchanged = behaviour(parent)
        for _ in range(ATTEMPTS):
            child = self.mutate_further(self._mutate(parent, rng), rate, rng)
            if child.workflow is None or behaviour(child.workflow) != unchanged:
                return child
        return Proposal(None)

    def mutate_further(self, child: Proposal, rate: float, rng: random.Random) -> Proposal:
        """Add further mutations, each with the chance `rate`."""
        while child.workflow and len(child.mutations) < MOST_MUTATIONS and rng.random() < rate:
            further = self._mutate(child.workflow, rng)
            if further.workflow is None:
                break
            child = Proposal(further.workflow, child.mutations + further.mutations)
        return child

    def apply(
        self, draft: Draft, change: Callable[[Draft], Mutation], source: MutationSource = "random"
    ) -> Proposal:
        """Change, repair and validate. A child that is still invalid gives an empty proposal."""
        try:
            mutation = change(draft)
            size = len(draft.nodes)
            repair(draft)
            child = draft.finish()
        except Impossible:
            return Proposal(None)
        # Any other change that costs a node its effect was a removal in disguise.
        if mutation.operator != "remove" and len(child.nodes) < size:
            return Proposal(None)
        if problems(child) or self.constraints.violations(child, self.seed):
            return Proposal(None)
        detail = "; ".join([mutation.detail, *draft.remarks])
        return Proposal(child, (mutation.model_copy(update={"detail": detail, "source": source}),))

    def draft(self, parent: Workflow) -> Draft:
        return Draft(parent, self.constraints.frozen)

    def _mutate(self, parent: Workflow, rng: random.Random) -> Proposal:
        draft = self.draft(parent)
        # In a fixed order, so that the draws do not depend on how the weights were written.
        weights = {name: weight for name in OPERATORS if (weight := self.space.weights.get(name))}
        while weights:
            [name] = rng.choices(list(weights), list(weights.values()))
            del weights[name]
            change = partial(OPERATORS[name], space=self.space, rng=rng)
            for _ in range(ATTEMPTS):
                if (child := self.apply(draft.copy(), change)).workflow:
                    return child
        return Proposal(None)


@dataclass(frozen=True)
class TargetedProposer:
    """Fixes a problem that the parent's telemetry shows, in `share` of the cases with one."""

    base: RandomProposer
    share: float = 0.5

    def propose(
        self, parent: Workflow, evidence: Evidence, rate: float, rng: random.Random
    ) -> Proposal:
        found = remedies(parent, evidence, self.base.space, rng)
        if found and rng.random() < self.share:
            for remedy in rng.sample(found, len(found)):
                child = self.base.apply(self.base.draft(parent), remedy.apply, "telemetry")
                if child.workflow:
                    [made] = child.mutations
                    made = made.model_copy(update={"detail": f"{made.detail} ({remedy.reason})"})
                    child = self.base.mutate_further(replace(child, mutations=(made,)), rate, rng)
                    if child.workflow and behaviour(child.workflow) != behaviour(parent):
                        return child
        return self.base.propose(parent, evidence, rate, rng)


@dataclass(frozen=True)
class ReflectiveProposer:
    """Has a model rewrite one prompt, in a share of the cases in which there are failures.

    No further mutation follows a rewrite, which it might undo after it was paid for.
    """

    ask: Ask
    base: RandomProposer
    otherwise: Proposer
    share: float = 0.5

    def propose(
        self, parent: Workflow, evidence: Evidence, rate: float, rng: random.Random
    ) -> Proposal:
        rewrite = None
        if self.base.space.prompts and rng.random() < self.share:
            rewrite = reflect(parent, evidence, self.base.constraints.frozen, self.ask, rng)
        child = Proposal(None)
        if rewrite and rewrite.prompt:
            detail = "rewritten after reading failed trials"
            change = partial(set_prompt, name=rewrite.node, prompt=rewrite.prompt, detail=detail)
            child = self.base.apply(self.base.draft(parent), change, "reflection")
        if child.workflow is None:
            child = self.otherwise.propose(parent, evidence, rate, rng)
        return replace(child, cost_usd=rewrite.cost_usd) if rewrite else child


def default_proposer(
    seed: Workflow, space: MutationSpace, constraints: Constraints, ask: Ask | None = None
) -> Proposer:
    """Weighted random, unless there is telemetry to answer or a model to reflect on failures."""
    base = RandomProposer(seed, space, constraints)
    targeted = TargetedProposer(base)
    return ReflectiveProposer(ask, base, targeted) if ask else targeted
