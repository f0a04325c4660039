"""A comparison in plain words, the same in the terminal, the report and the Prefect page."""

import itertools
import math
from collections.abc import Iterator

from evoshard.comparing.models import Comparison, RankedRun, Ranking, Side
from evoshard.errors import counted, listing
from evoshard.runs.wording import dollars, percent_range
from evoshard.stats import sequential
from evoshard.stats.paired import FEWEST_TASKS, Judgement
from evoshard.stats.power import MOST_REPEATS, Needed

_OPENINGS = {
    "improved": "The new run is better",
    "worse": "The new run is worse",
    "inconclusive": "These runs do not show which is better",
}


def sentence(judgement: Judgement, paired: int) -> str:
    difference, (low, high), p_value, verdict = judgement
    chance = "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.3g}"
    return (
        f"{_OPENINGS[verdict]}: {points(difference)} points on {counted(paired, 'task')} "
        f"(95% interval {points(low)} to {points(high)}, {chance})."
    )


def early_sentence(decision: sequential.Decision, planned: int, margin: float | None) -> str:
    verdict, tasks, difference, (low, high) = decision
    openings = _OPENINGS | {
        "no_better": f"The new run is not better by {100 * (margin or 0):g} points",
        "open": "There is no verdict yet",
    }
    return (
        f"{openings[verdict]}: {points(difference)} points after {tasks:,} of "
        f"{counted(planned, 'task')} (95% interval {points(low)} to {points(high)}, "
        "allowing for every look)."
    )


def advice(needed: Needed | None, paired: int, suite_size: int) -> str:
    if needed is None:
        return (
            "The scores are equal, so there is no difference to size a larger run by. "
            "Four times the tasks would about halve the interval."
        )
    text = (
        f"If the true difference is the one seen, about {needed.tasks:,} tasks would show it "
        f"4 times in 5, which is {counted(needed.more_trials, 'more trial')}"
    )
    text += f"; the benchmark has {suite_size:,}. " if needed.tasks > suite_size else ". "
    if paired < FEWEST_TASKS:
        return text + f"Repeats cannot settle it on fewer than {FEWEST_TASKS} tasks."
    if needed.repeats is None:
        return text + f"Repeats of these tasks cannot be counted on, not even {MOST_REPEATS}."
    runs = f"{needed.repeats} repeats in both runs ({2 * needed.repeats * paired:,} trials in all)"
    if needed.noise_measured:
        return text + f"About {runs} would probably do too."
    return text + (
        f"On these tasks it takes at least {runs}, and no number may do if the agents are good "
        "at different tasks. Two repeats of each would tell more."
    )


def side(run: Side, partial_credit: bool) -> str:
    name = f"{run.folder} ({run.agent})" if run.agent else run.folder
    text = f"{name} resolved {run.resolved:,} of {run.trials:,}, {run.resolve_rate:.1%}"
    if partial_credit:
        reward = "unknown" if run.mean_reward is None else f"{run.mean_reward:.1%}"
        text += f"; mean reward {reward}"
    if run.errors:
        text += f"; {counted(run.errors, 'error')} counted as not resolved"
    if run.cost_per_resolved_usd:
        text += f"; {dollars(run.cost_per_resolved_usd)} for each resolved task"
    return text


def changes(comparison: Comparison) -> Iterator[str]:
    """The lines below the two runs' scores."""
    for name, ids in (("Gained", comparison.gained_ids), ("Lost", comparison.lost_ids)):
        yield f"{name} {len(ids):,}: {listing(ids, 3)}" if ids else f"{name} none"
    if any(each.difference and each.cause != "unknown" for each in comparison.causes):
        lines = (
            f"  {each.cause} from {each.base:,} to {each.new:,} ({points(each.difference)} points)"
            for each in comparison.causes
            if each.difference
        )
        yield "Causes of failure that moved:\n" + ",\n".join(lines) + "."
    if change := cost_change(comparison):
        yield f"Cost: {change}."
    yield from comparison.notes


def cost_change(comparison: Comparison) -> str | None:
    before, after = comparison.base.cost_per_trial_usd, comparison.new.cost_per_trial_usd
    if before is None or after is None:
        return None
    text = f"{dollars(abs(after - before))} {'less' if after < before else 'more'} a trial"
    if after == before:
        text = "the same"
    elif before:
        text += f" ({after / before - 1:+.0%})"
    if comparison.costed < comparison.paired:
        text += f", on the {counted(comparison.costed, 'task')} whose costs both runs know"
    return text


def ranking_rows(ranking: Ranking) -> list[dict[str, str]]:
    """The table of a ranking, as the cells of each row by heading."""
    numbers = {run.path: number for number, run in enumerate(ranking.runs, 1)}
    return [
        {
            "#": str(numbers[run.path]),
            "run": run.path,
            "score": f"{run.resolve_rate:.1%}",
            "95% interval": percent_range(run.interval),
            "tied with": _ranges([numbers[path] for path in run.tied_with]) or "none",
            "cost a trial": _ranked_cost(run),
        }
        for run in ranking.runs
    ]


def _ranked_cost(run: RankedRun) -> str:
    if run.cost_per_trial_usd is None:
        return "unknown"
    return ("* " if run.on_front else "") + dollars(run.cost_per_trial_usd)


def ranking_notes(ranking: Ranking) -> list[str]:
    pairs = counted(math.comb(len(ranking.runs), 2), "comparison")
    ties = f" Ties allow for {pairs}, by Holm's method." if len(ranking.runs) > 1 else ""
    notes = [f"On {counted(ranking.tasks, 'task')}.{ties}"]
    if any(run.on_front for run in ranking.runs):
        all_known = all(run.cost_usd is not None for run in ranking.runs)
        others = "other run" if all_known else "other run with a known cost"
        notes.append(f"* No {others} scores as high for less, or higher for as much.")
    return notes


def _ranges(numbers: list[int]) -> str:
    """Rising numbers, as in "1-3, 5"."""
    groups = itertools.groupby(enumerate(numbers), lambda each: each[1] - each[0])
    spans = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{own[0]}-{own[-1]}" if own[1:] else str(own[0]) for own in spans)


def points(share: float) -> str:
    """With a second decimal where the first would hide the side of 0 that it is on."""
    share = round(share, 12) or 0.0  # What floats leave of an exact 0 has no side.
    return f"{100 * share:+.{2 if 0 < abs(share) < 0.0005 else 1}f}"
