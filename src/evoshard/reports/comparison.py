"""The page that sets a run against its baseline."""

from collections import defaultdict
from collections.abc import Collection

from evoshard.comparing import wording
from evoshard.comparing.folders import compare_folders
from evoshard.comparing.models import Comparison, Side
from evoshard.reports import charts
from evoshard.reports.charts import MOST_REPOS, Figure, axis, figure, hover, repo_axis, share_axis
from evoshard.reports.details import Exhibit
from evoshard.reports.page import Page
from evoshard.reports.table import Cell, Column, Number, Table
from evoshard.reports.wording import benchmark_name, one_line
from evoshard.runs.folder import RunFolder

_COLUMNS = (
    Column("Task"),
    Column("Change", "status"),
    Column("Repository", minor=True),
    Column("Baseline", "status", minor=True),
    Column("New run", "status", minor=True),
)


def comparison_page(base: RunFolder, new: RunFolder) -> Page:
    found = compare_folders(base.path, new.path)
    # Two runs of one agent are told apart by their folders.
    by_agent = found.base.agent != found.new.agent

    def name(side: Side, folder: RunFolder) -> str:
        return (by_agent and side.agent) or folder.path.resolve().name

    values = {
        "found": found,
        "tasks": benchmark_name(found.new.tasks),
        "base": name(found.base, base),
        "new": name(found.new, new),
        "cost_change": wording.cost_change(found),
    }
    figures = {
        "difference": charts.difference_chart(
            found.difference, found.interval, found.verdict, "baseline", "new run", found.margin
        ),
        "rates": _rates(found),
        "flips": _flips(found),
    }
    return Page("comparison.html", values, figures, _table(found, base, new))


def _rates(found: Comparison) -> Figure | None:
    rows = found.by_repo[:MOST_REPOS]
    if not any(row.repo for row in rows):
        return None
    names = [row.repo or "unknown" for row in rows]
    hovers = [
        hover(name, f"{row.base_rate:.1%} to {row.new_rate:.1%}, of {row.paired:,}")
        for name, row in zip(names, rows, strict=True)
    ]
    links = {
        "x": [x for row in rows for x in (row.base_rate, row.new_rate, None)],
        "y": [y for lane in range(len(rows)) for y in (lane, lane, None)],
        "mode": "lines",
        "line": {"color": charts.PALE, "width": 5},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    ends = [
        {
            "name": side,
            "x": rates,
            "y": list(range(len(rows))),
            "mode": "markers",
            "marker": {"size": size, "color": colour},
            "hovertext": hovers,
        }
        for side, rates, size, colour in (
            ("baseline", [row.base_rate for row in rows], 14, charts.GREY),
            ("new run", [row.new_rate for row in rows], 9, charts.BLUE),
        )
    ]
    return figure(
        [links, *ends],
        charts.height_of(len(rows)) + 20,
        xaxis=share_axis("resolved", range=[-0.04, 1.04], fixedrange=True),
        yaxis=repo_axis(names),
    )


def _flips(found: Comparison) -> Figure | None:
    rows = found.by_repo[:MOST_REPOS]
    reach = max(max(row.gained, row.lost) for row in rows)
    if not reach or len(rows) < 2:
        return None
    bars = [
        {
            "type": "bar",
            "name": name,
            "orientation": "h",
            "x": [sign * count for count in counts],
            "y": list(range(len(rows))),
            "marker": {"color": colour},
            "text": [f" {count:,} " if count else "" for count in counts],
            "textposition": "outside",
            "cliponaxis": False,
            "hoverinfo": "skip",
        }
        for name, sign, counts, colour in (
            ("lost", -1, [row.lost for row in rows], charts.RED),
            ("gained", 1, [row.gained for row in rows], charts.GREEN),
        )
    ]
    span = [-1.25 * reach, 1.25 * reach]
    return figure(
        bars,
        charts.height_of(len(rows)) + 20,
        xaxis=axis(
            "tasks",
            range=span,
            zeroline=True,
            fixedrange=True,
            showticklabels=False,
            showgrid=False,
        ),
        yaxis=repo_axis([row.repo or "unknown" for row in rows]),
        barmode="relative",
        bargap=0.35,
    )


def _table(found: Comparison, base: RunFolder, new: RunFolder) -> Table:
    ids = {flip.instance_id for flip in found.flips}
    before, after = exhibits(base, "Baseline", ids), exhibits(new, "New run", ids)
    table = Table("task", _COLUMNS, ("lost", "gained"))

    def outcome(trials: list[Exhibit], resolved: int, total: int) -> Cell:
        if found.base.trials == found.new.trials == found.paired and trials:
            return trials[0].record.status
        return Number(f"{resolved:,} of {total:,} resolved", resolved / total)

    for flip in sorted(found.flips, key=lambda each: (each.difference > 0, -abs(each.difference))):
        name, change = one_line(flip.instance_id), "gained" if flip.difference > 0 else "lost"
        old, now = before[flip.instance_id], after[flip.instance_id]
        cells = (
            name,
            change,
            flip.repo,
            outcome(old, flip.base_resolved, flip.base_trials),
            outcome(now, flip.new_resolved, flip.new_trials),
        )
        table.add(name, cells, [change], old + now)
    return table


def exhibits(folder: RunFolder, side: str, ids: Collection[str]) -> defaultdict[str, list[Exhibit]]:
    """A run's trials of these tasks, each headed by `side`."""
    trials = defaultdict(list)
    for record in sorted(folder.all_records(ids), key=lambda each: each.repeat):
        heading = f"{side}, repeat {record.repeat}" if folder.manifest.repeats > 1 else side
        trials[record.instance_id].append(Exhibit(folder.path, record, heading))
    return trials
