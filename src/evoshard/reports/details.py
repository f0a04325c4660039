"""What a row of a page's table opens to."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from evoshard.files.text import uncoloured
from evoshard.reports import trial_files
from evoshard.reports.trimming import fair_share, trimmed, trimmed_messages
from evoshard.reports.wording import flag_line, one_line, trial_facts, turn_line
from evoshard.trial.records import Record

# Characters that all trials of a page share, and the most that one trial gets.
_PATCHES = 24_000_000, 200_000
_LOGS = 12_000_000, 20_000
_TRAJECTORIES = 48_000_000, 1_000_000
MOST_TESTS = 200


class Exhibit(NamedTuple):
    """A trial that the page can open."""

    folder: Path
    record: Record
    heading: str = ""


class Detail(TypedDict):
    """As the page's script reads it."""

    heading: str
    status: str
    facts: list[tuple[str, str]]
    flags: list[str]
    failed: Sequence[str]
    failed_count: int
    turns: list[str]
    patch: str | None
    log: str | None
    messages: list[tuple[str, str, str]]
    """Node, role and text. A plain agent's one node is not named."""
    notes: list[str]


class _Caps(NamedTuple):
    patch: int | None = None
    log: int | None = None
    trajectory: int | None = None
    tests: int | None = None


def details(exhibits: Sequence[Exhibit], full: bool) -> Iterator[Detail]:
    """One at a time, since the trajectories of a run may not fit into memory."""
    caps = _Caps() if full else _caps(exhibits)
    return (_detail(each, caps) for each in exhibits)


def _caps(exhibits: Sequence[Exhibit]) -> _Caps:
    def cap(sizes: list[int], room: int, most: int) -> int:
        share = fair_share([min(size, most) for size in sizes], room)
        return most if share is None else share

    size = trial_files.size_of
    return _Caps(
        cap([len(e.record.patch or b"") for e in exhibits], *_PATCHES),
        cap([size(e.folder, e.record.log_path) for e in exhibits], *_LOGS),
        cap([size(e.folder, e.record.trajectory_path) for e in exhibits], *_TRAJECTORIES),
        MOST_TESTS,
    )


def _detail(exhibit: Exhibit, caps: _Caps) -> Detail:
    folder, record, heading = exhibit
    failed, turns = record.failed_tests or (), record.nodes or ()
    detail = Detail(
        heading=heading,
        status=record.status,
        facts=list(trial_facts(record).items()),
        flags=[flag_line(flag) for flag in record.flags or ()],
        failed=[one_line(test) for test in failed[: caps.tests]],
        failed_count=len(failed),
        turns=[turn_line(turn) for turn in turns] if len(turns) > 1 else [],
        patch=None,
        log=None,
        messages=[],
        notes=[],
    )
    cut = []
    if record.patch is not None:
        patch = record.patch.decode(errors="backslashreplace")
        detail["patch"] = trimmed(patch, caps.patch)
        if detail["patch"] != patch:
            cut.append("--patch")
    try:
        if record.log_path:
            detail["log"] = trial_files.read_log(folder, record.log_path, caps.log)
            if caps.log is not None and trial_files.size_of(folder, record.log_path) > caps.log:
                cut.append("--log")
    except trial_files.Unreadable as reason:
        detail["notes"].append(f"Test output: {reason}")
    try:
        if record.trajectory_path:
            messages = trial_files.read_messages(folder, record.trajectory_path)
            kept = trimmed_messages(messages, caps.trajectory)
            has_nodes = any(m.node not in ("", "agent") for m in messages)
            detail["messages"] = [
                (m.node if has_nodes else "", m.role, uncoloured(m.text)) for m in kept
            ]
            if [m.text for m in kept] != [m.text for m in messages]:
                cut.append("--trajectory")
    except trial_files.Unreadable as reason:
        detail["notes"].append(f"Trajectory: {reason}")
    if cut:
        detail["notes"].append(
            f"Shortened here. For the whole, run evoshard show with {' or '.join(cut)}, "
            "or write the report with --full."
        )
    return detail
