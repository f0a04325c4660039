"""Generate and validate: try edits one by one, and keep the best."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from .edits import candidates
from .locate import editable, in_plain_order
from .notes import Progress, read_suspects
from .repository import Repository
from .runner import Runner
from .settings import Settings
from .source import Line


class Fix(NamedTuple):
    line: Line
    kind: str
    data: bytes
    failures: int


def build(repository: Repository, runner: Runner, settings: Settings) -> list[str]:
    """Write at most one edit to the repository, and return the note."""
    if not runner.failures:
        return ["No visible test fails, so nothing can guide an edit. Changed nothing."]
    suspects = editable(repository, read_suspects(settings.statement))
    plan = _plan(suspects, in_plain_order(repository, runner), settings.kinds)
    progress = Progress.read(settings.statement)
    untried = _untried(repository, runner, plan, progress)
    fixes: list[Fix] = []
    steps = 0
    for line, kind, data in islice(untried, settings.max_steps):
        steps += 1
        failures = runner.failures_with(line.path, data)
        if failures is not None:
            fixes.append(Fix(line, kind, data, failures))
        if failures == 0:
            break
    note = [f"Edits tried: {steps} of at most {settings.max_steps}."]
    if not fixes:
        return [*note, "None helped. Changed nothing.", *progress.write()]
    best = min(fixes, key=lambda fix: fix.failures)
    (repository.root / best.line.path).write_bytes(best.data)
    # Only one edit is kept, so the other lines where one helped deserve another visit.
    progress.forget({fix.line for fix in fixes})
    return [
        *note,
        f"Kept an edit to {best.line} ({best.kind}):",
        *_difference(repository.files[best.line.path], best.data),
        f"Visible tests that fail: {best.failures}, down from {len(runner.failures)}.",
        *progress.write(),
    ]


def _plan(suspects: list[Line], others: list[Line], kinds: list[str]) -> list[tuple[Line, str]]:
    """A suspect is worth every kind of edit at once. Elsewhere, each kind makes its own pass."""
    return [
        *((line, kind) for line in suspects for kind in kinds),
        *((line, kind) for kind in kinds for line in others),
    ]


def _untried(
    repository: Repository, runner: Runner, plan: list[tuple[Line, str]], progress: Progress
) -> Iterator[tuple[Line, str, bytes]]:
    """Records each edit in `progress` before handing it out, as the caller may not come back."""
    for key in plan:
        if key in progress.exhausted:
            continue
        line, kind = key
        versions = candidates(repository.sources[line.path], line.number, kind, runner.types)
        for index in range(progress.paused.get(key, 0), len(versions)):
            progress.paused[key] = index + 1
            yield line, kind, versions[index]
        progress.exhausted.add(key)


def _difference(before: bytes, after: bytes) -> Iterator[str]:
    for old, new in zip(before.decode().splitlines(), after.decode().splitlines()):
        if old != new:
            yield f"  - {old.strip()}"
            yield f"  + {new.strip()}"
