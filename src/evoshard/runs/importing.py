"""Records from a run report of the official harness."""

from pathlib import Path

from evoshard.agents.base import Identity
from evoshard.errors import Refused, listing
from evoshard.files import atomic
from evoshard.files.rows import read_json
from evoshard.runs.folder import RunFolder
from evoshard.runs.manifest import Manifest
from evoshard.runs.plan import Plan
from evoshard.runs.records import Record
from evoshard.runs.summary import Summary
from evoshard.scoring.verdict import Status
from evoshard.suites.base import Suite

# `failed` is sb-cli's word for an evaluation that did not run.
_OUTCOMES: dict[str, Status] = {
    "resolved": "resolved",
    "unresolved": "unresolved",
    "empty_patch": "empty_patch",
    "error": "error",
    "failed": "error",
}
_ERROR_DETAIL = "The report lists it as an error: a bad patch, a timeout or a fault of the harness."


def import_report(path: Path, suite: Suite, out: Path, name: str | None) -> Summary:
    """Make a record of each instance that has an outcome in the report."""
    statuses = _read_statuses(path)
    instances = suite.select(sorted(statuses), path)
    records = [
        Record(
            instance_id=instance.id,
            repo=instance.repo,
            version=instance.version,
            difficulty=instance.difficulty or None,
            agent=name,
            status=(status := statuses[instance.id]),
            resolved=status == "resolved",
            reward=None if status == "error" else float(status == "resolved"),
            detail=_ERROR_DETAIL if status == "error" else None,
        )
        for instance in instances
    ]
    manifest = Manifest(
        kind="import",
        source=suite.source,
        agent=Identity(name=name) if name else None,
        plan=Plan.whole(sorted(statuses)),
    )
    with atomic.new_folder(out) as draft:
        folder = RunFolder(draft)
        folder.save_manifest(manifest)
        return folder.save_result(records)


def _read_statuses(path: Path) -> dict[str, Status]:
    report = read_json(path)
    if not isinstance(report, dict) or "resolved_ids" not in report:
        raise Refused(
            f"{path} is not a run report: it has no resolved_ids. "
            "Give the <model>.<run_id>.json that the official harness writes at its end."
        )
    statuses: dict[str, Status] = {}
    problems = []
    for outcome, status in _OUTCOMES.items():
        ids = report.get(f"{outcome}_ids", [])
        if not isinstance(ids, list) or not all(isinstance(each, str) for each in ids):
            problems.append(f"{outcome}_ids is not a list of ids")
            continue
        stated = report.get(f"{outcome}_instances", len(ids))
        if stated != len(set(ids)):
            problems.append(
                f"{outcome}_instances is {stated}, but {outcome}_ids has {len(set(ids))}"
            )
        if clashing := [each for each in ids if statuses.setdefault(each, status) != status]:
            problems.append(
                f"{listing(clashing)} cannot be both {outcome} and {statuses[clashing[0]]}"
            )
    completed = report.get("completed_ids")
    if isinstance(completed, list) and (lost := [c for c in completed if str(c) not in statuses]):
        problems.append(f"completed_ids has ids with no outcome: {listing(lost)}")
    if not statuses and not problems:
        problems.append("no instance has an outcome")
    if problems:
        raise Refused(
            *(f"{path}: {each}. Have the harness write the report again." for each in problems)
        )
    return statuses
