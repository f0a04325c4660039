"""The search, as ask and tell. It runs nothing itself, and knows only the training instances."""

import functools
import random
from collections.abc import Callable, Sequence

from evoshard.search.constraints import Constraints
from evoshard.search.designs import designs
from evoshard.search.history import Candidate, History, mean
from evoshard.search.joint import Joint
from evoshard.search.measures import diversity, shape
from evoshard.search.models import (
    Evaluation,
    GenerationSummary,
    Hyperparameters,
    Individual,
    Origin,
    Request,
    SearchState,
)
from evoshard.search.proposal import Evidence, Failure, Mutation, MutationSpace, Proposal, Proposer
from evoshard.search.selection import Standing, archive, pareto_front, ranked, survivors, tournament
from evoshard.search.settings import SearchSettings
from evoshard.search.strategy import Classic, Strategy
from evoshard.search.subsets import SUBSETS, Subset
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.validation import problems
from evoshard.workflows.workflow import Workflow

_TRIES_OF_ONE_PARENT, _MOST_TRIES = 5, 30


class Search:
    """An evolutionary search: `ask` for trials, run them, `tell` the results, then `breed`.

    It is deterministic given its settings and its `state`, which it changes in place. A search
    made from a saved state therefore goes on just as the first would have.
    """

    def __init__(
        self,
        settings: SearchSettings,
        seed: Workflow,
        training: Sequence[str],
        constraints: Constraints,
        state: SearchState,
        subset: Subset | None = None,
    ) -> None:
        self.settings, self.seed, self.state = settings, seed, state
        self._constraints = constraints
        self.history = History(self._rng("order").sample(sorted(training), len(training)))
        self.strategy: Strategy
        if settings.strategy == "classic":
            subset = subset or SUBSETS[settings.subset or "fixed"]
            self.strategy = Classic(settings, self.history, subset, self._rng("subset"))
        else:
            subset = subset or SUBSETS[settings.subset or "informative"]
            self.strategy = Joint(settings, self.history, subset, state.at_once)
        self._shapes = {shape(each.workflow) for each in state.individuals}
        for individual in state.individuals:
            self.history.add(individual)
        for step, batch in enumerate(state.batches):
            self.strategy.learn(self.history.record(batch), self._rng("learn", step))

    def begin(self, space: MutationSpace) -> None:
        """Add the seed and the designs, and make the seed the parent of the rest."""
        self.state.mutation_rate = self.settings.mutation_rate
        self._admit(self.seed, "seed")
        # At least one place goes to a mutant.
        count = min(self.settings.designs, self.settings.population - 2)
        for design in designs(count, self.seed, space, self._constraints, self._rng("designs")):
            self._admit(design.workflow, design.kind)
        missing = self.settings.population - len(self.state.individuals)
        self.state.parents = [self.state.individuals[0].behaviour] * missing

    def ask(self) -> list[Request]:
        """The trials to run next; the same ones, until something is told or born."""
        return self.strategy.requests(self._rng("ask", len(self.state.batches)))

    def tell(self, batch: Sequence[Evaluation]) -> None:
        """Take in the results of what was asked, or of its first part."""
        step = len(self.state.batches)
        told = self.history.record(batch)
        self.state.batches.append(tuple(batch))
        self.strategy.learn(told, self._rng("learn", step))

    def choose_parents(self, progress: float) -> None:
        """`progress` is the share of the search's budget that is spent."""
        numbers = self.strategy.parents(progress, self._rng("parents", len(self.state.batches)))
        self.state.parents = [self.history.candidates[n].individual.behaviour for n in numbers]

    def breed(self, proposer: Proposer, failure: Callable[[Evaluation], Failure]) -> Proposal:
        """Make one try at a child of the first parent. If the proposer raises, nothing has changed.

        A parent that gives only duplicates is replaced by a tournament winner. If that does not
        help either, the child is given up.
        """
        state = self.state
        parent = self.candidate(state.parents[0])
        evaluations = parent.evaluations
        evidence = Evidence(
            runs=[run for each in evaluations for run in each.nodes],
            failures=[functools.partial(failure, each) for each in evaluations if each.score < 1],
            diversity=state.generations[-1].diversity if state.generations else 1.0,
        )
        rng = self._rng("propose", state.proposals)
        proposal = proposer.propose(parent.individual.workflow, evidence, state.mutation_rate, rng)
        state.proposals += 1
        state.failed_tries += 1
        child = proposal.workflow
        born = child and self._admit(child, "mutant", state.parents[0], proposal.mutations)
        if born or state.failed_tries >= _MOST_TRIES:
            del state.parents[0]
            state.failed_tries = 0
        elif state.failed_tries >= _TRIES_OF_ONE_PARENT and self.strategy.standings:
            entrants = survivors(self.strategy.standings, self.settings.population)
            winner = tournament(entrants, self.settings.tournament, rng)
            state.parents[0] = self.individual(winner).behaviour
        return proposal

    def end_generation(self, *, last: bool = False) -> bool:
        """Sum up the generation if it is over, or if it is the last and has begun."""
        state, settings = self.state, self.settings
        before = state.generations[-1].training_rollouts if state.generations else 0
        rollouts = self.history.rollouts - before
        if not rollouts or not (last or self.strategy.ends_generation(rollouts)):
            return False
        standings = self.strategy.standings
        population = ranked(standings)[: settings.population]
        state.generations.append(
            GenerationSummary(
                generation=len(state.generations),
                champion=self.individual(population[0]).behaviour,
                best_score=self.strategy.training_score(population[0].number),
                best_fitness=population[0].fitness,
                mean_fitness=mean(each.fitness for each in population),
                diversity=diversity([self.individual(each).workflow for each in population]),
                candidates=len(state.individuals),
                duplicates=state.duplicates,
                archive_cells=len(archive(standings)),
                pareto_front=tuple(self.individual(s).behaviour for s in pareto_front(standings)),
                training_rollouts=self.history.rollouts,
                hyperparameters=Hyperparameters(
                    mutation_rate=state.mutation_rate,
                    population=settings.population,
                    subset_size=self.strategy.size,
                    tournament=settings.tournament,
                ),
            )
        )
        stalled = self.has_stalled(settings.plateau.raise_after)
        state.mutation_rate = settings.plateau.mutation_rate if stalled else settings.mutation_rate
        return True

    def has_stalled(self, generations: int) -> bool:
        """Whether the champion is no better than that of so many generations ago.

        Both are judged by what is known now, since an early lucky score would hide later gains.
        """
        if not 0 < generations < len(self.state.generations):
            return False
        former = self.history.numbers[self.state.generations[-1 - generations].champion]
        bar = self._best.fitness - self.settings.plateau.gain
        return any(
            each.number == former and each.fitness >= bar for each in self.strategy.standings
        )

    def has_reached_target(self) -> bool:
        """A few lucky trials do not count: the joint strategy has to have retested its champion."""
        target, size = self.settings.target_score, self.strategy.size
        if target is None or self.strategy.training_score(self._best.number) < target:
            return False
        enough = min(3 * size, len(self.history.training))
        tried = len(self.champion.evaluations)
        return self.settings.strategy == "classic" or tried >= enough

    @property
    def champion(self) -> Candidate:
        """The fittest so far; the seed, until anything is known."""
        return self.history.candidates[self._best.number if self.strategy.standings else 0]

    def candidate(self, behaviour: str) -> Candidate:
        return self.history.candidates[self.history.numbers[behaviour]]

    def individual(self, standing: Standing) -> Individual:
        return self.history.candidates[standing.number].individual

    @property
    def _best(self) -> Standing:
        return max(self.strategy.standings, key=lambda each: each.fitness)

    def _admit(
        self,
        workflow: Workflow,
        origin: Origin,
        parent: str | None = None,
        mutations: tuple[Mutation, ...] = (),
    ) -> bool:
        """Add a candidate if it is valid and new. A user's proposer may not have checked that."""
        if problems(workflow) or self._constraints.violations(workflow, self.seed):
            return False
        key = behaviour(workflow)
        if key in self.history.numbers or shape(workflow) in self._shapes:
            self.state.duplicates += 1
            return False
        individual = Individual(
            behaviour=key,
            workflow=workflow,
            origin=origin,
            generation=len(self.state.generations),
            parent=parent,
            mutations=mutations,
        )
        self._shapes.add(shape(workflow))
        self.history.add(individual)
        self.state.individuals.append(individual)
        return True

    def _rng(self, *purpose: object) -> random.Random:
        """A generator of its own for each decision, so that none has to be saved."""
        return random.Random(repr((self.settings.random_seed, *purpose)))
