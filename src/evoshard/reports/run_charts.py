"""The charts of a run. Each is None where the run does not know enough for it."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from evoshard.reports import charts
from evoshard.reports.charts import Figure, axis, count_axis, figure, hover, name_axis, share_axis
from evoshard.runs.summary import Summary
from evoshard.runs.wording import percent_range
from evoshard.trial.records import Record

_BINS = 25


def score(summary: Summary) -> Figure:
    rate = summary.resolve_rate
    point = {
        "x": [rate],
        "y": [0],
        "mode": "markers",
        "marker": {"size": 16, "color": charts.GREEN},
        "error_x": charts.whiskers([rate], [summary.interval], charts.GREEN, heavy=True),
        "hovertext": [f"{rate:.1%} ({percent_range(summary.interval)})"],
    }
    return figure(
        [point],
        110,
        xaxis=share_axis("resolved, with its 95% interval", range=[-0.03, 1.03], fixedrange=True),
        yaxis={"visible": False, "fixedrange": True},
    )


def statuses(summary: Summary) -> Figure:
    names, counts = list(summary.counts), list(summary.counts.values())
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": counts,
        "y": list(range(len(names))),
        "marker": {"color": [charts.STATUS_COLOURS[name] for name in names]},
        "text": [
            f" {count:,} ({count / summary.total:.0%})" if count else " 0" for count in counts
        ],
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    return figure(
        [bars],
        min(360, charts.height_of(len(summary.by_repo))),
        xaxis=count_axis("trials", max(counts), range=[0, 1.35 * max(counts)], fixedrange=True),
        yaxis=name_axis(names),
        bargap=0.35,
    )


def repositories(summary: Summary) -> Figure | None:
    rows = summary.by_repo[: charts.MOST_REPOS]
    if not any(row.repo for row in rows):
        return None
    names = [row.repo or "unknown" for row in rows]
    rates = [row.resolve_rate for row in rows]
    counts = [f"{row.resolved:,}/{row.total:,}" for row in rows]
    points = {
        "x": rates,
        "y": list(range(len(rows))),
        "mode": "markers",
        "marker": {"size": 10, "color": charts.GREEN},
        "error_x": charts.whiskers(rates, [row.interval for row in rows], charts.GREEN),
        "hovertext": [
            hover(name, f"{count}, {row.resolve_rate:.1%} ({percent_range(row.interval)})")
            for name, count, row in zip(names, counts, rows, strict=True)
        ],
    }
    return figure(
        [points, charts.RIGHT_AXIS],
        charts.height_of(len(rows)),
        xaxis=share_axis("resolved", range=[-0.04, 1.04], fixedrange=True),
        yaxis=charts.repo_axis(names),
        yaxis2=name_axis(counts, side="right", overlaying="y"),
        shapes=[charts.upright(summary.resolve_rate)],
        showlegend=False,
    )


def attempts(summary: Summary) -> Figure | None:
    if len(summary.pass_at_k) < 2:
        return None
    curves = [
        {
            "name": f"pass{sign}k: {meaning}",
            "x": list(rates),
            "y": list(rates.values()),
            "mode": "lines+markers",
            "line": {"color": colour},
            "hovertext": [f"pass{sign}{k} {rate:.1%}" for k, rate in rates.items()],
        }
        for sign, meaning, rates, colour in (
            ("@", "any of k", summary.pass_at_k, charts.BLUE),
            ("^", "all of k", summary.pass_hat_k, charts.GREEN),
        )
    ]
    return figure(
        curves,
        240,
        xaxis=count_axis("attempts, k", max(summary.pass_at_k)),
        yaxis=share_axis("tasks resolved", rangemode="tozero"),
    )


def spread(
    records: Sequence[Record], column: Literal["cost_usd", "agent_seconds"], title: str
) -> Figure | None:
    """A histogram of the trials in which the column is known."""
    measured = ((each, getattr(each, column)) for each in records)
    known = [(each, round(value, 6)) for each, value in measured if value is not None]
    if not any(value > 0 for _, value in known):
        return None
    # Left to itself, plotly draws equal values from -0.5 to 0.5, and ticks at half a trial.
    width = float(f"{max(value for _, value in known) / _BINS:.1g}")
    tallest = max(Counter(value // width for _, value in known).values())
    bars = [
        {
            "type": "histogram",
            "name": name,
            "x": own,
            "marker": {"color": charts.STATUS_COLOURS["resolved" if resolved else "unresolved"]},
            "xbins": {"start": 0, "size": width},
            "hovertemplate": "%{x}: %{y:,}",
        }
        for name, resolved in (("resolved", True), ("not resolved", False))
        if (own := [value for each, value in known if each.resolved == resolved])
    ]
    return figure(
        bars,
        240,
        xaxis=axis(title, rangemode="tozero"),
        yaxis=count_axis("trials", tallest, fixedrange=True),
        barmode="stack",
        bargap=0.08,
        showlegend=True,
    )
