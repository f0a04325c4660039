"""The commands that join results, and carry them in and out."""

from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import exchange
from evoshard.cli import display
from evoshard.cli.options import Folder, Ids, NewFolder, Split, Tasks
from evoshard.errors import counted, listing

commands = typer.Typer()

Name = Annotated[str | None, typer.Option(metavar="AGENT", help="The agent's name.")]


@commands.command()
def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR", help="Folders to merge.")],
    out: NewFolder,
    tasks: Annotated[
        str | None,
        typer.Option(metavar="T", help="The tasks that are due; by default, those planned."),
    ] = None,
    ids: Annotated[
        str | None, typer.Option(metavar="FILE|a,b", help="The ids that are due.")
    ] = None,
    split: Split = None,
) -> None:
    """Join shards or batches into one checked result."""
    display.show_summary(exchange.merge(folders, out, tasks=tasks, ids=ids, split=split), out)


@commands.command("import")
def import_results(
    results: Annotated[
        list[Path],
        typer.Argument(
            metavar="REPORT_OR_LOGS",
            help="Run reports, log folders, a leaderboard submission or an export; with them, "
            "predictions or mini-swe-agent's output folder.",
        ),
    ],
    tasks: Tasks,
    out: NewFolder,
    name: Name = None,
    ids: Ids = None,
    split: Split = None,
    count_missing: Annotated[
        bool, typer.Option("--count-missing", help="Count a task with no result as empty_patch.")
    ] = False,
    as_repeats: Annotated[
        bool, typer.Option("--as-repeats", help="Take each path for a whole run of one agent.")
    ] = False,
) -> None:
    """Turn the results of other tools into records."""
    summary = exchange.import_results(
        results,
        tasks,
        out,
        name=name,
        ids=ids,
        split=split,
        count_missing=count_missing,
        as_repeats=as_repeats,
    )
    display.show_summary(summary, out)


@commands.command(short_help="Write a run in the official formats, and as CSV.")
def export(
    folder: Folder,
    out: NewFolder,
    leaderboard: Annotated[
        bool, typer.Option("--leaderboard", help="Write a leaderboard submission instead.")
    ] = False,
    name: Name = None,
    tasks: Annotated[
        str | None,
        typer.Option(metavar="T", help="The run's tasks, so that each report lists its tests."),
    ] = None,
    split: Split = None,
) -> None:
    """Write the official harness's predictions, report and logs, and a CSV."""
    exported = exchange.export(
        folder, out, leaderboard=leaderboard, name=name, tasks=tasks, split=split
    )
    display.say(f"Exported {counted(exported.trials, 'trial')} to {out}.", "bold")
    for label, paths in (
        ("Predictions", exported.predictions),
        ("Report", exported.reports),
        ("Logs", exported.logs),
        ("ATIF trajectories", exported.atif),
        ("Table", [exported.table] if exported.table else []),
    ):
        if paths:
            display.say(f"{label}: {listing(paths, 3)}")
    if leaderboard:
        lacking = "" if any(out.rglob("trajs/*.json")) else ", and trajectories in trajs/"
        display.say(f"A submission also needs metadata.yaml and README.md{lacking}.")
