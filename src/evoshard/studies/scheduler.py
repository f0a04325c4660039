"""Runs trials within a study's budget, with the audit's share held back."""

import math
import time
from collections.abc import Sequence

from evoshard.errors import Fault, Refused
from evoshard.progress import listener
from evoshard.search.engine import Search
from evoshard.search.models import Evaluation, Request
from evoshard.search.pruning import ROLLOUTS_PER_EDIT, droppable
from evoshard.studies.budget import Ledger, Reserve, amount
from evoshard.studies.config import StudyConfig
from evoshard.studies.evaluator import CandidateRequest, Evaluator
from evoshard.studies.models import StudyState
from evoshard.studies.progress import Progress, study_listener

_WARNINGS = (0.8, 0.95)
# Trials for each worker, between two reports of progress.
_LONGEST_WAVE = 8
# The holdout may be dearer or slower than the training instances were.
_RESERVE_MARGIN = 1.25
# The most that is held back to test the champion's edits, as a share of the search's rollouts.
_PRUNING_SHARE = 0.2


class EvaluationBatch:
    """The results of some trials, and the ledger as it will be once they are stored."""

    def __init__(self, evaluations: list[Evaluation], ledger: Ledger, cap: str | None) -> None:
        self.evaluations, self.ledger = evaluations, ledger
        self.cap = cap
        """The one that cut it short, if any did."""


