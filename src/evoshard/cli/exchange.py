"""The commands that join results, and carry them in and out."""

from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import exchange
from evoshard.cli import display
from evoshard.cli.options import NewFolder, Split, Tasks

commands = typer.Typer()


@commands.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders to merge.")],
    out: NewFolder,
    tasks: Annotated[
        str | None,
        typer.Option(metavar="T", help="The tasks that are due; by default, those planned."),
    ] = None,
    ids: Annotated[Path | None, typer.Option(metavar="FILE", help="The ids that are due.")] = None,
    split: Split = None,
) -> None:
    """Join shards or batches into one checked result."""
    display.show_summary(exchange.merge(folders, out, tasks=tasks, ids=ids, split=split), out)


@commands.command("import")
def import_results(
    report: Annotated[Path, typer.Argument(metavar="REPORT", help="An official run report.")],
    tasks: Tasks,
    out: NewFolder,
    name: Annotated[str | None, typer.Option(metavar="AGENT", help="The agent's name.")] = None,
    split: Split = None,
) -> None:
    """Turn a run report of the official harness into records."""
    display.show_summary(exchange.import_results(report, tasks, out, name=name, split=split), out)
