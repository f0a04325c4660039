"""The process of a Prefect server that we start, and what it adds around Prefect's app.

It ends when its standard input closes, so it cannot outlive us. Slow imports are made late, so
that the parent can import this file at no cost.
"""

import asyncio
import gc
import ipaddress
import os
import re
import shutil
import socket
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from evoshard.tasks.prefect_internals import lasting_app, temporary_app

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

REPORTS_ROUTE = "/reports"
SERVED_REPORTS = "EVOSHARD_SERVED_REPORTS"
LOGIN = "PREFECT_SERVER_API_AUTH_STRING"
_FLUSH_SECONDS = 0.7
_BUSY_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _own_pages_only(app: "ASGIApp") -> "ASGIApp":
    """Refuse requests from other sites that are open in the user's browser.

    Such a request names the site as its origin or, after DNS rebinding, as its host.
    """
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse

    def is_own(headers: Headers) -> bool:
        own = f"http://{headers.get('host', '')}"
        try:
            return is_loopback(urlsplit(own).hostname or "") and headers.get("origin", own) == own
        except ValueError:
            return False

    async def guarded(scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] == "lifespan" or is_own(Headers(scope=scope)):
            await app(scope, receive, send)
        else:
            refusal = "With no password set, this server answers only its own pages, on loopback."
            await PlainTextResponse(refusal, 403)(scope, receive, send)

    return guarded


def _with_reports(app: "ASGIApp", folder: str) -> "ASGIApp":
    from starlette.responses import FileResponse, PlainTextResponse

    # A report holds agents' text, so it gets no access to the UI's password or to the API.
    headers = {"Content-Security-Policy": "sandbox allow-scripts allow-downloads"}

    async def routed(scope: "Scope", receive: "Receive", send: "Send") -> None:
        name = re.fullmatch(rf"{REPORTS_ROUTE}/(\w{{32}}\.html)", scope.get("path", ""))
        if scope["type"] != "http" or not name:
            await app(scope, receive, send)
        elif (file := Path(folder, name[1])).is_file():
            await FileResponse(file, headers=headers)(scope, receive, send)
        else:
            gone = "This report has been moved or removed. `evoshard report` makes it again."
            await PlainTextResponse(gone, 404)(scope, receive, send)

    return routed


def _retrying_while_busy(app: "ASGIApp") -> "ASGIApp":
    """Take a request again if it met another's write to SQLite, and was rolled back with a 503.

    Prefect's clients ask again themselves, but its UI does not: a form would fail to submit.
    """

    async def retrying(scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())

        async def attempt(*, is_last: bool) -> bool:
            """False if the answer was a 503, which is then not passed on."""
            unread, is_busy = list(request), False

            async def replay() -> "Message":
                return unread.pop(0) if unread else await receive()

            async def forward(message: "Message") -> None:
                nonlocal is_busy
                is_busy |= message.get("status") == 503 and not is_last
                if not is_busy:
                    await send(message)

            try:
                await app(dict(scope), replay, forward)
            except Exception:  # Starlette raises an error again once it has answered for it.
                if not is_busy:
                    raise
            return not is_busy

        for seconds in _BUSY_PAUSES:
            if await attempt(is_last=False):
                return
            await asyncio.sleep(seconds)
        await attempt(is_last=True)

    return retrying


async def _serve(listening: socket.socket, temporary: bool) -> None:
    server = None

    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        if temporary:
            shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
        elif server:
            server.should_exit = True
            time.sleep(_FLUSH_SECONDS)
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    # Garbage collection would take a third of the imports' time, and find next to nothing.
    gc.disable()
    import uvicorn

    if temporary:
        app = await temporary_app()
    else:
        app = _with_reports(_retrying_while_busy(lasting_app()), os.environ[SERVED_REPORTS])
    if not os.environ.get(LOGIN):
        app = _own_pages_only(app)
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=3600))
    await server.serve([listening])


def main(descriptor: int, temporary: bool) -> None:
    # Away from the user's prefect.toml and .env, which may name their own database.
    os.chdir(os.environ["PREFECT_HOME"])
    asyncio.run(_serve(socket.socket(fileno=descriptor), temporary))
