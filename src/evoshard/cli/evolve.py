"""The `evolve` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from evoshard.api import evolving
from evoshard.cli import display
from evoshard.cli.display import say
from evoshard.cli.options import MaxStreak, Verbose, given
from evoshard.cli.study_display import live_progress, show_result
from evoshard.errors import Refused
from evoshard.studies.config import DEMOS, default_study, load_study
from evoshard.studies.folder import StudyFolder


def _flag(metavar: str, text: str, *spellings: str) -> Any:
    return typer.Option(*spellings, metavar=metavar, help=text, show_default=False)


commands = typer.Typer()


@commands.command()
def evolve(
    study: Annotated[
        Path | None, typer.Argument(metavar="STUDY.yaml", help="Settings; flags win over it.")
    ] = None,
    out: Annotated[
        Path | None, _flag("DIR", "The study's folder. If it holds this study, the study resumes.")
    ] = None,
    tasks: Annotated[
        str | None, _flag("T", "The tasks, as for run.", "--tasks", "--benchmark")
    ] = None,
    split: Annotated[str | None, _flag("NAME", "The split of a hub data set.")] = None,
    budget: Annotated[
        str | None, _flag("CAPS", "Rollouts, dollars or hours, audit included: 2000, 50usd, 8h.")
    ] = None,
    population: Annotated[int | None, _flag("N", "Candidates in a generation.")] = None,
    target_score: Annotated[
        float | None, _flag("X", "Stop at this training score, from 0 to 1.")
    ] = None,
    seed: Annotated[
        str | None, _flag("FILE|N", "The workflow to start from. A number is the random seed.")
    ] = None,
    agent: Annotated[str | None, _flag("FILE", "The agent whose files evolve.")] = None,
    evolve_files: Annotated[
        list[str] | None, _flag("PATTERN", "What may change in its folder. May be repeated.")
    ] = None,
    editor: Annotated[str | None, _flag("A", "An agent that edits a copy of the files.")] = None,
    reflection_model: Annotated[
        str | None, _flag("MODEL", "A model that proposes edits from failures.")
    ] = None,
    validate: Annotated[
        str | None, _flag("COMMAND", "Has to succeed in a child's folder before the child runs.")
    ] = None,
    objective: Annotated[
        str | None, _flag("better|cheaper", "A higher score, or as good a one at a lower cost.")
    ] = None,
    margin: Annotated[
        float | None, _flag("POINTS", "How much worse a cheaper agent may be.  [default: 5]")
    ] = None,
    prune: Annotated[
        bool | None,
        typer.Option(
            "--prune/--no-prune",
            help="Before the audit, drop the edits that earn nothing.  [default: prune]",
            show_default=False,
        ),
    ] = None,
    random_seed: Annotated[int | None, _flag("N", "Fixes every random choice.")] = None,
    training_instances: Annotated[
        str | None, _flag("IDS", "Ids with commas between, or a file of them.")
    ] = None,
    holdout_instances: Annotated[str | None, _flag("IDS", "The same, for the audit.")] = None,
    holdout_fraction: Annotated[
        float | None, _flag("X", "The share of the tasks to hold out.  [default: 0.4]")
    ] = None,
    holdout_newest: Annotated[
        bool | None,
        typer.Option("--holdout-newest", help="Hold out the newest tasks, by their dates."),
    ] = None,
    full_audit: Annotated[
        bool | None,
        typer.Option(
            "--full-audit", help="Run every holdout task, even once the verdict is clear."
        ),
    ] = None,
    strategy: Annotated[str | None, _flag("joint|classic", "How rollouts are spent.")] = None,
    model: Annotated[str | None, _flag("A", "The agent of nodes that name none.")] = None,
    evaluator: Annotated[
        str | None, _flag("MODULE:FUNCTION", "Scores trials in place of run and score.")
    ] = None,
    workers: Annotated[int | None, _flag("N", "Trials at once.")] = None,
    scheduler: Annotated[str | None, _flag("ADDRESS", "Run trials on this Dask cluster.")] = None,
    timeout: Annotated[float | None, _flag("S", "Seconds that a patch's tests may take.")] = None,
    sandbox: Annotated[str | None, _flag("KIND", "As for run.")] = None,
    max_streak: MaxStreak = None,
    verbose: Verbose = False,
) -> None:
    """Improve an agent's files or a workflow, and audit the result on held-out tasks.

    With only --out, run the demo of a workflow. The study demo-files is that of an agent's files.
    """
    flags = given(locals(), "study", "seed")
    if seed is not None and not seed.isdecimal():
        flags["seed_workflow"] = seed
    elif seed is not None:
        if random_seed is not None:
            raise Refused(f"--seed {seed} and --random-seed both set the random seed. Keep one.")
        flags["random_seed"] = int(seed)
    if study and str(study) not in DEMOS and StudyFolder(study).exists():
        raise Refused(
            f"{study} is a study's folder, not a YAML file. "
            f"To resume it, repeat the command that started it, with --out {study}."
        )
    config = load_study(study or default_study(flags), flags)
    hint = "To resume, run the same command again."
    with display.following(lambda: say(hint, "bold"), live_progress):
        result = evolving.evolve(config)
    show_result(result, StudyFolder(config.out))
