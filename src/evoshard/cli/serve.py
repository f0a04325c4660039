"""The `serve` command."""

import contextlib
import signal
from pathlib import Path
from typing import Annotated

import typer

from evoshard.api import serving
from evoshard.cli.display import say

commands = typer.Typer()


@commands.command()
def serve(
    config: Annotated[
        Path | None,
        typer.Argument(metavar="SERVE.yaml", help="Settings and schedules; flags win over it."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Beyond loopback, PREFECT_SERVER_API_AUTH_STRING must be set.  "
            "[default: 127.0.0.1]",
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="0 takes a free one.  [default: 4200]")
    ] = None,
) -> None:
    """Start, schedule, retry and cancel runs in Prefect's UI."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say("Starting.", aside=True)
    with contextlib.suppress(KeyboardInterrupt):
        serving.serve(config, host=host, port=port, on_ready=_announce)
    say("Stopped. Finished trials are kept.", aside=True)


def _announce(service: serving.Service) -> None:
    say(f"Serving benchmark, retry and evolve at {service.ui_url}", "bold")
    for name, schedule in service.schedules.items():
        say(f"Schedule {name}: {schedule.cron} ({schedule.timezone}), or Run on its own page")
    say(f"Runs go to {service.runs}. For the UI to show `evoshard run` as well, set")
    say(f"  PREFECT_API_URL={service.api_url}")
    say("Ctrl-C cancels the runs in hand, and stops.")
