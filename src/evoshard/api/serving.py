"""The `serve` function. Importing it does not import Prefect."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evoshard.errors import Refused
from evoshard.files.text import StrPath
from evoshard.flows.connection import check_configured, quieten, unproxied, variables
from evoshard.flows.server import lasting_server
from evoshard.flows.server_process import REPORTS_ROUTE
from evoshard.flows.service.config import (
    REPORTS,
    REPORTS_URL,
    RUNS,
    WORKDIR,
    Schedule,
    load_serve_config,
    workdir,
)


class Service(NamedTuple):
    """What is being served, and where."""

    ui_url: str
    api_url: str
    runs: Path
    schedules: dict[str, Schedule]


def serve(
    config: StrPath | None = None,
    *,
    host: str | None = None,
    port: int | None = None,
    on_ready: Callable[[Service], None] = lambda _: None,
) -> None:
    """Serve benchmark, retry, evolve and each scheduled job, until Ctrl-C or SIGTERM.

    With no Prefect server configured, one is started at `host` and `port`, which win over the
    file. Raises WorkRemains if a configured server stays away.
    """
    file = Path(config) if config else None
    settings = load_serve_config(file, {"host": host, "port": port})
    folder = workdir(Path.cwd())
    quieten()
    from prefect import settings as prefect_settings

    current = prefect_settings.get_current_settings()
    with contextlib.ExitStack() as held:
        own = None
        if api_url := current.api.url:
            if given := sorted(settings.model_fields_set & {"host", "port"}):
                raise Refused(
                    f"{given[0]} is for a server of our own, and PREFECT_API_URL names {api_url}. "
                    "Leave out one of the two."
                )
            check_configured(api_url)
            ui_url = current.ui_url or api_url
        else:
            secret = current.server.api.auth_string
            login = None if secret is None else secret.get_secret_value()
            own = held.enter_context(
                lasting_server(
                    settings.host,
                    settings.port,
                    folder / RUNS / ".prefect",
                    folder / REPORTS,
                    login,
                )
            )
            ui_url, api_url = own.url, f"{own.url}/api"
            updates: dict[Any, object] = {prefect_settings.PREFECT_API_URL: api_url}
            if login:
                updates[prefect_settings.PREFECT_API_AUTH_STRING] = login
            held.enter_context(prefect_settings.temporary_settings(updates))
            held.enter_context(unproxied(urlsplit(own.url).hostname or ""))
            # With no host in it, the link also works through a tunnel or a proxy.
            held.enter_context(
                variables({REPORTS_URL: os.environ.get(REPORTS_URL) or REPORTS_ROUTE})
            )

        # These imports and the schedules' checks hide the server's start.
        from evoshard.flows.service.runner import run_deployments
        from evoshard.flows.service.schedules import deployments
        from evoshard.flows.service.stopping import SERVE_PID

        served = deployments(settings.schedules, file or Path())
        if own:
            own.wait()
        held.enter_context(variables({WORKDIR: str(folder), SERVE_PID: str(os.getpid())}))
        service = Service(ui_url, api_url, folder / RUNS, settings.schedules)
        asyncio.run(run_deployments(served, own, lambda: on_ready(service)))
