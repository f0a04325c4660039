"""The commands and their flags. Each calls the function of the same name in `evoshard.api`."""

import importlib.metadata
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from evoshard import api
from evoshard.cli import display
from evoshard.cli.evolve import evolve
from evoshard.cli.serve import serve
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.summary import Summary

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _setting(name: str, metavar: str | None = None, *spellings: str) -> Any:
    """The flag for a field of RunConfig. It defaults to None, so that a YAML file can be heard."""
    field = RunConfig.model_fields[name]
    shown = not field.is_required() and field.default is not None and metavar
    text = f"{field.description}  [default: {field.default}]" if shown else field.description
    return typer.Option(*spellings, help=text, metavar=metavar, show_default=False)


Tasks = Annotated[str, _setting("tasks", "T")]
Ids = Annotated[Path | None, _setting("ids", "FILE")]
Split = Annotated[str | None, _setting("split", "NAME")]
History = Annotated[Path | None, _setting("history", "RUN")]
Workers = Annotated[int | None, _setting("workers", "N")]
Retries = Annotated[int | None, _setting("retries", "N")]
RetryDelay = Annotated[float | None, _setting("retry_delay", "S")]
DiskBudget = Annotated[str | None, _setting("disk_budget", "SIZE")]
Scheduler = Annotated[str | None, _setting("scheduler", "ADDRESS")]
MaxCost = Annotated[float | None, _setting("max_cost", "USD")]
Rescore = Annotated[bool | None, _setting("rescore_timeouts", None, "--rescore-timeouts")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")]
NewFolder = Annotated[Path, typer.Option(metavar="DIR", help="A folder to make.")]


def _version(asked: bool) -> None:
    if asked:
        print(importlib.metadata.version("evoshard"))
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Benchmark coding agents, and evolve their workflows.

    Exit status: 0 done, whatever the score; 1 work remains; 2 refused.
    """


@app.command()
def run(
    config: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG.yaml]", help="Settings; flags win over it.")
    ] = None,
    tasks: Annotated[str | None, _setting("tasks", "T")] = None,
    agent: Annotated[str | None, _setting("agent", "A")] = None,
    model: Annotated[str | None, _setting("model", "A")] = None,
    out: Annotated[Path | None, _setting("out", "DIR")] = None,
    ids: Ids = None,
    split: Split = None,
    shards: Annotated[int | None, _setting("shards", "N")] = None,
    only_shard: Annotated[int | None, _setting("only_shard", "I")] = None,
    history: History = None,
    workers: Workers = None,
    repeats: Annotated[int | None, _setting("repeats", "K")] = None,
    timeout: Annotated[float | None, _setting("timeout", "S")] = None,
    agent_timeout: Annotated[float | None, _setting("agent_timeout", "S")] = None,
    max_cost: MaxCost = None,
    sandbox: Annotated[str | None, _setting("sandbox", "docker|local")] = None,
    image: Annotated[str | None, _setting("image", "NAME")] = None,
    cpus: Annotated[float | None, _setting("cpus", "N")] = None,
    memory: Annotated[str | None, _setting("memory", "SIZE")] = None,
    network: Annotated[bool | None, _setting("network")] = None,
    cache: Annotated[bool | None, _setting("cache")] = None,
    rescore_timeouts: Rescore = None,
    retries: Retries = None,
    retry_delay: RetryDelay = None,
    disk_budget: DiskBudget = None,
    scheduler: Scheduler = None,
) -> None:
    """Run an agent on tasks and score its patches, or resume doing so."""
    flags = {name: value for name, value in locals().items() if name != "config"}
    settings = load_config(config, flags)
    _follow(lambda: api.run(settings), settings.out)


@app.command()
def retry(
    folder: Folder,
    workers: Workers = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="S", help="Raise the tests' limit, and rescore timeouts."),
    ] = None,
    max_cost: MaxCost = None,
    rescore_timeouts: Rescore = None,
    retries: Retries = None,
    retry_delay: RetryDelay = None,
    disk_budget: DiskBudget = None,
    scheduler: Scheduler = None,
) -> None:
    """Run only what a run has left unfinished."""
    flags: Any = {name: value for name, value in locals().items() if name != "folder"}
    _follow(lambda: api.retry(folder, **flags), folder)


@app.command()
def check(
    tasks: Tasks,
    ids: Ids = None,
    split: Split = None,
    repeats: Annotated[
        int | None, typer.Option(metavar="K", help="Score each patch K times, to find flaky tasks.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the logs here, and resume from here.")
    ] = None,
    workers: Workers = None,
    timeout: Annotated[float | None, _setting("timeout", "S")] = None,
    sandbox: Annotated[str | None, _setting("sandbox", "docker|local")] = None,
    image: Annotated[str | None, _setting("image", "NAME")] = None,
    cpus: Annotated[float | None, _setting("cpus", "N")] = None,
    memory: Annotated[str | None, _setting("memory", "SIZE")] = None,
    network: Annotated[bool | None, _setting("network")] = None,
    json: Json = False,
) -> None:
    """Name the tasks that fail with their gold patch, pass with no fix, or are flaky."""
    flags: Any = {name: value for name, value in locals().items() if name != "json"}
    with display.following(lambda: display.say("Run the same command again.", aside=True)):
        found = api.check(**flags)
    if json:
        print(found.model_dump_json(indent=2))
    else:
        display.show_check(found)
    if any(task.verdict == "error" for task in found.findings):
        raise typer.Exit(1)


@app.command()
def status(folder: Folder, json: Json = False) -> None:
    """Show how far each shard has come, also during a run."""
    found = api.status(folder)
    if json:
        print(found.model_dump_json(indent=2))
        return
    display.show_status(found)
    if any(each.state in ("failed", "stopped") for each in found.shards):
        display.say(_retry_hint(folder))


@app.command()
def shard(
    tasks: Tasks,
    shards: Annotated[int, typer.Option(metavar="N", help="How many shards.")],
    out: NewFolder,
    ids: Ids = None,
    history: History = None,
    split: Split = None,
) -> None:
    """Split tasks into even shards, and write their id lists."""
    display.show_plan(api.shard(tasks, shards, out, ids=ids, history=history, split=split), out)


@app.command()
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
    display.show_summary(api.merge(folders, out, tasks=tasks, ids=ids, split=split), out)


@app.command("import")
def import_results(
    report: Annotated[Path, typer.Argument(metavar="REPORT", help="An official run report.")],
    tasks: Tasks,
    out: NewFolder,
    name: Annotated[str | None, typer.Option(metavar="AGENT", help="The agent's name.")] = None,
    split: Split = None,
) -> None:
    """Turn a run report of the official harness into records."""
    display.show_summary(api.import_results(report, tasks, out, name=name, split=split), out)


app.command()(evolve)
app.command()(serve)


def _follow(work: Callable[[], Summary], folder: Path) -> None:
    def show_what_is_left() -> None:
        if folder.exists():
            display.show_status(api.status(folder))
            display.say(_retry_hint(folder), "bold")

    with display.following(show_what_is_left):
        summary = work()
    display.show_summary(summary, folder)


def _retry_hint(folder: Path) -> str:
    return f"To run what is left: evoshard retry {shlex.quote(str(folder))}"
