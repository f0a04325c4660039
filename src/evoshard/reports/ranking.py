"""The page of many runs: their ranking, costs and trend, and a grid of their tasks."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from evoshard.comparing import wording
from evoshard.comparing.folders import side_of
from evoshard.comparing.models import RankedRun, Ranking
from evoshard.comparing.ranking import rank_runs
from evoshard.comparing.results import InstanceResult, Results, find_runs
from evoshard.errors import Refused, counted, listing
from evoshard.files.urls import is_url
from evoshard.reports import charts
from evoshard.reports.charts import Figure, Trace, axis, figure, hover, label, share_axis
from evoshard.reports.comparison import exhibits
from evoshard.reports.page import Page
from evoshard.reports.table import Column, Number, Table
from evoshard.reports.wording import benchmark_name, one_line
from evoshard.runs.folder import RunFolder
from evoshard.runs.wording import dollars, percent_range

_LINES = (charts.BLUE, charts.GREEN, charts.AMBER, charts.RED, charts.GREY)
_SYMBOLS = ("circle", "square", "diamond", "triangle-up")
_KINDS = ("flips", "always resolved", "never resolved", "no change")

Names = Mapping[str, str]
"""What the page calls each run, by its path."""


class Tie(NamedTuple):
    """Neighbours in a ranking of which no two can be told apart, drawn as a bar in a lane."""

    first: int
    last: int
    lane: int


def ranking_page(paths: Sequence[Path]) -> Page:
    runs, left_out = find_runs(paths)
    names, ranking = _names(runs), None
    try:
        ranking = rank_runs(runs, left_out)
        warnings = list(ranking.warnings)
    except Refused as refusal:  # The trend and the grid need no tasks that all runs have.
        warnings = [*refusal.problems, *left_out]
    ranked = ranking.runs if ranking else ()
    series = _series(runs)
    by_date = next((own for own in series.values() if len(own) == len(runs)), None)
    places = {run.path: place for place, run in enumerate(ranked)}
    columns = by_date or sorted(runs, key=lambda run: places.get(str(run.path), len(places)))
    values = {
        "count": len(runs),
        "tasks": listing(sorted({benchmark_name(run.manifest.source.name) for run in runs}), 3),
        "names": names,
        "ranked": ranked,
        "cells": wording.ranking_rows(ranking) if ranking else [],
        "notes": wording.ranking_notes(ranking) if ranking else [],
        "ties": ties(ranked),
        "warnings": warnings,
        "by_date": bool(by_date),
    }
    figures = {"front": _front(ranking, names) if ranking else None, "trend": _trend(series, names)}
    return Page("ranking.html", values, figures, _grid(columns, names))


def _names(runs: Sequence[Results]) -> Names:
    """Without the folders that lead to all of them."""
    paths = {str(run.path): run.path.resolve() for run in runs}
    if len({path.name for path in paths.values()}) == len(paths):
        return {given: path.name for given, path in paths.items()}
    if any(map(is_url, paths.values())):
        return {given: given for given in paths}
    shared = os.path.commonpath([path.parent for path in paths.values()])
    return {given: str(path.relative_to(shared)) for given, path in paths.items()}


def ties(runs: Sequence[RankedRun]) -> list[Tie]:
    """The longest such stretches. They overlap, since a tie with a tie need not be a tie."""
    found: list[Tie] = []
    for first in range(len(runs)):
        last = first
        while last + 1 < len(runs) and all(
            runs[last + 1].path in each.tied_with for each in runs[first : last + 1]
        ):
            last += 1
        if last > max(first, found[-1].last if found else 0):
            taken = {tie.lane for tie in found if tie.last >= first}
            found.append(Tie(first, last, next(n for n in itertools.count() if n not in taken)))
    return found


def _front(ranking: Ranking, names: Names) -> Figure | None:
    costs = {
        (number, run): run.cost_per_trial_usd
        for number, run in enumerate(ranking.runs, 1)
        if run.cost_per_trial_usd is not None
    }
    if len(costs) < 2 or not any(costs.values()):
        return None

    def points(name: str, on_front: bool, **style: object) -> Trace:
        own = sorted((key for key in costs if key[1].on_front == on_front), key=costs.__getitem__)
        return {
            "name": name,
            "x": [costs[key] for key in own],
            "y": [run.resolve_rate for _, run in own],
            "text": [str(number) for number, _ in own],
            "hovertext": [
                hover(names[run.path], f"{run.resolve_rate:.1%} for {dollars(costs[number, run])}")
                for number, run in own
            ],
            "cliponaxis": False,
            **style,
        }

    rest = {"size": 8, "color": charts.GREY, "symbol": "circle-open"}
    front = {"marker": {"size": 10}, "line": {"color": charts.BLUE, "shape": "hv"}}
    cheapest = min(costs.values())
    spread = {"type": "log", "dtick": "D2"} if 0 < 10 * cheapest < max(costs.values()) else {}
    return figure(
        [
            points("others", False, mode="markers+text", textposition="bottom right", marker=rest),
            points(
                "Pareto front", True, mode="lines+markers+text", textposition="top left", **front
            ),
        ],
        380,
        xaxis=axis("cost a trial", tickformat="$~r", **spread),
        yaxis=axis("resolved", tickformat=".1~%"),
    )


def _series(runs: Sequence[Results]) -> dict[tuple[str, str], list[Results]]:
    """By agent and suite, the runs that have a date, oldest first, if there are two or more."""
    series = defaultdict(list)
    dates = {run: start for run in runs if (start := run.started_at)}
    for run in sorted(dates, key=dates.__getitem__):
        agent, source = run.manifest.agent, run.manifest.source
        if agent:
            series[agent.name, benchmark_name(source.name)].append(run)
    return {key: own for key, own in series.items() if own[1:]}


def _trend(series: Mapping[tuple[str, str], Sequence[Results]], names: Names) -> Figure | None:
    traces = []
    styles = zip(itertools.cycle(_LINES), itertools.cycle(_SYMBOLS))
    for ((agent, suite), runs), (colour, symbol) in zip(series.items(), styles, strict=False):
        # Scores on different tasks are no trend, so the line joins the runs of the usual tasks.
        whole = {run: frozenset(run.by_id) for run in reversed(runs) if run.finished}
        usual = [ids for ids, _ in Counter(whole.values()).most_common(1)]
        joined = [run for run in runs if whole.get(run) in usual]
        apart = [run for run in runs if run not in joined]
        for own, mode, shape in ((joined, "lines+markers", ""), (apart, "markers", "-open")):
            if own:
                style = {
                    "name": f"{label(agent, 30)} on {label(suite, 20)}",
                    "showlegend": own is (joined or apart),
                    "mode": mode,
                    "line": {"color": colour},
                    "marker": {"size": 9, "color": colour, "symbol": symbol + shape},
                }
                traces.append(_scores(own, names, colour) | style)
    if not traces:
        return None
    return figure(
        traces,
        340,
        xaxis=axis("start, UTC", type="date"),
        yaxis=share_axis("resolved", rangemode="nonnegative"),
        showlegend=True,
    )


def _scores(runs: Sequence[Results], names: Names, colour: str) -> Trace:
    rates, intervals, hovers = [], [], []
    for run in runs:
        side = side_of(run, list(run.by_id), [])
        rate, remark = side.resolve_rate, f"95% interval {percent_range(side.interval)}"
        if run.stops_early and run.decision:
            remark = f"stopped early: {run.decision.verdict}"
        elif not run.finished:
            remark = "unfinished"
        rates.append(rate)
        intervals.append(side.interval if run.finished else (rate, rate))
        score = f"{rate:.1%} on {counted(len(run.by_id), 'task')}"
        errors = counted(side.errors, "error") if side.errors else None
        hovers.append(hover(names[str(run.path)], score, remark, errors))
    return {
        "x": [f"{run.started_at:%Y-%m-%d %H:%M:%S}" for run in runs],
        "y": rates,
        "error_y": charts.whiskers(rates, intervals, colour),
        "hovertext": hovers,
        "cliponaxis": False,
    }


def _grid(runs: Sequence[Results], names: Names) -> Table:
    """A row for each task that any run has. An error of ours is no flip."""
    rates: defaultdict[str, dict[Results, float]] = defaultdict(dict)
    for run in runs:
        for task, own in run.by_id.items():
            scored = own.trials - own.errors
            rates[task] |= {run: own.resolved / scored} if scored else {}

    # The trials of all runs would make the page huge, so a row opens to those of its last flip.
    shown = {}
    for task, known in rates.items():
        flips = [(a, b) for a, b in itertools.pairwise(known) if known[a] != known[b]]
        shown[task] = flips[-1] if flips else [run for run in runs if task in run.by_id][-1:]
    trials = {
        run: exhibits(RunFolder(run.path), names[str(run.path)], ids)
        for run in runs
        if (ids := {task for task in shown if run in shown[task]})
    }

    def spread(task: str) -> float:
        own = rates[task].values()
        mean = sum(own) / max(len(own), 1)
        return round(sum((each - mean) ** 2 for each in own), 9)

    marks = (Column(one_line(names[str(run.path)], 36), "mark") for run in runs)
    table = Table("task", (Column("Task"), *marks, Column("Resolved", "number")), _KINDS)
    for task in sorted(rates, key=lambda each: (-spread(each), each)):
        seen = frozenset(rates[task].values())
        steady = {frozenset({1.0}): "always resolved", frozenset({0.0}): "never resolved"}
        kind = "flips" if len(seen) > 1 else steady.get(seen, "no change")
        results = [run.by_id.get(task) for run in runs]
        resolved, total = map(sum, zip(*(each.score for each in results if each), strict=True))
        cells = (
            one_line(task),
            *(_mark(each) if each else None for each in results),
            Number(f"{resolved:,} of {total:,}", resolved / total),
        )
        table.add(
            one_line(task), cells, [kind], [t for run in shown[task] for t in trials[run][task]]
        )
    return table


def _mark(result: InstanceResult) -> Number:
    if result.errors == result.trials:
        return Number("!", -1)
    signs = {0: "\N{MULTIPLICATION SIGN}", result.trials: "\N{BLACK CIRCLE}"}
    sign = signs.get(result.resolved, f"{result.resolved}/{result.trials}")
    return Number(sign, result.resolved / result.trials)
