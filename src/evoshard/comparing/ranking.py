"""Rank any number of runs on the tasks that all of them have."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from evoshard.comparing.folders import side_of
from evoshard.comparing.models import RankedRun, Ranking, Side
from evoshard.comparing.results import Results, find_runs, shared_ids
from evoshard.comparing.warnings import conditions, find_selection, unfinished
from evoshard.errors import Refused, counted
from evoshard.stats.paired import Pair, holm, judge


def rank_folders(paths: Sequence[Path]) -> Ranking:
    """Raises Refused if a folder cannot be read, or if no fair set of tasks is common to all."""
    return rank_runs(*find_runs(paths))


def rank_runs(given: Sequence[Results], left_out: Sequence[str]) -> Ranking:
    """A run that stops by its results is not ranked: no test of a fixed size holds for it."""
    runs = [run for run in given if not run.stops_early]
    stopped = [run for run in given if run.stops_early]
    if not runs:
        raise Refused(*map(_why_not_ranked, stopped))
    ids = shared_ids(runs)
    smallest = min(runs, key=lambda run: len(run.by_id))
    for run in runs:
        if selection := find_selection(run, smallest, ids):
            raise Refused(
                f"The {len(ids):,} tasks that all runs have seem chosen by the {selection.favours} "
                f"of {selection.run.path}, so no ranking on them is fair. {selection.warning()} "
                f"Leave out {smallest.path}, or run its agent on the other tasks too."
            )
    costed = {run: [each for each in ids if run.by_id[each].cost is not None] for run in runs}
    sides = {run: side_of(run, ids, costed[run]) for run in runs}
    runs.sort(key=lambda run: (-sides[run].resolve_rate, _price(sides[run])))

    scores = {run: [run.by_id[each].score for each in ids] for run in runs}
    p_values = {}
    for better, worse in itertools.combinations(runs, 2):
        alike = Counter(zip(scores[worse], scores[better], strict=True))
        p_values[better, worse] = judge({Pair(*both): n for both, n in alike.items()}).p_value
    beats = holm(p_values)

    def row(run: Results) -> RankedRun:
        own = sides[run]
        apart = {other for other in runs if (run, other) in beats or (other, run) in beats}
        costs = [run.by_id[each].cost or 0.0 for each in costed[run]]
        return RankedRun(
            **own.model_dump(include=set(RankedRun.model_fields)),
            path=own.folder,
            rank=1 + sum((other, run) in beats for other in runs),
            tied_with=tuple(str(each.path) for each in runs if each not in apart and each != run),
            cost_usd=math.fsum(costs) if costs else None,
            on_front=not any(_dominates(other, own) for other in sides.values()) if costs else None,
        )

    warnings = [*left_out, *map(_why_not_ranked, stopped), *_warnings(runs, ids)] + [
        f"The cost of {run.path} covers only {len(own):,} of the {len(ids):,} tasks."
        for run, own in costed.items()
        if 0 < len(own) < len(ids)
    ]
    return Ranking(
        runs=tuple(map(row, runs)),
        tasks=len(ids),
        stopped_early=tuple(str(run.path) for run in stopped),
        warnings=tuple(warnings),
    )


def _why_not_ranked(run: Results) -> str:
    found = run.decision
    verdict = f" Its verdict against {found.baseline} is {found.verdict}." if found else ""
    return (
        f"{run.path} is not ranked: it stops by its results, so its score on "
        f"{counted(len(run.by_id), 'task')} is biased.{verdict} "
        "To rank it, run it again without --until-decided."
    )


def _price(side: Side) -> float:
    """An unknown cost counts as the highest. Rounding keeps equal costs equal."""
    return math.inf if side.cost_per_trial_usd is None else round(side.cost_per_trial_usd, 12)


def _dominates(one: Side, other: Side) -> bool:
    ours, theirs = (one.resolve_rate, -_price(one)), (other.resolve_rate, -_price(other))
    return ours != theirs and ours[0] >= theirs[0] and ours[1] >= theirs[1]


def _warnings(runs: Sequence[Results], ids: Sequence[str]) -> Iterator[str]:
    # An import records few conditions, so the others are set beside a run that records them all.
    reference = max(runs, key=lambda run: run.manifest.conditions is not None)
    for run in runs:
        yield from unfinished(run)
        yield from conditions(reference, run, ids)
        if len(run.by_id) > len(ids):
            yield (
                f"{run.path} is ranked on {len(ids):,} of its {len(run.by_id):,} tasks, "
                "as other runs lack the rest."
            )
        if errors := sum(run.by_id[each].errors for each in ids):
            yield f"{run.path} has {counted(errors, 'error')}, counted as not resolved."
        if flagged := sum(run.by_id[each].flagged for each in ids):
            yield f"{run.path} has {counted(flagged, 'flagged trial')}, counted as resolved."
