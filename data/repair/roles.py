"""What each role in a workflow does."""

from __future__ import annotations

import sys
import warnings
from itertools import islice
from pathlib import Path

from .edits import KINDS, candidates
from .locate import by_names, by_spectrum, by_traceback
from .notes import write_suspects
from .repository import Repository, UnsupportedError
from .review import report_changes, report_tests, verdict
from .runner import Runner, open_runner
from .search import build
from .settings import SettingError, Settings, read_settings
from .source import Line

MAX_SUSPECTS = 10


def main() -> None:
    try:
        settings = read_settings()
    except SettingError as error:
        sys.exit(str(error))
    for name in settings.unknown_kinds:
        print(f"Ignoring the unknown tool {name!r}. The tools are {', '.join(KINDS)}.")
    warnings.simplefilter("ignore")
    try:
        repository = Repository(Path.cwd())
        with open_runner(repository) as runner:
            note = _play(repository, runner, settings)
    except UnsupportedError as error:
        note = [f"Cannot work on this repository: {error}."]
        if settings.role == "gate":
            note.append("PROCEED")
    sys.stdout.flush()
    # The note quotes source code, which the locale's encoding may not cover.
    sys.stdout.buffer.write("".join(f"{text}\n" for text in note).encode(errors="replace"))


def _play(repository: Repository, runner: Runner, settings: Settings) -> list[str]:
    role = settings.role
    if role in ("builder", "refiner"):
        return build(repository, runner, settings)
    note = report_tests(runner)
    if role == "researcher":
        note += _shortlist(repository, runner, by_spectrum(repository, runner))
    elif role == "strategist":
        note += _shortlist(repository, runner, by_names(repository, runner, settings.statement))
    elif role == "failure_analyst":
        note += _shortlist(repository, runner, by_traceback(repository, runner))
    elif role in ("health_checker", "code_reviewer", "adversarial_tester"):
        note += report_changes(repository, runner, role)
    elif role == "gate":
        note.append(verdict(runner, settings.statement))
    return note


def _shortlist(repository: Repository, runner: Runner, ranked: list[Line]) -> list[str]:
    lines = (
        line
        for line in ranked
        if any(
            candidates(repository.sources[line.path], line.number, kind, runner.types)
            for kind in KINDS
        )
    )
    return write_suspects(islice(lines, MAX_SUSPECTS)) or ["Found no line to suspect."]
