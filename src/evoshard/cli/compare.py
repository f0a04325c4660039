"""The `compare` and `rank` commands."""

from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import compare as api
from evoshard.cli.display import (
    MOST_ROWS,
    plain,
    say,
    show,
    show_verdict,
    table,
    table_of,
    warnings,
)
from evoshard.cli.options import Json
from evoshard.cli.trial import show_patch
from evoshard.comparing import wording
from evoshard.comparing.models import Comparison, Ranking

commands = typer.Typer()
_DIFF_LINES = 40


@commands.command(short_help="Say whether a run is better than another.")
def compare(
    base: Annotated[Path, typer.Argument(metavar="BASE", help="The folder of the run to beat.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The folder of the run to judge.")],
    json: Json = False,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with status 1 if the verdict is worse.")
    ] = False,
) -> None:
    """Say whether a run is better than another, on the tasks that both have."""
    comparison = api.compare(base, new)
    if json:
        print(comparison.model_dump_json(indent=2))
    else:
        show_comparison(comparison)
    warnings(comparison.warnings)
    if fail_if_worse and comparison.verdict == "worse":
        raise typer.Exit(1)


@commands.command(short_help="Rank runs by score, with their ties and costs.")
def rank(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR", help="Runs, or folders that hold runs.")
    ],
    json: Json = False,
) -> None:
    """Rank runs on the tasks that all have, and say which of them cannot be told apart."""
    ranking = api.rank(folders)
    if json:
        print(ranking.model_dump_json(indent=2))
    else:
        _show_ranking(ranking)
    warnings(ranking.warnings)


def _show_ranking(ranking: Ranking) -> None:
    rows = table_of(wording.ranking_rows(ranking))
    rows.columns[1].justify, rows.columns[1].overflow = "left", "fold"
    show(rows)
    for note in wording.ranking_notes(ranking):
        say(note)


def show_comparison(comparison: Comparison) -> None:
    if lines := (comparison.agent_diff or "").splitlines():
        say("What changed in the agent", "bold")
        show_patch("\n".join(lines[:_DIFF_LINES]).encode())
        say(f"[--json has all {len(lines):,} lines]\n" if lines[_DIFF_LINES:] else "", "dim")
    _show_repos(comparison)
    for name, side in (("Base:", comparison.base), ("New: ", comparison.new)):
        say(f"{name} {wording.side(side, comparison.partial_credit)}")
    for line in wording.changes(comparison):
        say(line)
    say("")
    show_verdict(comparison)
    if comparison.advice:
        say(comparison.advice)


def _show_repos(comparison: Comparison) -> None:
    repos = comparison.by_repo
    if not 1 < len(repos) < comparison.paired:
        return
    rows = table("repository", "tasks", "base", "new", "gained", "lost")
    for row in repos[:MOST_ROWS]:
        rates = (f"{rate:.1%}" for rate in (row.base_rate, row.new_rate))
        name = plain(row.repo or "unknown")
        rows.add_row(name, f"{row.paired:,}", *rates, f"{row.gained:,}", f"{row.lost:,}")
    show(rows)
    if len(repos) > MOST_ROWS:
        say(f"and {len(repos) - MOST_ROWS:,} more with --json", "dim")
    say("")
