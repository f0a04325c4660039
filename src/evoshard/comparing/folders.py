"""Compare two folders on the instances that both have."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from evoshard.comparing import wording
from evoshard.comparing.early_stopping import early_decision
from evoshard.comparing.models import CauseChange, Comparison, Flip, RepoChange, Side
from evoshard.comparing.results import Results, read_all, shared_ids
from evoshard.comparing.warnings import find_selection, notes, warnings
from evoshard.runs.agent_diff import agent_diff
from evoshard.runs.causes import CAUSES, unrecorded
from evoshard.runs.folder import RunFolder
from evoshard.stats import power
from evoshard.stats.paired import Judgement, Pair, judge
from evoshard.stats.rates import interval


def compare_folders(base_path: Path, new_path: Path) -> Comparison:
    """Raises Refused if a folder cannot be read, or if the two share no instance."""
    base, new = read_all([base_path, new_path])
    ids = shared_ids([base, new])
    pairs = {each: Pair(base.by_id[each].score, new.by_id[each].score) for each in ids}
    repos = {each: new.by_id[each].repo or base.by_id[each].repo for each in ids}
    alike = Counter(pairs.values())
    judgement = judge(alike)
    sentence, needed, advice = wording.sentence(judgement, len(ids)), None, None
    early = early_decision(base, new)
    selection = None if early else find_selection(base, new, ids)
    judged = judgement._asdict()
    if early:
        verdict = "inconclusive" if early.verdict == "open" else early.verdict
        judged = early.model_dump(include={"difference", "interval"})
        margin = early.margin if new.stopping else None
        judged |= {"verdict": verdict, "p_value": None, "margin": margin}
        sentence = early.sentence
    elif selection:
        judged = Judgement(judgement.difference, (-1.0, 1.0), 1.0, "inconclusive")._asdict()
        sentence, advice = selection.sentence(judgement.difference), selection.advice()
    elif judgement.verdict == "inconclusive":
        needed = power.needed(alike)
        suite_size = max(run.manifest.source.size for run in (base, new))
        advice = wording.advice(needed, len(ids), suite_size)

    costed = [each for each in ids if None not in (base.by_id[each].cost, new.by_id[each].cost)]
    before, after = (side_of(run, ids, costed) for run in (base, new))
    cost_difference = None
    if before.cost_per_trial_usd is not None and after.cost_per_trial_usd is not None:
        cost_difference = after.cost_per_trial_usd - before.cost_per_trial_usd

    flips = [_flip(each, repos[each], pair) for each, pair in pairs.items() if pair.difference]
    gained = tuple(flip.instance_id for flip in flips if flip.difference > 0)
    lost = tuple(flip.instance_id for flip in flips if flip.difference < 0)
    results = [run.by_id[each] for run in (base, new) for each in ids]
    has_repeats = any(each.trials > 1 for each in results)
    return Comparison(
        **judged,
        sentence=sentence,
        chosen_by=selection.side if selection else None,
        paired=len(ids),
        gained=len(gained),
        lost=len(lost),
        test="sequential" if early else "permutation" if has_repeats else "mcnemar",
        cost_difference_usd=cost_difference,
        costed=len(costed),
        partial_credit=any(each.reward != each.resolved for each in results),
        needed=needed,
        advice=advice,
        warnings=tuple(warnings(base, new, ids, None if early else selection or judgement.verdict)),
        notes=tuple(notes(base, new, ids)),
        agent_diff=agent_diff(RunFolder(base.path), RunFolder(new.path)),
        base=before,
        new=after,
        by_repo=_by_repo(pairs, repos),
        causes=_causes(base, new, ids),
        gained_ids=gained,
        lost_ids=lost,
        flips=tuple(flips),
    )


def side_of(run: Results, ids: Sequence[str], costed: Sequence[str]) -> Side:
    """A run's figures on `ids`. Its cost for a trial is the mean over `costed`."""
    results = [run.by_id[each] for each in ids]
    scores = [each.score for each in results]
    resolved = sum(each.resolved for each in results)
    costs = {each: cost for each in ids if (cost := run.by_id[each].cost) is not None}
    per_trial = [costs[each] / run.by_id[each].trials for each in costed]
    mean_reward = statistics.fmean(each.reward / each.trials for each in results)
    per_resolved = None
    if resolved and len(costs) == len(ids):
        per_resolved = math.fsum(costs.values()) / resolved
    return Side(
        folder=str(run.path),
        agent=run.manifest.agent.name if run.manifest.agent else None,
        tasks=run.manifest.source.name,
        finished=run.finished,
        trials=sum(each.trials for each in results),
        resolved=resolved,
        resolve_rate=statistics.fmean(each.rate for each in scores),
        interval=interval(scores),
        mean_reward=None if any(each.unrewarded for each in results) else mean_reward,
        errors=sum(each.errors for each in results),
        flagged=sum(each.flagged for each in results),
        cost_per_trial_usd=statistics.fmean(per_trial) if per_trial else None,
        cost_per_resolved_usd=per_resolved,
        left_out=tuple(sorted(run.by_id.keys() - ids)),
    )


def _causes(base: Results, new: Results, ids: Sequence[str]) -> tuple[CauseChange, ...]:
    # A cause that only one of the runs can tell would seem to have moved.
    lacking = (
        unrecorded(s for own in run.by_id.values() for s in own.signs) for run in (base, new)
    )
    hidden: dict[str, Any] = dict.fromkeys(set().union(*lacking))
    before, after = Counter[str](), Counter[str]()
    moves = defaultdict[str, Fraction](Fraction)
    for run, counts, sign in ((base, before, -1), (new, after, 1)):
        for own in (run.by_id[each] for each in ids):
            for cause in filter(None, (each._replace(**hidden).cause for each in own.signs)):
                counts[cause] += 1
                moves[cause] += Fraction(sign, own.trials * len(ids))
    rows = (
        CauseChange(cause=name, base=before[name], new=after[name], difference=float(moves[name]))
        for name in CAUSES
        if name in moves
    )
    return tuple(sorted(rows, key=lambda row: -abs(row.difference)))


def _flip(instance_id: str, repo: str | None, pair: Pair) -> Flip:
    return Flip(
        instance_id=instance_id,
        repo=repo,
        base_resolved=pair.base.resolved,
        base_trials=pair.base.trials,
        new_resolved=pair.new.resolved,
        new_trials=pair.new.trials,
        difference=float(pair.difference),
    )


def _by_repo(pairs: Mapping[str, Pair], repos: Mapping[str, str | None]) -> tuple[RepoChange, ...]:
    members = defaultdict(list)
    for instance_id, pair in pairs.items():
        members[repos[instance_id]].append(pair)
    rows = (
        RepoChange(
            repo=repo,
            paired=len(own),
            gained=sum(new.rate > base.rate for base, new in own),
            lost=sum(new.rate < base.rate for base, new in own),
            base_rate=statistics.fmean(base.rate for base, _ in own),
            new_rate=statistics.fmean(new.rate for _, new in own),
        )
        for repo, own in members.items()
    )
    return tuple(sorted(rows, key=lambda row: (-row.paired, row.repo or "")))
