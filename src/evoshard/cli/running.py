"""The commands that plan, run and follow trials."""

import contextlib
import shlex
from collections.abc import Callable
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import running
from evoshard.api.compare import compare
from evoshard.cli import display, options
from evoshard.cli.compare import show_comparison
from evoshard.cli.options import change, given, setting
from evoshard.cli.preview import show_preview
from evoshard.errors import Refused, Regression, WorkRemains, counted
from evoshard.files.settings import read_yaml
from evoshard.runs.config import load_config
from evoshard.runs.folder import RunFolder
from evoshard.runs.status import ids_with
from evoshard.runs.summary import Summary

commands = typer.Typer()


@commands.command()
def run(
    config: Annotated[
        Path | None, typer.Argument(metavar="CONFIG.yaml", help="Settings; flags win over it.")
    ] = None,
    tasks: Annotated[str | None, setting("tasks", "T")] = None,
    agent: Annotated[str | None, setting("agent", "A")] = None,
    model: Annotated[str | None, setting("model", "A")] = None,
    out: Annotated[Path | None, setting("out", "DIR")] = None,
    ids: options.Ids = None,
    split: options.Split = None,
    sample: Annotated[int | None, setting("sample", "N")] = None,
    baseline: Annotated[Path | None, setting("baseline", "RUN")] = None,
    until_decided: Annotated[bool | None, setting("until_decided", None, "--until-decided")] = None,
    margin: Annotated[float | None, setting("margin", "POINTS")] = None,
    fail_if_worse: Annotated[bool | None, setting("fail_if_worse", None, "--fail-if-worse")] = None,
    shards: Annotated[int | None, setting("shards", "N")] = None,
    only_shard: options.OnlyShard = None,
    history: options.History = None,
    workers: options.Workers = None,
    repeats: Annotated[int | None, setting("repeats", "K")] = None,
    timeout: options.Timeout = None,
    agent_timeout: Annotated[float | None, setting("agent_timeout", "S")] = None,
    max_cost: options.MaxCost = None,
    sandbox: options.SandboxKind = None,
    image: options.Image = None,
    cpus: options.Cpus = None,
    memory: options.Memory = None,
    network: options.Network = None,
    cache: Annotated[bool | None, setting("cache")] = None,
    keep_bytecode: options.KeepBytecode = None,
    rescore_timeouts: options.Rescore = None,
    retries: Annotated[int | None, setting("retries", "N")] = None,
    retry_delay: Annotated[float | None, setting("retry_delay", "S")] = None,
    max_streak: options.MaxStreak = None,
    disk_budget: options.DiskBudget = None,
    scheduler: options.Scheduler = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check everything, and tell what the run would take.")
    ] = False,
    prepare: Annotated[
        bool, typer.Option("--prepare", help="Only store the run, for `retry` to run elsewhere.")
    ] = False,
    verbose: options.Verbose = False,
) -> None:
    """Run an agent on tasks and score its patches, or resume doing so.

    With no key and no Docker: evoshard run --tasks demo --agent repair --sample 6 --out runs/demo
    """
    flags = given(locals(), "config", "dry_run", "prepare")
    if config:
        _refuse_lookalikes(config)
    settings = load_config(config, flags)
    if dry_run:
        show_preview(running.dry_run(settings), at_most=settings.until_decided)
    elif prepare:
        with display.following(lambda: None):
            plan = running.prepare(settings)
        display.say(f"{settings.out} holds {counted(len(plan.shards), 'shard')}.")
        display.say(f"{_retry_hint(settings.out)} [--only-shard I]", "bold")
    else:
        _follow(lambda: running.run(settings), settings.out)


@commands.command()
def retry(
    folder: options.Folder,
    only_shard: options.OnlyShard = None,
    workers: Annotated[int | None, change("workers", "N")] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="S", help="Raise the tests' limit, and rescore timeouts."),
    ] = None,
    max_cost: options.MaxCost = None,
    rescore_timeouts: options.Rescore = None,
    retries: Annotated[int | None, change("retries", "N")] = None,
    retry_delay: Annotated[float | None, change("retry_delay", "S")] = None,
    max_streak: Annotated[int | None, change("max_streak", "N")] = None,
    disk_budget: options.DiskBudget = None,
    scheduler: options.Scheduler = None,
    verbose: options.Verbose = False,
) -> None:
    """Run only what a run has left unfinished.

    It goes by the settings in the folder, except for those that you give.
    """
    flags = given(locals(), "folder")
    _follow(lambda: running.retry(folder, **flags), folder)


