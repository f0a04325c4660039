"""From a study's state to its result."""

import math
from collections import defaultdict
from collections.abc import Iterable

from evoshard.search.engine import Search
from evoshard.search.history import mean
from evoshard.search.models import Evaluation
from evoshard.search.selection import pareto_front
from evoshard.stats.paired import judge_differences
from evoshard.stats.power import detectable_gain
from evoshard.studies.config import StudyConfig
from evoshard.studies.models import FrontMember, StudyResult, StudyState

OVERFIT = 0.15


def conclude(config: StudyConfig, state: StudyState, search: Search) -> StudyResult:
    """Judge champion against seed, on the holdout tasks on which both have all their repeats."""
    assert state.stop_reason
    line = [search.champion.individual]
    while line[0].parent:
        line.insert(0, search.candidate(line[0].parent).individual)
    champion, seed = line[-1].behaviour, state.search.individuals[0].behaviour
    ours, theirs = (_whole(state.holdout, key, config.audit_repeats) for key in (champion, seed))
    paired = sorted(ours.keys() & theirs.keys())
    new, old = ([mean(e.score for e in side[i]) for i in paired] for side in (ours, theirs))
    new_cost, old_cost = (
        known(mean(each.cost_usd for i in paired for each in side[i])) for side in (ours, theirs)
    )
    train = search.strategy.training_score(search.history.numbers[champion])
    ledger = state.ledger
    differences = [round(a - b, 12) for a, b in zip(new, old, strict=True)]
    return StudyResult(
        **judge_differences(differences)._asdict(),
        pairs=len(paired),
        gained=sum(each > 0 for each in differences),
        lost=sum(each < 0 for each in differences),
        train_score=train,
        seed_train_score=search.strategy.training_score(0),
        holdout_score=known(mean(new)),
        seed_holdout_score=known(mean(old)),
        detectable_gain=detectable_gain(len(paired)),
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
                estimated_score=each.score,
                cost_usd=known(each.cost),
                nodes=each.nodes,
                rollouts=len(search.history.candidates[each.number].evaluations),
            )
            for each in pareto_front(search.strategy.standings)
        ),
    )


def is_overfit(train: float, holdout: float) -> bool:
    """This fires by chance on small sets, so it is reported and decides nothing."""
    return train > 0 and (train - holdout) / train > OVERFIT + 1e-12


def known(value: float) -> float | None:
    return None if math.isnan(value) else value


def _whole(results: Iterable[Evaluation], key: str, repeats: int) -> dict[str, list[Evaluation]]:
    by_instance = defaultdict(list)
    for each in results:
        if each.behaviour == key:
            by_instance[each.instance_id].append(each)
    return {name: found for name, found in by_instance.items() if len(found) == repeats}
