"""The process of the Prefect server that `serve` starts: API, UI and scheduler."""

import gc
import os
import socket
import sys
import threading
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from evoshard.flows.service.addresses import is_loopback

_FLUSH_SECONDS = 0.7


def own_pages_only(app: ASGIApp) -> ASGIApp:
    """Loopback keeps out other machines, but not other sites that are open in the user's browser.

    Their requests name them as the origin or, if their name was pointed here, as the host.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and not _is_own(Headers(scope=scope)):
            refusal = "With no password set, this server answers only its own pages, on loopback."
            await PlainTextResponse(refusal, 403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


def _is_own(headers: Headers) -> bool:
    own = f"http://{headers.get('host', '')}"
    try:
        return is_loopback(urlsplit(own).hostname or "") and headers.get("origin", own) == own
    except ValueError:
        return False


def main() -> None:
    server = None

    def leave_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        if server:
            server.should_exit = True
            time.sleep(_FLUSH_SECONDS)
        os._exit(0)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    gc.disable()  # As in the private server.
    import uvicorn
    from prefect.server.api.server import create_app

    app: ASGIApp = create_app()
    if not os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        app = own_pages_only(app)
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=3600))
    server.run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
