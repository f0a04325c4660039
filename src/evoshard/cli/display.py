"""What the terminal shows. Users' and agents' text is never read as markup or as escape codes."""

import contextlib
import re
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Table

from evoshard.comparing.models import Comparison
from evoshard.comparing.wording import points
from evoshard.errors import WorkRemains, counted
from evoshard.progress import Listener, listening
from evoshard.runs import wording
from evoshard.runs.checking import CheckResult
from evoshard.runs.decision import Decision
from evoshard.runs.plan import Plan
from evoshard.runs.status import RunStatus
from evoshard.runs.summary import Summary
from evoshard.trial.records import Record

_out = Console(markup=False, highlight=False, emoji=False)
_err = Console(markup=False, highlight=False, emoji=False, stderr=True)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_STYLES = {"resolved": "green", "finished": "green", "error": "red", "failed": "red"}
_LEVELS = {"info": "", "warning": "yellow", "error": "red"}
_VERDICT_STYLES = {"improved": "bold green", "worse": "bold red"}
MOST_ROWS = 15


def plain(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def say(text: str, style: str = "", *, aside: bool = False) -> None:
    """Print a line, unwrapped so that paths and commands can be copied. An aside goes to stderr."""
    (_err if aside else _out).print(plain(text), style=style, soft_wrap=True)


def problems(found: Sequence[str]) -> None:
    for problem in found:
        say(f"error: {problem}", "red", aside=True)


def note(message: str) -> None:
    say(f"note: {message}", "yellow", aside=True)


def warnings(found: Sequence[str]) -> None:
    for warning in found:
        say(f"warning: {warning}", "yellow", aside=True)


def show_summary(summary: Summary, folder: Path) -> None:
    _show_repos(summary)
    cells = wording.statuses(summary)
    rows = table(*cells[0])
    for row in cells:
        style = "dim" if row["trials"] == "0" else _STYLES.get(row["status"])
        rows.add_row(*row.values(), style=style)
    show(rows)
    say(wording.headline(summary), "bold")
    for fact in wording.facts(summary):
        say(fact.text, _LEVELS[fact.level])
    say(f"Records: {folder}")
    if summary.decision:
        show_verdict(summary.decision)


def show_verdict(found: Decision | Comparison) -> None:
    say(f"Verdict: {found.verdict}. {found.sentence}", _VERDICT_STYLES.get(found.verdict, "bold"))


def _show_repos(summary: Summary) -> None:
    # With one repository, or one for each task, the table would say nothing new.
    if not 1 < len(summary.by_repo) < summary.instances:
        return
    cells = wording.repos(summary)
    show(table_of(cells[:MOST_ROWS]))
    if len(cells) > MOST_ROWS:
        say(f"and {len(cells) - MOST_ROWS:,} more in summary.json", "dim")
    say("")


def show_status(status: RunStatus) -> None:
    seen = status.seen_statuses()
    rows = table("shard", "state", "done", *seen)
    for shard in status.shards:
        done = f"{sum(shard.counts.values()):,}/{shard.total:,}"
        counts = (f"{shard.counts[name]:,}" for name in seen)
        rows.add_row(str(shard.shard), shard.state, done, *counts, style=_STYLES.get(shard.state))
    show(rows)
    say(f"{sum(status.counts.values()):,} of {counted(status.total, 'trial')} finished.")
    if len(status.shards) < status.planned_shards:
        say(f"This folder has {len(status.shards)} of the plan's {status.planned_shards} shards.")


def show_plan(plan: Plan, folder: Path) -> None:
    timed = plan.shards[0].seconds is not None
    rows = table("shard", "tasks", "expected seconds") if timed else table("shard", "tasks")
    for shard in plan.shards:
        seconds = [f"{shard.seconds:,.0f}"] if timed else []
        rows.add_row(str(shard.index), f"{len(shard.ids):,}", *seconds)
    show(rows)
    say(f"Plan: {folder}")


def show_check(result: CheckResult) -> None:
    for task in result.findings:
        say(f"{task.verdict}: {task.instance_id}: {task.reason}", "red")
    sound = result.total - len(result.findings)
    times = f", {result.repeats} times each" if result.repeats > 1 else ""
    say(
        f"{sound:,} of {counted(result.total, 'task')} sound: "
        f"the gold patch passes and a patch with no fix fails{times}.",
        "bold",
    )


def table_of(rows: Sequence[Mapping[str, str]]) -> Table:
    """From the cells of each row, by heading."""
    made = table(*rows[0])
    for row in rows:
        made.add_row(*map(plain, row.values()))
    return made


def table(first: str, *others: str) -> Table:
    rows = Table(first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in others:
        rows.add_column(name, justify="left" if name == "state" else "right")
    return rows


def show(rows: Table) -> None:
    _out.print(rows)


class Notices(Listener):
    def notice(self, message: str) -> None:
        note(message)


class _ProgressBar(Notices):
    """A bar on a terminal; elsewhere, as in a CI log, a line for each quarter of the way."""

    def __init__(self, bar: progress.Progress, headings: Sequence[str]) -> None:
        self._bar, self._headings = bar, iter(headings)
        self._task = bar.add_task("starting", total=None, outcome="")
        self._lock = threading.Lock()
        self._total = self._done = self._resolved = 0
        self._interval = ""

    def begin(self, total: int, done: int, resolved: int) -> None:
        if heading := next(self._headings, None):
            say(heading, aside=True)
        if done:
            say(f"Resuming: {done:,} of {counted(total, 'trial')} finished before.", aside=True)
        self._total, self._done, self._resolved = total, done, resolved
        self._bar.update(self._task, description="running", total=total, completed=done, outcome="")

    def looked(self, decision: Decision) -> None:
        low, high = map(points, decision.interval)
        told = f"{points(decision.difference)} points ({low} to {high})"
        self._interval = f"; {told}"
        if self._bar.disable:
            say(f"after {counted(decision.tasks, 'task')}: {told}", aside=True)

    def finished(self, record: Record) -> None:
        with self._lock:
            self._done += 1
            self._resolved += record.resolved
            outcome = f"{self._resolved:,} resolved{self._interval}"
            self._bar.update(self._task, completed=self._done, outcome=outcome)
            quarter_ends = 4 * self._done // self._total > 4 * (self._done - 1) // self._total
            if self._bar.disable and quarter_ends:
                say(f"{self._done:,}/{self._total:,} trials, {outcome}", aside=True)


def live_bar(*columns: progress.ProgressColumn) -> progress.Progress:
    """Disabled where standard error is not a terminal."""
    return progress.Progress(
        *columns, console=_err, refresh_per_second=4, transient=True, disable=not _err.is_terminal
    )


@contextlib.contextmanager
def progress_bar(*headings: str) -> Iterator[None]:
    """If several runs follow one another, each starts with the next of the headings."""
    bar = live_bar(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[outcome]}"),
        progress.TimeElapsedColumn(),
    )
    with bar, listening(_ProgressBar(bar, headings)):
        yield


@contextlib.contextmanager
def following(
    on_stop: Callable[[], None],
    showing: Callable[[], contextlib.AbstractContextManager[None]] = progress_bar,
) -> Iterator[None]:
    """Show progress. If work remains, or on Ctrl-C or TERM, say so, call `on_stop` and exit 1."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with showing():
            yield
    except (WorkRemains, KeyboardInterrupt) as stop:
        say(str(stop) or "Stopped. Finished trials are kept.", "red", aside=True)
        on_stop()
        raise typer.Exit(1) from None
