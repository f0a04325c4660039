"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import compare as api
from evoshard.cli.display import MOST_ROWS, plain, say, show, table
from evoshard.cli.options import Json
from evoshard.comparing import wording
from evoshard.comparing.models import Comparison
from evoshard.errors import listing

commands = typer.Typer()
_STYLES = {"improved": "bold green", "inconclusive": "bold", "worse": "bold red"}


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
        _show(comparison)
    for warning in comparison.warnings:
        say(f"warning: {warning}", "yellow", aside=True)
    if fail_if_worse and comparison.verdict == "worse":
        raise typer.Exit(1)


def _show(comparison: Comparison) -> None:
    _show_repos(comparison)
    for name, side in (("Base:", comparison.base), ("New: ", comparison.new)):
        say(f"{name} {wording.side(side, comparison.partial_credit)}")
    for name, ids in (("Gained", comparison.gained_ids), ("Lost", comparison.lost_ids)):
        say(f"{name} {len(ids):,}: {listing(ids, 3)}" if ids else f"{name} none")
    if change := wording.cost_change(comparison):
        say(f"Cost: {change}.")
    for note in comparison.notes:
        say(note)
    say("")
    say(f"Verdict: {comparison.verdict}. {comparison.sentence}", _STYLES[comparison.verdict])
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
