"""Arguments and flags that several commands take."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from evoshard.cli.display import say
from evoshard.files.urls import located
from evoshard.progress import logger
from evoshard.redaction import Secrets
from evoshard.runs.config import RunConfig


def setting(
    name: str, metavar: str | None = None, *spellings: str, of: type[BaseModel] = RunConfig
) -> Any:
    """The flag for a field of a model. It defaults to None, so that it overrides no YAML file."""
    field = of.model_fields[name]
    text = field.description
    if field.default is True:
        text = f"{text}  [default: {name.replace('_', '-')}]"
    elif field.default and not field.is_required():
        text = f"{text}  [default: {field.default}]"
    return typer.Option(*spellings, help=text, metavar=metavar, show_default=False)


def change(name: str, metavar: str) -> Any:
    """A flag of `retry`. Its default is not RunConfig's, but what the run was given."""
    return typer.Option(help=RunConfig.model_fields[name].description, metavar=metavar)


class _Verbose(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:  # Notices are shown anyway.
            say(Secrets().hidden(self.format(record)), "dim", aside=True)


def _be_verbose(context: typer.Context, asked: bool) -> None:
    if asked and not logger.handlers:
        handler = _Verbose()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%T"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        context.call_on_close(lambda: logger.removeHandler(handler))
        context.call_on_close(lambda: logger.setLevel(logging.NOTSET))


def given(flags: dict[str, Any], *others: str) -> Any:
    """A command's `locals()`, without `--verbose` and these others."""
    return {name: value for name, value in flags.items() if name not in ("verbose", *others)}


Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose", "-v", callback=_be_verbose, help="Show each step, retry and traceback."
    ),
]
Tasks = Annotated[str, setting("tasks", "T")]
Ids = Annotated[str | None, setting("ids", "FILE|a,b")]
MaxStreak = Annotated[int | None, setting("max_streak", "N")]
Split = Annotated[str | None, setting("split", "NAME")]
History = Annotated[Path | None, setting("history", "RUN")]
Workers = Annotated[int | None, setting("workers", "N")]
OnlyShard = Annotated[int | None, setting("only_shard", "I")]
Timeout = Annotated[float | None, setting("timeout", "S")]
SandboxKind = Annotated[str | None, setting("sandbox", "KIND")]
Image = Annotated[str | None, setting("image", "NAME")]
Cpus = Annotated[float | None, setting("cpus", "N")]
Memory = Annotated[str | None, setting("memory", "SIZE")]
Network = Annotated[bool | None, setting("network")]
KeepBytecode = Annotated[bool | None, setting("keep_bytecode")]
DiskBudget = Annotated[str | None, setting("disk_budget", "SIZE")]
Scheduler = Annotated[str | None, setting("scheduler", "ADDRESS")]
MaxCost = Annotated[float | None, setting("max_cost", "USD")]
Rescore = Annotated[bool | None, setting("rescore_timeouts", None, "--rescore-timeouts")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Folder = Annotated[
    Path, typer.Argument(metavar="DIR", callback=located, help="A run's folder, or its URL.")
]
NewFolder = Annotated[
    Path, typer.Option(metavar="DIR", callback=located, help="A folder to make, or its URL.")
]
