"""The `show` and `report` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import report as reporting
from evoshard.cli import trial
from evoshard.cli.display import plain, say
from evoshard.cli.options import Folder
from evoshard.errors import Refused, WorkRemains

commands = typer.Typer()


@commands.command()
def show(
    folder: Folder,
    instance_id: Annotated[str, typer.Argument(metavar="ID", help="A task's id, or its end.")],
    repeat: Annotated[
        int | None, typer.Option(metavar="K", help="Which repeat, from 0; by default the first.")
    ] = None,
    patch: Annotated[
        bool, typer.Option("--patch", help="Print the patch alone; into a pipe, its exact bytes.")
    ] = False,
    log: Annotated[bool, typer.Option("--log", help="Print the tests' output alone.")] = False,
    trajectory: Annotated[
        bool, typer.Option("--trajectory", help="Print the trajectory alone.")
    ] = False,
) -> None:
    """Print one trial: its status, cost, flags, failed tests and patch."""
    if patch + log + trajectory > 1:
        raise Refused("--patch, --log and --trajectory each print one thing alone. Keep one.")
    try:
        view = reporting.show(folder, instance_id, repeat=repeat)
    except WorkRemains as remains:
        say(str(remains), "yellow", aside=True)
        raise typer.Exit(1) from None
    if patch:
        if view.record.patch is None:
            raise Refused(f"No patch was recorded for {view.record.instance_id}.")
        if sys.stdout.isatty():
            trial.show_patch(view.record.patch)
        else:
            sys.stdout.buffer.write(view.record.patch)
    elif log:
        typer.echo(plain(view.log().removesuffix("\n")))  # rich would take seconds over a long one.
    elif trajectory:
        trial.show_trajectory(view.trajectory())
    else:
        trial.show_trial(view)


@commands.command(short_help="Write a run, a comparison or a study as one HTML file.")
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's or a study's folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    baseline: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A run to compare this one with.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Shorten no patch, log or trajectory, however large.")
    ] = False,
) -> None:
    """Write a run, a comparison or a study as one HTML file that needs no network."""
    page = reporting.report(folder, out, baseline=baseline, full=full)
    say(f"Report: {page} ({page.stat().st_size / 1e6:.1f} MB)")
