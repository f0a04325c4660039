"""The `show`, `shell` and `report` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import report as reporting
from evoshard.cli import trial
from evoshard.cli.display import plain, say
from evoshard.cli.options import Folder
from evoshard.errors import Refused
from evoshard.files.text import uncoloured
from evoshard.store.files import File

commands = typer.Typer()

Id = Annotated[str, typer.Argument(metavar="ID", help="A task's id, or its end.")]
Repeat = Annotated[
    int | None, typer.Option(metavar="K", help="Which repeat, from 0; by default the first.")
]
MovedTasks = Annotated[
    str | None, typer.Option(metavar="T", help="Where the run's tasks are, if they have moved.")
]


@commands.command()
def show(
    folder: Folder,
    instance_id: Id,
    repeat: Repeat = None,
    patch: Annotated[
        bool, typer.Option("--patch", help="Print the patch alone; into a pipe, its exact bytes.")
    ] = False,
    statement: Annotated[
        bool, typer.Option("--statement", help="Print the task's statement alone.")
    ] = False,
    log: Annotated[bool, typer.Option("--log", help="Print the tests' output alone.")] = False,
    trajectory: Annotated[
        bool, typer.Option("--trajectory", help="Print the trajectory alone.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Print the agent's output alone, also as it comes.")
    ] = False,
    gold: Annotated[
        bool, typer.Option("--gold", help="Add the gold patch; with --patch, print that alone.")
    ] = False,
    tasks: MovedTasks = None,
) -> None:
    """Print one trial: its status, cost, flags, failed tests and patch."""
    if (patch or gold) + statement + log + trajectory + follow > 1:
        raise Refused(
            "--patch, --statement, --log, --trajectory and --follow each print one thing alone. "
            "Keep one."
        )
    if follow:
        for lines in reporting.follow(folder, instance_id, repeat=repeat or 0):
            typer.echo(plain(uncoloured(lines.decode(errors="replace"))), nl=False)
        return
    view = reporting.show(folder, instance_id, repeat=repeat)
    gold_patch = view.gold_patch(tasks) if gold else None
    if patch:
        if (wanted := gold_patch or view.record.patch) is None:
            raise Refused(f"No patch was recorded for {view.record.instance_id}.")
        if sys.stdout.isatty():
            trial.show_patch(wanted)
        else:
            sys.stdout.buffer.write(wanted)
    elif statement:
        typer.echo(plain(view.statement(tasks).removesuffix("\n")))
    elif log:
        typer.echo(plain(view.log().removesuffix("\n")))  # rich would take seconds over a long one.
    elif trajectory:
        trial.show_trajectory(view.trajectory())
    else:
        trial.show_trial(view)
        if gold_patch:
            say("\nGold patch", "bold")
            trial.show_patch(gold_patch, shorten=True)


@commands.command(short_help="Open a shell in a trial's sandbox, with its patch applied.")
def shell(folder: Folder, instance_id: Id, repeat: Repeat = None, tasks: MovedTasks = None) -> None:
    """Open bash in a fresh sandbox of a trial's task, with the trial's patch applied."""
    raise typer.Exit(reporting.shell(folder, instance_id, repeat=repeat, tasks=tasks))


@commands.command(short_help="Write runs, a comparison or a study as one HTML file.")
def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR", help="A run, a study, several runs, or a folder of runs."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    baseline: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A run to compare this one with.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Shorten no patch, log or trajectory, however large.")
    ] = False,
) -> None:
    """Write a run, a comparison, many runs or a study as one HTML file that needs no network."""
    page = reporting.report(folders, out, baseline=baseline, full=full)
    say(f"Report: {page} ({File(page).size() / 1e6:.1f} MB)")
