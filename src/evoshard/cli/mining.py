"""The command that makes tasks from a repository's history."""

import contextlib
import functools
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import mining
from evoshard.cli import display
from evoshard.cli.display import say
from evoshard.cli.options import Verbose, given, setting
from evoshard.errors import counted
from evoshard.mining.models import FLAGS, REASONS, CandidateCommit, MiningConfig, MiningResult

commands = typer.Typer()


_flag = functools.partial(setting, of=MiningConfig)


@commands.command()
def mine(
    repo: Annotated[
        str, typer.Argument(metavar="REPO", help=MiningConfig.model_fields["repo"].description)
    ],
    test_command: Annotated[str, _flag("test_command", "CMD")],
    out: Annotated[str, _flag("out", "DIR")],
    limit: Annotated[int | None, _flag("limit", "N")] = None,
    setup: Annotated[str | None, _flag("setup", "CMD", "--setup")] = None,
    image: Annotated[str | None, _flag("image", "IMAGE", "--image")] = None,
    dockerfile: Annotated[Path | None, _flag("dockerfile", "FILE")] = None,
    sandbox: Annotated[str | None, _flag("sandbox", "docker|local")] = None,
    test_files: Annotated[list[str] | None, _flag("test_files", "PATTERN")] = None,
    model: Annotated[str | None, _flag("model", "NAME|FILE")] = None,
    max_lines: Annotated[int | None, _flag("max_lines", "N")] = None,
    timeout: Annotated[float | None, _flag("timeout", "S")] = None,
    workers: Annotated[int | None, _flag("workers", "N")] = None,
    retry_dropped: Annotated[bool | None, _flag("retry_dropped", None, "--retry-dropped")] = None,
    verbose: Verbose = False,
) -> None:
    """Turn a repository's history into tasks, or add its new commits."""
    options = given(locals())
    with display.following(lambda: None, contextlib.nullcontext):
        result = mining.mine(**options, on_candidate=_show_candidate)
    _show_result(result)


def _show_candidate(candidate: CandidateCommit) -> None:
    fate, style = (candidate.dropped, "dim") if candidate.dropped else ("kept", "")
    say(f"{candidate.commit[:10]}  {fate:13}  {candidate.subject[:70]}", style, aside=True)


def _show_result(result: MiningResult) -> None:
    kept, tried = len(result.tasks), len(result.tasks) + len(result.dropped)
    say(
        f"Kept {kept:,} of {counted(tried, 'candidate')} ({kept / tried:.0%}) from "
        f"{counted(result.commits, 'commit')}; {result.added:,} new, in "
        f"{result.seconds / 60:.1f} minutes.",
        "bold",
    )
    for reason, count in result.reasons:
        say(f"{count:5,} dropped: {REASONS[reason]}")
    for flag, count in Counter(f for task in result.tasks for f in task.flags).most_common():
        say(f"{count:5,} flagged: {FLAGS[flag]}", "yellow")
    if result.untried:
        say(f"{result.untried:5,} older ones not tried, because of --limit")
    if by_status := sum(not task.names_its_tests for task in result.tasks):
        say(f"{by_status:5,} graded by exit status, since the tests wrote no JUnit XML")
    if environments := {task.environment for task in result.tasks if task.environment}:
        say(f"The tasks share {counted(len(environments), 'environment')}.")
    if costs := [task.cost_usd for task in result.tasks if task.cost_usd is not None]:
        say(f"The model's {counted(len(costs), 'statement')} cost ${sum(costs):.2f}.")
    say(f"Each reason: {result.out / 'report.txt'}")
    say(f"Next: evoshard check --tasks {shlex.quote(str(result.out))}")
