"""The page of a run, a merge or an import."""

from collections.abc import Sequence
from pathlib import PurePath

from evoshard.reports import charts, run_charts
from evoshard.reports.details import Exhibit
from evoshard.reports.page import Page
from evoshard.reports.table import Column, Number, Table, number
from evoshard.reports.timeline import Timeline
from evoshard.reports.wording import benchmark_name, duration, one_line, trial_remarks
from evoshard.runs.causes import Signs
from evoshard.runs.decision import Decision
from evoshard.runs.folder import RunFolder
from evoshard.runs.manifest import Manifest, facts, is_detail
from evoshard.runs.summary import Summary, summary_of
from evoshard.runs.wording import agent_failure, caveats, coverage, dollars, flagged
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
    Column("Agent time", "number", minor=True),
    Column("Scoring time", "number", minor=True),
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
    conditions, agent_details = _conditions(manifest)
    values = {
        "agent": manifest.agent.name if manifest.agent else None,
        "tasks": benchmark_name(manifest.source.name),
        "kind": manifest.kind,
        "summary": summary,
        "due": None if finished else due,
        "notes": _notes(summary, manifest, finished) if summary else [],
        "timeline": timeline,
        "conditions": conditions,
        "agent_details": agent_details,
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


def _notes(summary: Summary, manifest: Manifest, finished: bool) -> list[str]:
    """The lines of the summary that no tile or chart shows."""
    notes = [agent_failure(summary), coverage(summary) if finished else None, flagged(summary)]
    notes += (line.text for line in caveats(summary))
    if summary.errors and manifest.kind == "run":
        notes.append("An error is the harness's, not the agent's. `evoshard retry` takes it up.")
    return [note for note in notes if note]


def _conditions(manifest: Manifest) -> tuple[dict[str, str], dict[str, str]]:
    """What was measured, by label; and apart from that, the agent's packages and files."""
    source, known = manifest.source.name, facts(manifest)
    if manifest.conditions and manifest.conditions.sandbox == "local":
        del known["--image"]
    main, details = {}, {}
    for label, fact in known.items():
        if is_detail(name := label.removeprefix("agent's ")):
            details[name] = fact.shown
        elif label == "data source":
            main[label] = fact.shown.replace(source, benchmark_name(source))
        elif fact.key not in (None, ()):  # A limit that was not set.
            main[label] = f"{fact.shown} s" if label.endswith("timeout") else fact.shown
    return main, details


def _table(folder: RunFolder, records: Sequence[Record], summary: Summary | None) -> Table:
    table = Table("trial", _COLUMNS, (*STATUSES, "untested", "flagged", "ended early"))
    repeated = any(each.repeat for each in records)
    sharded = len({each.shard for each in records}) > 1
    partial = bool(summary and summary.partial_credit)
    for each in records:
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
        marks = {"flagged": each.flags, "ended early": each.agent_exit not in (None, "finished")}
        tags = [each.status, *(mark for mark, holds in marks.items() if holds)]
        if (cause := Signs.of(each).cause) and cause not in tags:
            tags.append(cause)
        title = one_line(str(Trial(each.instance_id, each.repeat)))
        table.add(title, cells, tags, [Exhibit(folder.path, each)])
    return table
