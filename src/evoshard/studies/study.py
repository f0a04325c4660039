"""An open study: its five stages, each of which can be tried again after a fault."""

from collections.abc import Callable
from typing import cast

from evoshard.errors import Refused, WorkRemains, counted
from evoshard.progress import listener
from evoshard.search.engine import Search
from evoshard.search.file_proposer import FileProposer
from evoshard.search.history import mean
from evoshard.search.models import Evaluation, Request
from evoshard.search.proposal import Proposer, Rejection
from evoshard.search.pruning import Pruning, droppable
from evoshard.studies.audit import Audit, holdout_order
from evoshard.studies.budget import Reserve
from evoshard.studies.config import StudyConfig
from evoshard.studies.evaluator import Evaluator
from evoshard.studies.models import StopReason, StudyResult, StudyState
from evoshard.studies.progress import study_listener
from evoshard.studies.result import conclude
from evoshard.studies.scheduler import BudgetScheduler, EvaluationBatch
from evoshard.studies.wording import REJECTIONS

# A first change that matters may take a while to find, so the warning comes well before the stop.
_GENERATIONS_WITHOUT_SIGNAL = 10


class Study:
    """`config` has both lists of instances. `checkpoint` is called whenever the state is whole."""

    def __init__(
        self,
        config: StudyConfig,
        state: StudyState,
        search: Search,
        evaluator: Evaluator,
        proposer: Proposer,
        checkpoint: Callable[[StudyState], None] = lambda state: None,
        file_proposer: FileProposer | None = None,
    ) -> None:
        self.config, self.state, self.search, self.evaluator = config, state, search, evaluator
        self._proposer, self._checkpoint = proposer, checkpoint
        self._file_proposer = file_proposer
        self._scheduler = BudgetScheduler(config, state, search, evaluator)
        self._holdout = holdout_order(config)

    @property
    def is_searching(self) -> bool:
        return self.state.stop_reason is None

    def seed(self) -> None:
        """Make the first population, or the children that an interrupted process still owed."""
        if not self.state.search.individuals:
            self.search.begin(self.config.space)
        self.mutate()
        self._scheduler.report(self.state.ledger)

    def evaluate(self) -> EvaluationBatch:
        """Run what the search asks for, as far as the budget goes."""
        self._watch_holdout()
        requests = self.search.ask()
        if not self.state.ledger.rollouts:
            self._scheduler.price_first_rollout(requests)
        return self._scheduler.run(requests, self._scheduler.search_reserve())

    def select(self, batch: EvaluationBatch) -> None:
        """Tell the search its results. Then either stop, or choose the next parents."""
        search, state = self.search, self.state
        if self.config.objective == "cheaper" and not state.ledger.rollouts:
            self._refuse_unpriced(batch)
        if batch.evaluations:
            search.tell(batch.evaluations)
        state.ledger = batch.ledger
        reserve = self._scheduler.search_reserve()
        if search.end_generation():
            self._check_signal()
        state.stop_reason = self._stop_reason(batch, reserve)
        if state.stop_reason:
            search.end_generation(last=True)
        else:
            search.choose_parents(max(state.ledger.shares(self.config.budget, reserve).values()))
        self._checkpoint(state)
        self._scheduler.report(state.ledger)

    def mutate(self) -> None:
        """Give each parent its child. A proposal that was paid for is saved at once."""
        parents = self.state.search.parents
        while parents:
            if self._scheduler.spent_cap(self._scheduler.search_reserve()):
                parents.clear()
                break
            made = self.search.breed(self._proposer, self.evaluator.failure, self._file_proposer)
            self._scheduler.charge(made.cost_usd or 0, made.rollouts)
            if made.cost_usd is None:
                who = "editor" if made.rollouts and self.config.editor else "reflection model"
                self._scheduler.report_unpriced(f"The {who}")
            if made.rejection:
                self._note(self.state.search.rejected[-1])
            if made.cost_usd != 0 or made.rollouts:
                self._checkpoint(self.state)
        self._checkpoint(self.state)

    def prune(self) -> None:
        """Drop the champion's edits that earn nothing. Like the audit, it resumes for free."""
        search, files = self.search, self._file_proposer
        if search.state.pruned or not self.config.prune:
            return
        if edits := droppable(search, search.fittest):
            listener().notice(
                f"Testing {counted(len(edits), 'edit')} of the champion on training tasks, to "
                "drop any that earns nothing."
            )
        pruning = Pruning(search, self._run_pruning, lambda own: not (files and files.flaw(own)))
        search.crown(*pruning.finish())
        self._checkpoint(self.state)

    def audit(self) -> StudyResult:
        """Run the champion and the seed on the holdout, pair by pair, until there is a verdict.

        There is no checkpoint on the way: a resumed audit gets its finished trials back for free.
        """
        self.prune()
        self._scheduler.report(self.state.ledger)
        seed = self.state.search.individuals[0].behaviour
        audit = Audit(self.config, seed, self.search.champion.individual.behaviour)
        while trials := audit.next_trials(self.state.holdout):
            if self._run_holdout(trials, Reserve()).cap:
                break
        result = conclude(audit, self.state, self.search)
        is_whole = result.pairs == len(self._holdout)
        if not is_whole and not result.audit_stopped_early:
            self._scheduler.warn_once(
                f"The budget ended the audit after {result.pairs} of "
                f"{counted(len(self._holdout), 'holdout task')}."
            )
        if self.config.holdout_each_generation:
            score = result.holdout_score if is_whole else None
            self.state.holdout_scores[result.generations - 1] = score
        self._checkpoint(self.state)
        return result

    def complete(self) -> StudyResult:
        """All five stages in turn, with no retries."""
        self.seed()
        while self.is_searching:
            self.select(self.evaluate())
            self.mutate()
        return self.audit()

    def _stop_reason(self, batch: EvaluationBatch, reserve: Reserve) -> StopReason | None:
        search = self.search
        if search.has_reached_target():
            return "target"
        if cap := batch.cap or self._scheduler.spent_cap(reserve):
            return cast(StopReason, cap)
        if not batch.evaluations or search.is_finished():
            return "proposer" if search.editor_gave_out else "exhausted"
        generations = len(search.state.generations)
        if generations >= _GENERATIONS_WITHOUT_SIGNAL and self._lacks_signal():
            return "no_signal"
        return "plateau" if search.has_stalled(self.config.plateau.stop_after) else None

    def _lacks_signal(self) -> bool:
        """Equal scores are just what a search for a cheaper agent wants."""
        return self.config.objective == "better" and self.search.history.is_without_signal()

    def _refuse_unpriced(self, first: EvaluationBatch) -> None:
        if first.evaluations and not any(each.cost_usd for each in first.evaluations):
            raise Refused(
                "The first trials report no cost, so no candidate could be shown to be cheaper. "
                "Have the agent report cost_usd, or use objective: better."
            )

    def _note(self, rejection: Rejection) -> None:
        """Tell of a proposal that gave no child. Raises if the editor has never worked at all."""
        search, told = self.search, f"{REJECTIONS[rejection.cause]}. {rejection.detail}".strip()
        if rejection.cause != "duplicate":
            listener().notice(f"Proposal {rejection.proposal} {told}")
        if rejection.merged_with or not search.editor_gave_out or search.editor_saw_too_little:
            return
        count = search.state.failed_edits
        who = "editor" if self.config.editor else "reflection model"
        causes = {each.cause for each in search.state.rejected[-count:]}
        if not search.has_edited_child and causes <= {"crashed", "no_change"}:
            search.state.failed_edits = search.state.failed_tries = 0
            self._checkpoint(self.state)
            raise WorkRemains(
                f"The {who} made no edit in {count} tries, so the study stopped. "
                f"The last {told}\n"
                f"Mend or replace the {who}, and resume. No trial is paid for again."
            )
        self._scheduler.warn_once(
            f"{count} proposals in a row gave no child, so the {who} is asked for no more. "
            f"The last {told}"
        )

    def _check_signal(self) -> None:
        if len(self.state.search.generations) == 1 and self._lacks_signal():
            scores = {each.score for batch in self.state.search.batches for each in batch}
            if scores == {0}:
                seen = "every trial has failed. Check the agent, or choose easier tasks"
            elif scores == {1}:
                seen = "every trial has passed. Choose harder tasks"
            else:
                seen = "each task gives all candidates the same score. Let mutations change more"
            self._scheduler.warn_once(
                f"There is no signal so far: {seen}. If that lasts for "
                f"{_GENERATIONS_WITHOUT_SIGNAL} generations, the search stops."
            )

    def _watch_holdout(self) -> None:
        """Score the last generation's champion, for the user's eyes alone."""
        generations, scores = self.state.search.generations, self.state.holdout_scores
        if not self.config.holdout_each_generation or len(scores) == len(generations):
            return
        last = generations[-1]
        due = dict.fromkeys(Request(last.champion, instance, 0) for instance in self._holdout)
        known = {each.request for each in self.state.holdout}
        reserve = self._scheduler.audit_reserve()
        self._run_holdout([each for each in due if each not in known], reserve)
        found = [each for each in self.state.holdout if each.request in due]
        score = mean(each.score for each in found) if len(found) == len(self._holdout) else None
        scores[last.generation] = score
        self._checkpoint(self.state)
        if score is not None:
            study_listener().watched(last.generation, score)

    def _run_pruning(self, requests: list[Request]) -> list[Evaluation] | None:
        known = {each.request: each for each in self.state.search.pruning}
        due = [each for each in requests if each not in known]
        batch = self._scheduler.run(due, self._scheduler.audit_reserve())
        self.state.search.pruning += batch.evaluations
        self.state.ledger = batch.ledger
        known |= {each.request: each for each in batch.evaluations}
        return None if batch.cap else [known[each] for each in requests]

    def _run_holdout(self, requests: list[Request], reserve: Reserve) -> EvaluationBatch:
        batch = self._scheduler.run(requests, reserve)
        self.state.holdout += batch.evaluations
        self.state.ledger = batch.ledger
        return batch