class BudgetScheduler:
    """Decides how many trials may start, and warns as the caps come near."""

    def __init__(
        self, config: StudyConfig, state: StudyState, search: Search, evaluator: Evaluator
    ) -> None:
        self._config, self._state, self._search = config, state, search
        self._evaluator = evaluator
        self._holdout = set(config.holdout)
        self._clock = time.monotonic()
        self._sample: Reserve | None = None
        self._edits: dict[str, int] = {}
        """How many a candidate has that could be dropped."""

    def run(self, requests: Sequence[Request], reserve: Reserve) -> EvaluationBatch:
        """Run as many of the requests, from the first, as the caps allow. The state is unchanged.

        What is started depends only on the checkpoint and on results, never on which worker was
        quickest, so a study that is resumed runs the same trials.
        """
        config = self._config
        self.charge(0)
        ledger, started = self._state.ledger, self._clock
        candidates = {each.behaviour: self._search.candidate(each.behaviour) for each in requests}
        untried = {key for key, candidate in candidates.items() if not candidate.trials}
        if not self._state.holdout and requests and requests[0].instance_id in self._holdout:
            untried.add(requests[0].behaviour)
        done: list[Evaluation] = []
        while left := requests[len(done) :]:
            room = ledger.room(config.budget, reserve, config.workers, untried=bool(untried))
            wave = left[: min([_LONGEST_WAVE * config.workers, *room.values()])]
            if not wave:
                return EvaluationBatch(done, ledger, min(room, key=room.__getitem__))
            owners = ((candidates[each.behaviour].individual, each) for each in wave)
            jobs = [CandidateRequest(own.workflow, each, own.files) for own, each in owners]
            try:
                outcomes = self._evaluator.run(jobs)
            except Fault:
                # The next try gets the earlier waves back in no time, but their hours are spent.
                self._clock = started
                raise
            ledger = ledger.after_rollouts(outcomes, self._lap(), config.workers)
            done += map(Evaluation.of, wave, outcomes)
            untried -= {each.behaviour for each in wave}
            if any(each.cost_usd is None for each in outcomes):
                self.report_unpriced("The agent")
            self.report(ledger)
        return EvaluationBatch(done, ledger, None)

    def charge(self, usd: float, edits: int = 0) -> None:
        """Enter a proposal's cost, and the time since the last entry."""
        self._state.ledger = self._state.ledger.after_proposal(usd, self._lap(), edits)

    def price_first_rollout(self, requests: Sequence[Request]) -> None:
        """Run the first request alone, and refuse if at its price the budget is hopeless.

        It stays out of the ledger until it is asked for again, for nothing, with the others.
        """
        budget, reserve = self._config.budget, self.audit_reserve()
        if self._sample or budget.caps.keys() == {"rollouts"}:
            return
        sample = self.run(requests[:1], reserve).ledger
        if budget.caps.keys() == {"usd"} and not sample.priced_rollouts:
            raise Refused(
                "The agent reports no cost, so the dollar cap cannot hold, and it is the only cap. "
                "Have the agent report cost_usd, or add a cap on rollouts or hours."
            )
        usd, hours = sample.dearest_rollout, sample.longest_round / self._config.workers
        count = len(requests) + reserve.rollouts
        for name, needed in (("usd", count * usd), ("hours", count * hours)):
            if needed > budget.caps.get(name, math.inf):
                raise Refused(
                    "To judge by the first rollout, one generation and the audit take "
                    f"{amount(name, needed)}, and the budget is {amount(name, budget.caps[name])}. "
                    "Raise it, or lower population or the size of the holdout."
                )
        changes = {"hours": sample.hours, "longest_round": sample.longest_round}
        self._state.ledger = self._state.ledger.model_copy(update=changes)
        self._sample = Reserve(reserve.rollouts, reserve.rollouts * usd, reserve.rollouts * hours)

    def audit_reserve(self) -> Reserve:
        """What the audit would take if the search ended now, and room for one more step."""
        rollouts, ledger = self._config.audit_rollouts, self._state.ledger
        if not ledger.rollouts:
            return self._sample or Reserve(rollouts)
        usual = ledger.usd / max(ledger.priced_rollouts, 1)
        pair = (self._search.history.candidates[0], self._search.champion)
        usd = rollouts // 2 * sum(usual if math.isnan(own.cost) else own.cost for own in pair)
        hours = rollouts * ledger.hours / ledger.rollouts
        return Reserve(
            rollouts,
            _RESERVE_MARGIN * usd + ledger.dearest_rollout + ledger.dearest_proposal,
            _RESERVE_MARGIN * hours + ledger.longest_round,
        )

    def search_reserve(self) -> Reserve:
        """The audit's, and what it would take to test the edits of today's champion."""
        audit, ledger, champion = self.audit_reserve(), self._state.ledger, self._search.fittest
        if not (self._config.prune and ledger.rollouts):
            return audit
        if (key := champion.individual.behaviour) not in self._edits:
            self._edits[key] = len(droppable(self._search, champion))
        count = min(ROLLOUTS_PER_EDIT * self._edits[key], int(_PRUNING_SHARE * ledger.rollouts))
        share = count / ledger.rollouts
        usd = share * (ledger.usd - ledger.proposer_usd)
        return Reserve(audit.rollouts + count, audit.usd + usd, audit.hours + share * ledger.hours)

    def spent_cap(self, reserve: Reserve) -> str | None:
        """The cap that has no room for one more rollout, if there is one."""
        room = self._state.ledger.room(self._config.budget, reserve, self._config.workers)
        return next((name for name, count in room.items() if not count), None)

    def report(self, ledger: Ledger) -> None:
        budget, state = self._config.budget, self._state
        for name, share in ledger.shares(budget, Reserve()).items():
            for level in _WARNINGS:
                if share >= level:
                    cap = amount(name, budget.caps[name])
                    self.warn_once(f"{level:.0%} of the budget of {cap} is spent.")
        auditing = bool(state.stop_reason and (state.search.pruned or not self._config.prune))
        study_listener().progressed(Progress(auditing, state.search.generations, ledger, budget))

    def report_unpriced(self, who: str) -> None:
        if cap := self._config.budget.usd:
            self.warn_once(
                f"{who} reports no cost, so the cap of {amount('usd', cap)} cannot hold."
            )

    def warn_once(self, message: str) -> None:
        if message not in self._state.warned:
            self._state.warned.append(message)
            listener().notice(message)

    def _lap(self) -> float:
        before, self._clock = self._clock, time.monotonic()
        return (self._clock - before) / 3600
