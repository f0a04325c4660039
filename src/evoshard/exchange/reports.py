"""Outcomes from the reports of the official harness, sb-cli and the leaderboard."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evoshard.errors import Refused, listing
from evoshard.exchange import official
from evoshard.suites.base import Status

UNEXPLAINED = (
    "The report lists it as an error, which may be the agent's (a bad patch, a timeout) or the "
    "harness's."
)


class Reported(NamedTuple):
    """What a report says of an instance."""

    status: Status
    detail: str | None = None
    cost_usd: float | None = None


_RUN_LISTS = {
    "resolved": Reported("resolved"),
    "unresolved": Reported("unresolved"),
    "empty_patch": Reported("empty_patch"),
    "error": Reported("error", UNEXPLAINED),
    # sb-cli's own.
    "failed": Reported("error", UNEXPLAINED),
    "pending": Reported("error", "It was still being scored. Fetch the report again."),
}
# The first list that has an id decides. Only old results have more than three of them.
_LEADERBOARD_LISTS = {
    "resolved": Reported("resolved"),
    "no_generation": Reported("empty_patch"),
    "no_apply": Reported("patch_failed", "The patch does not apply."),
    "test_timeout": Reported("timeout"),
    "no_logs": Reported("error", UNEXPLAINED),
    "install_fail": Reported("error", UNEXPLAINED),
    "reset_failed": Reported("error", UNEXPLAINED),
    "generated": Reported("unresolved"),
}


def is_run_report(content: object) -> bool:
    return isinstance(content, dict) and "resolved_ids" in content


def is_results(content: object) -> bool:
    """Whether this is the `results/results.json` of a leaderboard submission."""
    return isinstance(content, dict) and isinstance(content.get("resolved"), list)


def is_details(content: object) -> bool:
    """Whether this is a submission's `per_instance_details.json`, or an instance's own report."""
    return (
        isinstance(content, dict)
        and bool(content)
        and all(isinstance(each, dict) and "resolved" in each for each in content.values())
    )


def read_run_report(report: dict[str, Any], path: Path) -> dict[str, Reported]:
    """Refuses a report that contradicts itself."""
    version = report.get("schema_version")
    if isinstance(version, int) and version > official.SCHEMA_VERSION:
        raise Refused(
            f"{path} has schema_version {version}, and this evoshard reads up to "
            f"{official.SCHEMA_VERSION}. Upgrade evoshard."
        )
    names = (*_RUN_LISTS, "completed", "submitted", "incomplete")
    lists = {name: _ids(report, f"{name}_ids", path) for name in names}
    reported: dict[str, Reported] = {}
    problems = list(_miscounts(report, lists))
    for name, outcome in _RUN_LISTS.items():
        if clashing := [
            i for i in lists[name] if reported.setdefault(i, outcome).status != outcome.status
        ]:
            problems.append(
                f"{listing(clashing)} cannot be both {name} and {reported[clashing[0]].status}"
            )
    if lost := [each for each in lists["completed"] if each not in reported]:
        problems.append(f"completed_ids has ids with no outcome: {listing(lost)}")
    if both := sorted({*lists["resolved"], *lists["unresolved"]} & {*lists["incomplete"]}):
        problems.append(f"{listing(both)} cannot be both graded and incomplete")
    for name in ("total_instances", "submitted_instances"):
        if isinstance(most := report.get(name), int) and most < len(reported):
            problems.append(f"{name} is {most}, but {len(reported)} ids have an outcome")
    if not reported and not problems:
        problems.append("no instance has an outcome")
    if problems:
        raise Refused(
            *(f"{path}: {each}. Have the harness write the report again." for each in problems)
        )
    reasons = report.get("failure_reasons")
    for instance_id, reason in reasons.items() if isinstance(reasons, dict) else ():
        if known := reported.get(instance_id):
            guess = f"The harness suspects {reason!a:.80}."
            reported[instance_id] = known._replace(detail=f"{known.detail or ''} {guess}".lstrip())
    return reported


def _miscounts(report: dict[str, Any], lists: dict[str, list[str]]) -> Iterator[str]:
    for name, ids in lists.items():
        count = report.get(f"{name}_instances")
        is_listed = name in _RUN_LISTS or f"{name}_ids" in report
        if is_listed and count not in (None, len(ids), str(len(ids))):
            yield f"{name}_instances is {count!r:.20}, but {name}_ids has {len(ids)}"


def read_results(content: dict[str, Any], path: Path, due: Sequence[str]) -> dict[str, Reported]:
    """A submission is for the whole benchmark, and may list nothing but what is not unresolved."""
    reported: dict[str, Reported] = {}
    for name, outcome in _LEADERBOARD_LISTS.items():
        reported = dict.fromkeys(_ids(content, name, path), outcome) | reported
    return (
        reported
        if "generated" in content
        else dict.fromkeys(due, Reported("unresolved")) | reported
    )


def read_details(content: dict[str, dict[str, Any]], path: Path) -> dict[str, Reported]:
    reported = {}
    for instance_id, row in content.items():
        if not isinstance(row["resolved"], bool):
            raise Refused(f"{path}: resolved is neither true nor false for {instance_id}. Mend it.")
        cost = row.get("cost")
        priced = isinstance(cost, int | float) and 0 < cost < math.inf
        status: Status = "resolved" if row["resolved"] else "unresolved"
        reported[instance_id] = Reported(status, cost_usd=cost if priced else None)
    return reported


def _ids(content: dict[str, Any], key: str, path: Path) -> list[str]:
    ids = content.get(key, [])
    if not isinstance(ids, list) or not all(isinstance(each, str) for each in ids):
        raise Refused(f'{path}: {key} is not a list of ids. Write it as ["a", "b"].')
    return list(dict.fromkeys(each.strip() for each in ids))
