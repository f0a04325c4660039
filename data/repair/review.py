"""Reports on the tests and on the uncommitted changes."""

from __future__ import annotations

import re
import subprocess

from .locate import editable, lines_run
from .notes import Progress
from .repository import Repository
from .runner import Runner

MAX_FAILURES = 5
MAX_DIFF_LINES = 40


def report_tests(runner: Runner) -> list[str]:
    return [
        f"{len(runner.passing)} of {len(runner.baseline)} visible tests pass.",
        *(f"failing: {each.name} ({each.error})" for each in runner.failures[:MAX_FAILURES]),
    ]


def report_changes(repository: Repository, runner: Runner, role: str) -> list[str]:
    diff = _diff(repository)
    if diff is None:
        return ["No diff to review: git has no commit to compare with."]
    if not diff:
        return ["The diff is empty."]
    changed = _changed_lines(diff)
    note = [f"Lines added or changed: {len(changed)}."]
    if role == "code_reviewer":
        note += [f"  {text}" for text in diff if text.startswith(("+", "-", "@@"))]
    elif role == "adversarial_tester":
        covered = [set(lines_run(repository, outcome)) for outcome in runner.baseline]
        note += [
            f"Visible tests that run {line}: {sum(line in lines for lines in covered)}."
            for line in editable(repository, changed)
        ]
    return note[:MAX_DIFF_LINES]


def verdict(runner: Runner, statement: str) -> str:
    if not runner.failures:
        return "PROCEED"
    # The feedback may be all that the builder hears of its last attempt.
    progress = Progress.read(statement).write()
    return "; ".join([f"RELOOP: visible tests that fail: {len(runner.failures)}", *progress])


def _diff(repository: Repository) -> list[str] | None:
    flags = ["--relative", "--no-color", "--no-ext-diff", "--no-prefix", "--unified=0"]
    try:
        done = subprocess.run(
            ["git", "diff", *flags, "HEAD", "--"],
            cwd=repository.root,
            capture_output=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace").splitlines()


def _changed_lines(diff: list[str]) -> list[tuple[str, int]]:
    changed: list[tuple[str, int]] = []
    path = ""
    for text in diff:
        if text.startswith("+++ "):
            path = text[4:].rstrip("\t")
        elif hunk := re.match(r"@@ \S+ \+(\d+)(?:,(\d+))?", text):
            changed += [(path, int(hunk[1]) + offset) for offset in range(int(hunk[2] or 1))]
    return changed
