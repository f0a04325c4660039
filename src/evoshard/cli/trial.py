"""One trial in the terminal."""

import itertools
import textwrap
from collections.abc import Sequence

from evoshard.cli.display import say
from evoshard.errors import counted, listing
from evoshard.files.text import anchored, uncoloured
from evoshard.reports import trial_files
from evoshard.reports.lookup import TrialView
from evoshard.reports.wording import flag_line, one_line, trial_facts, turn_line
from evoshard.runs.folder import RunFolder
from evoshard.trial.records import Trial
from evoshard.workflows.trace import Message

_MOST_ITEMS, _MOST_LINES, _LONGEST_LINE = 20, 200, 500
_STATUS_STYLES = {"resolved": "green", "error": "red"}
_LINE_STYLES = (
    (("diff ", "+++ ", "--- "), "bold"),
    (("@@",), "cyan"),
    (("+",), "green"),
    (("-",), "red"),
)


def show_trial(view: TrialView) -> None:
    record = view.record
    name = one_line(str(Trial(record.instance_id, record.repeat)))
    say(f"{name}: {record.status}", f"bold {_STATUS_STYLES.get(record.status, 'yellow')}")
    facts = trial_facts(record)
    if record.worker:
        facts["Worker"] = one_line(record.worker)
    if len(view.repeats) > 1:
        told = listing(f"{number} {status}" for number, status in view.repeats.items())
        facts["Repeats"] = f"{told}. This is {record.repeat}; choose with --repeat."
    for label, stored in (("Log", record.log_path), ("Trajectory", record.trajectory_path)):
        if stored:
            facts[label] = _whereabouts(view, stored, f"--{label.lower()}")
    files = RunFolder(view.folder).trial(record.instance_id, record.repeat)
    if files.agent_output.exists():
        facts["Output"] = f"{one_line(str(files.agent_output))}  (--follow prints it)"
    if files.agent_logs.exists():
        facts["Its logs"] = one_line(str(files.agent_logs))
    for label, text in facts.items():
        say(f"  {label:<11} {text}")

    _show_list("Flags", [flag_line(flag) for flag in record.flags or ()], "yellow")
    broken = f", of which {record.broken_tests:,} passed before" if record.broken_tests else ""
    _show_list("Failed tests", [one_line(test) for test in record.failed_tests or ()], "", broken)
    if len(record.nodes or ()) > 1:
        _show_list("Turns", [turn_line(turn) for turn in record.nodes or ()])
    if record.patch:
        say("\nPatch", "bold")
        show_patch(record.patch, shorten=True)
    else:
        say("\nNo patch was recorded." if record.patch is None else "\nThe patch is empty.")


def show_patch(patch: bytes, *, shorten: bool = False) -> None:
    text = patch.decode(errors="backslashreplace").replace("\r", "^M")
    whole = lines = text.removesuffix("\n").split("\n")
    if shorten:
        lines = [line[:_LONGEST_LINE] for line in whole[:_MOST_LINES]]
    for style, alike in itertools.groupby(lines, _line_style):
        say("\n".join(alike), style)
    if lines != whole:
        say(f"[shortened; --patch prints all {counted(len(whole), 'line')}]", "dim")


def show_trajectory(messages: Sequence[Message]) -> None:
    for message in messages:
        say(one_line(f"{message.node} {message.role}"), "bold")
        # Indented, so that no text can pass for the heading of a message.
        say(textwrap.indent(uncoloured(message.text).rstrip(), "    ") + "\n")


def _whereabouts(view: TrialView, stored: str, flag: str) -> str:
    try:
        trial_files.file_at(view.folder, stored)
    except trial_files.Unreadable as reason:
        return str(reason)
    return f"{one_line(str(anchored(view.folder, stored)))}  ({flag} prints it)"


def _show_list(heading: str, items: Sequence[str], style: str = "", remark: str = "") -> None:
    if items:
        say(f"\n{heading} ({len(items):,}{remark})", "bold")
        say("\n".join(f"  {item}" for item in items[:_MOST_ITEMS]), style)
    if len(items) > _MOST_ITEMS:
        say(f"  and {len(items) - _MOST_ITEMS:,} more", "dim")


def _line_style(line: str) -> str:
    return next((style for starts, style in _LINE_STYLES if line.startswith(starts)), "")
