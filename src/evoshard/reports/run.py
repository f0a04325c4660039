"""The page of a run, a merge or an import."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from evoshard.errors import counted, listing
from evoshard.reports import charts, run_charts
from evoshard.reports.details import Exhibit
from evoshard.reports.page import Page
from evoshard.reports.table import Column, Number, Table, number
from evoshard.reports.timeline import Timeline
from evoshard.reports.wording import (
    benchmark_name,
    duration,
    one_line,
    trial_remarks,
)
from evoshard.runs.causes import Signs
from evoshard.runs.decision import Decision
from evoshard.runs.folder import RunFolder
from evoshard.runs.manifest import Manifest, facts
from evoshard.runs.summary import Summary, summary_of
from evoshard.runs.wording import coverage, dollars, machine_facts
from evoshard.trial.records import STATUSES, Record, Trial

_COLUMNS = (
    Column("Task"),
    Column("Repeat", "number"),
    Column("Status", "status"),
    Column("Reward", "number", minor=True),
    Column("Remarks", minor=True),
    Column("Repository", minor=True),
    Column("Shard", "number", minor=True),
    Column("Failed tests", "number", minor=True),
    Column("Agent", "number", minor=True),
    Column("Scoring", "number", minor=True),
    Column("Cost", "number", minor=True),
)


def run_page(folder: RunFolder) -> Page:
    manifest, decision = folder.manifest, folder.decision_file.find(Decision)
    finished = folder.is_finished() or decision is not None
    records = sorted(folder.all_records(), key=lambda each: (each.instance_id, each.repeat))
    # Counted from the very records that the page shows, as a run may be going on.
    summary = summary_of(records, manifest) if records else None
    summary = summary and summary.model_copy(update={"decision": decision})
    timeline = Timeline(records)
    due = sum(len(shard.ids) for shard in folder.started_shards()) * manifest.repeats
    tasks = benchmark_name(manifest.source.name)
    conditions = {
        name: fact.shown.replace(manifest.source.name, tasks)
        for name, fact in facts(manifest).items()
    }
    values = {
        "agent": manifest.agent.name if manifest.agent else None,
        "tasks": tasks,
        "kind": manifest.kind,
        "summary": summary,
        "due": None if finished else due,
        "notes": list(_notes(summary, manifest, finished)) if summary else [],
        "timeline": timeline,
        "conditions": conditions,
        "baseline": PurePath(decision.baseline).name if decision else None,
    }
    figures = {
        "timeline": timeline.chart(),
        "cost": run_charts.spread(records, "cost_usd", "dollars a trial"),
        "time": run_charts.spread(records, "agent_seconds", "agent's seconds a trial"),
    }
    if summary:
        figures |= {
            "score": run_charts.score(summary),
            "statuses": run_charts.statuses(summary),
            "repositories": run_charts.repositories(summary),
            "attempts": run_charts.attempts(summary),
        }
    if decision:
        figures["difference"] = charts.difference_chart(
            decision.difference,
            decision.interval,
            decision.verdict,
            "baseline",
            "this run",
            decision.margin,
        )
    return Page("run.html", values, figures, _table(folder, records, summary))


def _notes(summary: Summary, manifest: Manifest, finished: bool) -> Iterator[str]:
    if finished and (covered := coverage(summary)):
        yield covered
    if summary.errors:
        errors = counted(len(summary.errors), "trial")
        if manifest.kind == "run":
            yield (
                f"{errors} ended in an error of the harness, counted as not resolved. "
                "evoshard retry takes them up."
            )
        else:
            yield f"{errors} ended in an error, counted as not resolved."
    yield from (fact.text for fact in machine_facts(summary))
    if summary.flagged:
        kinds = ", ".join(f"{flag} {count:,}" for flag, count in summary.flag_counts.items())
        yield (
            f"{counted(summary.flagged, 'trial')} flagged ({kinds}). With no flagged pass counted, "
            f"the score is {summary.unflagged_rate:.1%}."
        )
    if summary.lost_cost_usd:
        yield f"Another {dollars(summary.lost_cost_usd)} went to attempts that were cut short."
    if summary.unchecked:
        yield f"Not checked, as an import does not record it: {listing(summary.unchecked)}."


def _table(folder: RunFolder, records: Sequence[Record], summary: Summary | None) -> Table:
    table = Table("trial", _COLUMNS, (*STATUSES, "untested", "flagged", "ended early"))
    repeated = any(each.repeat for each in records)
    sharded = len({each.shard for each in records}) > 1
    partial = bool(summary and summary.partial_credit)
    for each in records:
        early = each.agent_exit not in (None, "finished")
        cells = (
            one_line(each.instance_id),
            number(each.repeat if repeated else None),
            each.status,
            number(each.reward if partial else None, "{:.2f}".format),
            ", ".join(trial_remarks(each)),
            each.repo,
            number(each.shard if sharded else None),
            number(len(each.failed_tests or ()) or None),
            number(each.agent_seconds, duration),
            Number("cached", 0) if each.verdict_cached else number(each.score_seconds, duration),
            number(each.cost_usd, dollars),
        )
        tags = [each.status, *["flagged"] * bool(each.flags), *["ended early"] * early]
        title = one_line(str(Trial(each.instance_id, each.repeat)))
        if (cause := Signs.of(each).cause) and cause not in tags:
            tags.append(cause)
        table.add(title, cells, tags, [Exhibit(folder.path, each)])
    return table
