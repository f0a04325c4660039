"""Give flows a Prefect server: the configured one, or a private one that costs little to start."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from evoshard.errors import Refused

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

_START_SECONDS = 300

# Prefect reads these as it is imported. The user's own values win.
_QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
}


def quieten() -> None:
    """Turn off Prefect's analytics and its console log. Call it before Prefect is imported."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


class _PrivateServer:
    """A process that serves on loopback until its standard input closes, as it does if we die."""

    def __init__(self) -> None:
        # The socket is ours first, so the address is known and requests queue while it starts.
        with socket.create_server(("127.0.0.1", 0)) as listening:
            self.url = f"http://127.0.0.1:{listening.getsockname()[1]}/api"
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "evoshard.flows.private_server",
                    str(listening.fileno()),
                ],
                env={k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")},
                pass_fds=[listening.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )

    def wait(self) -> None:
        import httpx

        try:
            httpx.get(
                f"{self.url}/health", timeout=_START_SECONDS, trust_env=False
            ).raise_for_status()
        except httpx.HTTPError as error:
            cause = self.stop().strip()[-300:] or error
            raise Refused(
                f"The private Prefect server did not start: {cause}. "
                "Start one with `prefect server start`, and set PREFECT_API_URL."
            ) from None

    def stop(self) -> str:
        """Returns what it wrote to standard error."""
        if self._process.returncode is not None:
            return ""
        return self._process.communicate()[1].decode(errors="replace")


class Connection:
    """Starts a private server on entry, so that checking the input hides the wait."""

    def __enter__(self) -> "Connection":
        quieten()
        # A profile may name a server too, but finding that out takes Prefect's import.
        self._private = None if os.environ.get("PREFECT_API_URL") else _PrivateServer()
        return self

    def __exit__(self, *_: object) -> None:
        if self._private:
            self._private.stop()

    @contextlib.contextmanager
    def ready(self) -> Iterator[None]:
        """Flows that are called inside have a server that answers."""
        from prefect import settings

        if url := settings.get_current_settings().api.url:
            if self._private:
                self._private.stop()
            check_configured(url)
            yield
            return
        self._private = self._private or _PrivateServer()
        self._private.wait()
        updates: dict[Any, object] = {
            settings.PREFECT_API_URL: self._private.url,
            settings.PREFECT_LOGGING_TO_API_ENABLED: False,
            # If it dies it does not come back, and the usual retries would take five minutes.
            settings.PREFECT_CLIENT_MAX_RETRIES: 1,
        }
        with settings.temporary_settings(updates), unproxied("127.0.0.1"):
            try:
                yield
            finally:
                _flush_events()


def check_configured(url: str) -> None:
    """Raise Refused unless the configured server answers, and lets us in."""
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise Refused(
                f"The Prefect server at {url} does not answer ({error}). Start it, or unset "
                "PREFECT_API_URL (`prefect config unset PREFECT_API_URL`) to run without one."
            )
        _check_login(client, url)


def _check_login(client: "SyncPrefectClient", url: str) -> None:
    import httpx

    try:
        client.hello()
    except httpx.HTTPStatusError as error:
        if error.response.status_code == httpx.codes.UNAUTHORIZED:
            raise Refused(
                f"The Prefect server at {url} does not let us in. Set PREFECT_API_AUTH_STRING to "
                "its USER:PASSWORD, or for Prefect Cloud, PREFECT_API_KEY."
            ) from None


def unproxied(host: str) -> contextlib.AbstractContextManager[None]:
    """Behind a proxy, Prefect's client would send it the requests for our own machine."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return variables({} if exempt == "*" else {"no_proxy": ",".join(filter(None, [exempt, host]))})


@contextlib.contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _flush_events() -> None:
    """Left until exit, the client would keep trying a server that is gone."""
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all(timeout=2)
