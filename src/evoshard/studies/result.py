"""From a study's state to its result."""

import math
from collections import Counter

from evoshard.search.engine import Search
from evoshard.search.files import changed
from evoshard.search.history import mean
from evoshard.search.selection import pareto_front
from evoshard.studies.audit import Audit, task_differences, task_scores
from evoshard.studies.models import FrontMember, StudyResult, StudyState

OVERFIT = 0.15


def conclude(audit: Audit, state: StudyState, search: Search) -> StudyResult:
    assert state.stop_reason
    line = [search.champion.individual]
    while line[0].parent:
        line.insert(0, search.candidate(line[0].parent).individual)
    champion, seed = line[-1].behaviour, state.search.individuals[0].behaviour
    found = audit.judge(state.holdout)
    new, old = task_scores(found.champion), task_scores(found.seed)
    new_cost, old_cost = (
        known(mean(each.cost_usd for repeats in side for each in repeats))
        for side in (found.champion, found.seed)
    )
    train = search.training_score(search.champion)
    ledger, ablations = state.ledger, state.search.ablations
    settings, seed_files = search.settings, search.seed_files
    differences = task_differences(found.seed, found.champion)
    return StudyResult(
        verdict=found.verdict,
        difference=found.difference,
        interval=found.interval,
        p_value=found.p_value,
        pairs=len(new),
        holdout_tasks=len(audit.order),
        audit_stopped_early=found.stopped_early,
        rollouts_saved=len(audit.requests) - len(state.holdout) if found.stopped_early else 0,
        gained=sum(each > 0 for each in differences),
        lost=sum(each < 0 for each in differences),
        train_score=train,
        seed_train_score=search.strategy.training_score(0),
        holdout_score=known(mean(new)),
        seed_holdout_score=known(mean(old)),
        detectable_gain=found.detectable_gain,
        overfit=is_overfit(train, mean(new)),
        cost_usd=new_cost,
        seed_cost_usd=old_cost,
        rollouts_spent=ledger.rollouts,
        usd_spent=ledger.usd if ledger.priced_rollouts or ledger.usd else None,
        hours_spent=ledger.hours,
        stop_reason=state.stop_reason,
        generations=len(state.search.generations),
        candidates=len(state.search.individuals),
        champion=champion,
        seed=seed,
        origin=line[0].origin,
        mutations=tuple(mutation for each in line for mutation in each.mutations),
        pareto_front=tuple(
            FrontMember(
                behaviour=search.individual(each).behaviour,
                train_score=search.strategy.training_score(each.number),
                estimated_score=each.score,
                cost_usd=known(each.cost),
                nodes=each.nodes,
                rollouts=len(search.history.candidates[each.number].evaluations),
            )
            for each in pareto_front(search.strategy.standings)
        ),
        genome=("both" if search.evolves_workflow else "files") if seed_files else "workflow",
        objective=settings.objective,
        margin=settings.margin if settings.objective == "cheaper" else None,
        cost_audit=found.cost,
        changed_files=tuple(changed(seed_files, line[-1].files)),
        dropped=tuple(each.edit for each in ablations if each.outcome == "dropped"),
        untested=tuple(each.edit for each in ablations if each.outcome == "untested"),
        proposals=ledger.edits,
        proposer_usd=ledger.proposer_usd or None,
        rejected=dict(Counter(each.cause for each in state.search.rejected)),
    )


def is_overfit(train: float, holdout: float) -> bool:
    """This fires by chance on small sets, so it is reported and decides nothing."""
    return train > 0 and (train - holdout) / train > OVERFIT + 1e-12


def known(value: float) -> float | None:
    return None if math.isnan(value) else value