@commands.command(short_help="Find the tasks that are broken or flaky.")
def check(
    tasks: options.Tasks,
    ids: options.Ids = None,
    split: options.Split = None,
    repeats: Annotated[
        int | None, typer.Option(metavar="K", help="Score each patch K times, to find flaky tasks.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the logs here, and resume from here.")
    ] = None,
    workers: options.Workers = None,
    timeout: options.Timeout = None,
    sandbox: options.SandboxKind = None,
    image: options.Image = None,
    cpus: options.Cpus = None,
    memory: options.Memory = None,
    network: options.Network = None,
    keep_bytecode: options.KeepBytecode = None,
    disk_budget: options.DiskBudget = None,
    json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Name the tasks that fail with their gold patch, pass with no fix, or are flaky."""
    flags = given(locals(), "json")
    passes = ("Scoring with no fix, which should fail.", "Scoring the gold patches.")
    with display.following(
        lambda: display.say("Run the same command again.", aside=True),
        lambda: display.progress_bar(*passes),
    ):
        found = running.check(**flags)
    if json:
        print(found.model_dump_json(indent=2))
    else:
        display.show_check(found)
    if any(task.verdict == "error" for task in found.findings):
        raise typer.Exit(1)


@commands.command()
def status(
    folder: options.Folder,
    json: options.Json = False,
    outcome: Annotated[
        str | None,
        typer.Option(
            "--list",
            metavar="STATUS",
            help="Print just the ids with this status, agent exit or cause of failure, "
            "or that are failed or flagged.",
        ),
    ] = None,
) -> None:
    """Show how far each shard has come, also during a run."""
    if outcome:
        ids = ids_with(RunFolder(folder), outcome)
        if json:
            print(dumps(ids))
        else:
            for each in ids:
                print(display.plain(each))
        return
    found = running.status(folder)
    if json:
        print(found.model_dump_json(indent=2))
        return
    display.show_status(found)
    if found.decision:
        display.show_verdict(found.decision)
    elif any(each.state in ("failed", "stopped") for each in found.shards):
        display.say(_retry_hint(folder))


@commands.command()
def shard(
    tasks: options.Tasks,
    shards: Annotated[int, typer.Option(metavar="N", help="How many shards.")],
    out: options.NewFolder,
    ids: options.Ids = None,
    history: options.History = None,
    split: options.Split = None,
) -> None:
    """Split tasks into even shards, and write their id lists."""
    display.show_plan(running.shard(tasks, shards, out, ids=ids, history=history, split=split), out)


def _refuse_lookalikes(config: Path) -> None:
    if RunFolder(config).exists():
        raise Refused(f"{config} is a run's folder, not a YAML file. {_retry_hint(config)}")
    keys = read_yaml(config).keys() if config.is_file() else set()
    if "start_node" in keys:
        raise Refused(f"{config} is a workflow. Give it as --agent.")
    if "budget" in keys and "agent" not in keys:
        raise Refused(f"{config} has a budget and no agent, as a study does. Give it to `evolve`.")


def _follow(work: Callable[[], Summary], folder: Path) -> None:
    def show_what_is_left() -> None:
        with contextlib.suppress(Refused, WorkRemains):  # No folder yet, or its bucket is away.
            display.show_status(running.status(folder))
            display.say(_retry_hint(folder), "bold")

    is_worse = False
    with display.following(show_what_is_left):
        try:
            summary = work()
        except Regression as regression:
            summary, is_worse = regression.summary, True
    display.show_summary(summary, folder)
    _compare_with_baseline(summary, folder)
    if is_worse:
        raise typer.Exit(1)


def _compare_with_baseline(summary: Summary, folder: Path) -> None:
    run = RunFolder(folder)
    baseline = run.manifest.settings.get("baseline")
    if not baseline or not RunFolder(Path(baseline)).exists():
        return
    if not (summary.decision or run.is_finished()):  # The last shard to end is compared.
        return
    try:
        comparison = compare(baseline, folder)
    except Refused as refusal:  # As for a shard with none of the baseline's tasks.
        display.note(f"Not compared with the baseline. {refusal}")
        return
    if not summary.decision:
        display.say("")
        show_comparison(comparison)
    display.warnings(comparison.warnings)


def _retry_hint(folder: Path) -> str:
    return f"To run what is left: evoshard retry {shlex.quote(str(folder))}"
