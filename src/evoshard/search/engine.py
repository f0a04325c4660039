"""The search, as ask and tell. It runs nothing itself, and knows only the training instances."""

import functools
import random
from collections.abc import Callable, Sequence

from evoshard.search.constraints import Constraints
from evoshard.search.designs import designs
from evoshard.search.file_proposer import FileProposer
from evoshard.search.files import Files
from evoshard.search.history import Candidate, History, key_of, mean
from evoshard.search.joint import JointStrategy
from evoshard.search.measures import Shape, diversity, shape
from evoshard.search.models import (
    Ablation,
    Evaluation,
    GenerationSummary,
    Hyperparameters,
    Individual,
    Origin,
    Request,
    SearchState,
)
from evoshard.search.proposal import Evidence, Failure, Mutation, MutationSpace, Proposal, Proposer
from evoshard.search.rasch import DRIFT
from evoshard.search.selection import Standing, archive, pareto_front, ranked, survivors, tournament
from evoshard.search.settings import SearchSettings
from evoshard.search.strategy import ClassicStrategy, Strategy
from evoshard.search.subsets import SUBSETS, Subset
from evoshard.workflows.validation import problems
from evoshard.workflows.workflow import Workflow

_TRIES_OF_ONE_PARENT, _MOST_TRIES = 5, 30
# Edits are paid for, so an editor gets fewer: before its first child, and then in a row.
_FIRST_EDITS, _MOST_EDITS = 5, 10
_MORE_SUBSETS = 3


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
        *,
        files: Files | None = None,
        evolves_workflow: bool = True,
    ) -> None:
        """`files` are the seed's evolvable ones, if it has any."""
        self.settings, self.seed, self.state = settings, seed, state
        self.constraints, self.seed_files = constraints, dict(files or {})
        self.evolves_workflow = evolves_workflow
        self.history = History(self._rng("order").sample(sorted(training), len(training)))
        self.strategy: Strategy
        if settings.strategy == "classic":
            subset = subset or SUBSETS[settings.subset or "fixed"]
            self.strategy = ClassicStrategy(settings, self.history, subset, self._rng("subset"))
        else:
            subset = subset or SUBSETS[settings.subset or "informative"]
            # A blind mutation mostly does harm. That is not to be presumed of an edit from
            # evidence, nor of a child that only has to be as good.
            is_blind = evolves_workflow and settings.objective == "better"
            drift = DRIFT if is_blind else 0
            self.strategy = JointStrategy(settings, self.history, subset, state.at_once, drift)
        self._shapes = {_shape(each.workflow, each.files) for each in state.individuals}
        for individual in state.individuals:
            self.history.add(individual)
        for step, batch in enumerate(state.batches):
            self.strategy.learn(self.history.record(batch), self._rng("learn", step))

    def begin(self, space: MutationSpace) -> None:
        """Add the seed and the designs, and make the seed the parent of the rest."""
        self.state.mutation_rate = self.settings.mutation_rate
        self._admit(Proposal(self.seed), "seed")
        if not self.evolves_workflow:  # An edit needs the seed's trials as evidence.
            return
        # At least one place goes to a mutant.
        count = min(self.settings.designs, self.settings.population - 2)
        for design in designs(count, self.seed, space, self.constraints, self._rng("designs")):
            self._admit(Proposal(design.workflow), design.kind)
        missing = self.settings.population - len(self.state.individuals)
        self.state.parents = [self.state.individuals[0].behaviour] * missing

    def ask(self) -> list[Request]:
        """The trials to run next; the same ones, until something is told or born."""
        history, best = self.history, self.fittest
        wants_tasks = self._lacks_evidence(best) or self.editor_saw_too_little
        if wants_tasks and all(each.trials for each in history.candidates):
            count = self.strategy.size * (_MORE_SUBSETS if self.editor_saw_too_little else 1)
            number = history.numbers[best.individual.behaviour]
            if new := [task for task in range(len(history.training)) if task not in best.trials]:
                return [history.request(number, task) for task in new[:count]]
        return self.strategy.requests(self._rng("ask", len(self.state.batches)))

    def tell(self, batch: Sequence[Evaluation]) -> None:
        """Take in the results of what was asked, or of its first part."""
        if self.editor_saw_too_little:
            self.state.failed_edits = self.state.failed_tries = 0
        step = len(self.state.batches)
        told = self.history.record(batch)
        self.state.batches.append(tuple(batch))
        self.strategy.learn(told, self._rng("learn", step))

    def choose_parents(self, progress: float) -> None:
        """`progress` is the share of the search's budget that is spent."""
        numbers = self.strategy.parents(progress, self._rng("parents", len(self.state.batches)))
        parents = [self.history.candidates[number] for number in numbers]
        self.state.parents = [
            each.individual.behaviour
            for each in parents
            if self.evolves_workflow or self._can_be_edited(each)
        ]

    def breed(
        self,
        proposer: Proposer,
        failure: Callable[[Evaluation], Failure],
        of_files: FileProposer | None = None,
    ) -> Proposal:
        """Make one try at a child of the first parent. If the proposer raises, nothing has changed.

        A parent that gives only duplicates is replaced by a tournament winner. If that does not
        help either, the child is given up. Where both evolve, a child differs from its parent in
        its files or in its workflow, with even chances.
        """
        state = self.state
        parent = self.candidate(state.parents[0])
        rng = self._rng("propose", state.proposals)
        if of_files and self._can_be_edited(parent) and self._edits_files():
            proposal = of_files.propose(self.history, state, self.strategy.standings, failure, rng)
            if proposal.rollouts:  # A merge asks no editor.
                state.failed_edits = 0 if proposal.workflow else state.failed_edits + 1
        elif self.evolves_workflow:
            evidence, rate = self._evidence(parent, failure), state.mutation_rate
            proposal = proposer.propose(parent.individual.workflow, evidence, rate, rng)
        else:
            del state.parents[0]
            return Proposal(None)
        if proposal.rejection:
            placed = {"proposal": state.proposals, "parent": state.parents[0]}
            state.rejected.append(proposal.rejection.model_copy(update=placed))
            state.duplicates += proposal.rejection.cause == "duplicate"
        state.proposals += 1
        state.failed_tries += 1
        born = self._admit(proposal, "merge" if proposal.merged_with else "mutant", parent)
        if born or state.failed_tries >= _MOST_TRIES:
            del state.parents[0]
            state.failed_tries = 0
        elif state.failed_tries >= _TRIES_OF_ONE_PARENT and self.strategy.standings:
            entrants = survivors(self.strategy.standings, self.settings.population)
            winner = self.individual(tournament(entrants, self.settings.tournament, rng)).behaviour
            if self.evolves_workflow or self._can_be_edited(self.candidate(winner)):
                state.parents[0] = winner
        return proposal

    @property
    def has_edited_child(self) -> bool:
        return any(each.files != self.seed_files for each in self.state.individuals)

    @property
    def editor_gave_out(self) -> bool:
        """Whether so many edits in a row gave no child that no more are asked for."""
        return self.state.failed_edits >= (_MOST_EDITS if self.has_edited_child else _FIRST_EDITS)

    @property
    def editor_saw_too_little(self) -> bool:
        """Whether it found nothing to change in the seed's first trials, and is to get more."""
        if self.evolves_workflow or not self.editor_gave_out or self.has_edited_child:
            return False
        tasks = len(self.history.candidates[0].trials)
        is_first_subset = tasks <= self.strategy.size < len(self.history.training)
        return is_first_subset and self.state.rejected[-1].cause == "no_change"

    def is_finished(self) -> bool:
        """Whether no further child can be made, and the champion is unlikely to change."""
        best = self.fittest
        is_perfect = self._lacks_evidence(best) and len(best.trials) == len(self.history.training)
        is_barren = not self.evolves_workflow and (self.editor_gave_out or is_perfect)
        return is_barren and self.strategy.is_settled()

    def add_pruned(
        self, parent: Individual, workflow: Workflow, files: Files, drop: Mutation
    ) -> Individual:
        """Add a candidate that lacks one of its parent's edits, unless it is there already."""
        if (key := key_of(workflow, files)) not in self.history.numbers:
            self._add(Proposal(workflow, (drop,)), files, "pruned", parent.behaviour)
        return self.candidate(key).individual

    def crown(self, key: str, ablations: list[Ablation]) -> None:
        """Make what pruning has left the champion, also of the last generation."""
        state = self.state
        state.pruned, state.ablations = key, ablations
        rollouts = self.history.rollouts + len(state.pruning)
        if state.generations:
            changes = {"champion": key, "training_rollouts": rollouts}
            state.generations[-1] = state.generations[-1].model_copy(update=changes)

    def training_score(self, candidate: Candidate) -> float:
        """One that pruning made ran only on tasks that had been passed, so it has the fittest's."""
        rated = candidate if candidate.trials else self.fittest
        return self.strategy.training_score(self.history.numbers[rated.individual.behaviour])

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
        """The fittest, and in the end what pruning has left of it."""
        return self.candidate(self.state.pruned) if self.state.pruned else self.fittest

    @property
    def fittest(self) -> Candidate:
        """The seed, until anything is known."""
        return self.history.candidates[self._best.number if self.strategy.standings else 0]

    def candidate(self, behaviour: str) -> Candidate:
        return self.history.candidates[self.history.numbers[behaviour]]

    def individual(self, standing: Standing) -> Individual:
        return self.history.candidates[standing.number].individual

    @property
    def _best(self) -> Standing:
        return max(self.strategy.standings, key=lambda each: each.fitness)

    def _evidence(self, parent: Candidate, failure: Callable[[Evaluation], Failure]) -> Evidence:
        evaluations, generations = parent.evaluations, self.state.generations
        return Evidence(
            runs=[run for each in evaluations for run in each.nodes],
            failures=[functools.partial(failure, each) for each in evaluations if each.score < 1],
            diversity=generations[-1].diversity if generations else 1.0,
        )

    def _edits_files(self) -> bool:
        return not self.evolves_workflow or self._rng("genome", self.state.proposals).random() < 0.5

    def _can_be_edited(self, parent: Candidate) -> bool:
        has_evidence = self.settings.objective == "cheaper" or _has_failed(parent)
        return bool(parent.trials) and has_evidence and not self.editor_gave_out

    def _lacks_evidence(self, candidate: Candidate) -> bool:
        """Whether only its files could be improved, and it has passed every trial so far."""
        wants_failures = not self.evolves_workflow and self.settings.objective == "better"
        return wants_failures and bool(candidate.trials) and not _has_failed(candidate)

    def _admit(self, child: Proposal, origin: Origin, parent: Candidate | None = None) -> bool:
        """Add a candidate if it is valid and new. A user's proposer may not have checked that."""
        workflow = child.workflow
        if not workflow or problems(workflow) or self.constraints.violations(workflow, self.seed):
            return False
        inherited = parent.individual.files if parent else self.seed_files
        files = inherited if child.files is None else child.files
        is_known = key_of(workflow, files) in self.history.numbers
        if is_known or _shape(workflow, files) in self._shapes:
            self.state.duplicates += 1
            return False
        self._add(child, files, origin, parent.individual.behaviour if parent else None)
        return True

    def _add(self, child: Proposal, files: Files, origin: Origin, parent: str | None) -> None:
        assert child.workflow
        # Pruning comes after the last generation has ended, and counts towards it.
        generation = len(self.state.generations) - (1 if origin == "pruned" else 0)
        individual = Individual(
            behaviour=key_of(child.workflow, files),
            workflow=child.workflow,
            files=dict(files),
            origin=origin,
            generation=generation,
            parent=parent,
            merged_with=child.merged_with,
            mutations=child.mutations,
            aimed_at=child.aimed_at,
        )
        self._shapes.add(_shape(child.workflow, files))
        self.history.add(individual)
        self.state.individuals.append(individual)

    def _rng(self, *purpose: object) -> random.Random:
        """A generator of its own for each decision, so that none has to be saved."""
        return random.Random(repr((self.settings.random_seed, *purpose)))


def _shape(workflow: Workflow, files: Files) -> tuple[Shape, frozenset[tuple[str, str]]]:
    return shape(workflow), frozenset(files.items())


def _has_failed(candidate: Candidate) -> bool:
    return any(each.score < 1 for each in candidate.evaluations)
