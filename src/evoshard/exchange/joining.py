"""One trial's record, from all that reports, logs, predictions and trajectories say of it."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evoshard.agents import mini_output
from evoshard.agents.base import Rollout
from evoshard.errors import Refused, counted, listing
from evoshard.exchange import extras, official, patches
from evoshard.exchange.finding import Sources
from evoshard.exchange.logs import LogFolder, read_logs
from evoshard.exchange.reports import UNEXPLAINED
from evoshard.scoring.flags import flags_of
from evoshard.suites.base import Instance, Verdict
from evoshard.suites.swebench import SweBenchInstance
from evoshard.trial.records import Record
from evoshard.workflows.trace import Message, Trajectory

_UNSCORED = "There is a patch, but no verdict on it."


class Joined(NamedTuple):
    """A trial's record, with the test output and the trajectory that are stored beside it."""

    record: Record
    log: bytes
    messages: tuple[Message, ...]


@dataclass
class ImportNotes:
    """Conflicts and notices that came up while trials were joined. The lists hold instance ids."""

    conflicts: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    regraded: list[str] = field(default_factory=list)
    raised: list[str] = field(default_factory=list)
    lowered: list[str] = field(default_factory=list)
    kept: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By the reason why they were not regraded."""
    unexplained: list[str] = field(default_factory=list)
    unscored: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    """Those that are no longer as they were exported."""
    unread: list[str] = field(default_factory=list)
    exceptions: list[str | None] = field(default_factory=list)

    def problems(self) -> list[str]:
        return [
            f"{told} for {listing(ids)}, so they are not of one run. Import one of them alone, "
            "or score the patches with `evoshard run --agent`."
            for told, ids in self.conflicts.items()
        ]

    def notices(self) -> Iterator[str]:
        if self.regraded:
            agreed = "" if self.raised or self.lowered else ", and no verdict changed"
            yield f"Regraded {counted(len(self.regraded), 'log')}{agreed}."
        for ids, now in ((self.raised, "resolved"), (self.lowered, "unresolved")):
            if ids:
                yield (
                    f"Against the stored verdict, today's grader finds "
                    f"{counted(len(ids), 'trial')} {now}, and the records follow it: "
                    f"{listing(ids)}."
                )
        for reason, ids in self.kept.items():
            yield f"Kept {counted(len(ids), 'stored verdict')} without regrading: {reason}."
        if self.unexplained:
            yield (
                f"The cause of {counted(len(self.unexplained), 'error')} is not known: reports "
                "use that word for bad patches, timeouts and the harness's own faults alike. "
                "They count as not resolved. To tell them apart, name the logs as well."
            )
        if self.unscored:
            yield (
                f"{counted(len(self.unscored), 'trial')} with no verdict will count as error: "
                f"{listing(self.unscored)}. --ids leaves them out."
            )
        if self.changed:
            yield (
                f"The files of {listing(self.changed)} have changed since the export, so what "
                f"{extras.NAME} says of their scoring is left out."
            )
        yield from mini_output.notices_of(self.exceptions, self.unread)


def join(instance: Instance, found: Sources, notes: ImportNotes) -> Joined:
    """Logs come before reports. Sources that contradict each other are noted in `notes`."""
    key = instance.id
    logged = read_logs(found.logs[key], instance) if key in found.logs else None
    rollout = _rollout(key, found, notes)
    patch = _patch(key, found, logged, rollout, notes)
    verdict = _verdict(key, found, logged, patch, notes)
    resolved = verdict.status == "resolved"
    if patch is None and verdict.status == "empty_patch" and logged:
        patch = b""
    # Other benchmarks may give partial credit, which these files do not hold.
    is_settled = resolved or (isinstance(instance, SweBenchInstance) and verdict.status != "error")
    told = rollout.model_dump(exclude={"patch", "detail"}) if rollout else {}
    if told.get("cost_usd") is None and key in found.details:
        told["cost_usd"] = found.details[key].cost_usd
    details = (rollout.detail if rollout else None, verdict.detail)
    record = Record(
        **told,
        instance_id=key,
        repo=instance.repo,
        version=instance.version,
        difficulty=instance.difficulty or None,
        status=verdict.status,
        resolved=resolved,
        reward=float(resolved) if is_settled else None,
        patch=patch,
        flags=None if patch is None else flags_of(instance, patch, verdict),
        score_seconds=verdict.score_seconds,
        test_seconds=verdict.test_seconds,
        failed_tests=None if verdict.broken_tests is None else verdict.failed_tests,
        broken_tests=verdict.broken_tests,
        tests_ran=verdict.tests_ran if logged and logged.regraded else None,
        output_truncated=verdict.output_truncated if verdict.log else None,
        detail=" ".join(filter(None, details)) or None,
    )
    log, messages = verdict.log, rollout.messages if rollout else ()
    if extra := found.extras.get(key):
        if not extra.fits(record):
            notes.changed.append(key)
        elif not extra.has_log:
            log = b""
        record = extra.added_to(record)
        messages = messages or _exported_messages(found.extras.origins[key].parent, key)
    if record.status == "error" and UNEXPLAINED in (record.detail or ""):
        notes.unexplained.append(key)
    return Joined(record, log, messages)


def _rollout(key: str, found: Sources, notes: ImportNotes) -> Rollout | None:
    rollout = None
    if key in found.trajectories:
        with contextlib.suppress(Refused):  # The verdict is worth having without it.
            rollout = mini_output.read_trajectory(found.trajectories[key])
    if rollout:
        notes.exceptions.append(mini_output.exception_of(rollout))
    elif key in found.trajectories or (found.trajectories and key in found.predictions):
        notes.unread.append(key)
    return rollout


def _patch(
    key: str, found: Sources, logged: LogFolder | None, rollout: Rollout | None, notes: ImportNotes
) -> bytes | None:
    scored = logged.patch if logged else None
    if key in found.predictions:
        predicted, origin = found.predictions[key].patch, found.predictions.origins[key]
    elif rollout:
        predicted, origin = rollout.patch, found.trajectories.origins[key]
    else:
        return scored
    if scored is None:
        return predicted
    # The harness answers a changed patch from its old report if the run id is the same.
    if not patches.is_same(scored, predicted):
        told = f"{origin} and {found.logs.origins[key]} have different patches"
        notes.conflicts[told].append(key)
    return scored


def _stored_verdicts(
    key: str, found: Sources, logged: LogFolder | None, patch: bytes | None, notes: ImportNotes
) -> set[bool]:
    """Whether the sources took the trial for resolved. They have to agree."""
    stored = {each[key].status == "resolved": each.origins[key] for each in found.reports_of(key)}
    if logged and logged.stored is not None:
        stored[logged.stored] = found.logs.origins[key]
    if len(stored) > 1:
        notes.conflicts[f"{stored[True]} says resolved and {stored[False]} does not"].append(key)
    if patch is not None and key in found.reports:
        status, origin = found.reports[key].status, found.reports.origins[key]
        if status == "empty_patch" and patch.strip():
            notes.conflicts[f"{origin} says empty_patch, but there is a patch"].append(key)
        elif status == "resolved" and not patch.strip() and not logged:
            notes.conflicts[f"{origin} says resolved, but there is no patch"].append(key)
    return set(stored)


def _verdict(
    key: str, found: Sources, logged: LogFolder | None, patch: bytes | None, notes: ImportNotes
) -> Verdict:
    stored = _stored_verdicts(key, found, logged, patch, notes)
    reported = next((each[key] for each in found.reports_of(key)), None)
    verdict = logged.verdict if logged else Verdict(status="error")
    if logged and logged.regraded:
        notes.regraded.append(key)
        resolved = verdict.status == "resolved"
        if stored and resolved not in stored:
            (notes.raised if resolved else notes.lowered).append(key)
            was = f"Regraded: it was stored as {'not resolved' if resolved else 'resolved'}."
            return verdict.model_copy(update={"detail": f"{was} {verdict.detail or ''}".strip()})
    elif logged and verdict.status in ("resolved", "unresolved") and key not in found.extras:
        notes.kept[logged.obstacle or "the test output lacks today's markers"].append(key)
    elif (
        verdict.status == "error"
        and reported
        and not (verdict.detail and reported.status == "error")
    ):
        verdict = verdict.model_copy(update={"status": reported.status, "detail": reported.detail})

    if patch is not None and not patch.strip() and verdict.status != "resolved":
        return verdict.model_copy(update={"status": "empty_patch", "detail": None})
    if not (logged or reported) and patch is None and key not in found.trajectories:
        return Verdict(status="empty_patch", detail="Nothing was submitted for this task.")
    is_unscored = verdict.status == "error" and not verdict.detail
    if is_unscored or (verdict.status == "empty_patch" and patch):
        notes.unscored.append(key)
        return verdict.model_copy(update={"status": "error", "detail": _UNSCORED})
    return verdict


def _exported_messages(export: Path, key: str) -> tuple[Message, ...]:
    path = export / extras.TRAJECTORIES / f"{official.folder_name(key)}.json"
    return kept.messages if (kept := Trajectory.load_if_whole(path)) else ()
