"""The gateway's HTTP, on one connection, wherever that comes from."""

import contextlib
import functools
import hmac
import json
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Any, cast

from evoshard.agents.gateway.apis import APIS
from evoshard.agents.gateway.calls import Gateway
from evoshard.agents.gateway.requests import MAX_REQUEST_BYTES, Denied
from evoshard.agents.gateway.tunnel import MOST_CONNECTIONS
from evoshard.agents.gateway.upstream import EVENTS, JSON
from evoshard.threads import in_background

_PASSED_ON = ("anthropic-version", "anthropic-beta", "openai-beta", "user-agent")
_PIECE_BYTES = 1 << 20


class Connection(BaseHTTPRequestHandler):
    """Making one serves the requests that come in on `incoming`, until either side closes it."""

    protocol_version = "HTTP/1.1"

    def __init__(
        self, gateway: Gateway, incoming: socket.socket, write: Callable[[bytes], object]
    ) -> None:
        self._gateway, self._send = gateway, write
        self._is_streaming = False
        with incoming, contextlib.suppress(OSError):
            super().__init__(incoming, ("", 0), cast(Any, None))

    def do_POST(self) -> None:
        self._is_streaming = False
        try:
            self._answer()
        except Denied as denial:
            if self._is_streaming:
                self.break_off()
            else:
                self.send_rest(denial.status, JSON, denial.body)

    do_GET = do_POST

    def send_part(self, content: bytes) -> None:
        self._write(self._chunk(content))

    def send_rest(self, status: int, content_type: str, content: bytes) -> None:
        if self._is_streaming:
            self._write(self._chunk(content) + b"0\r\n\r\n")
        else:
            self._write(
                self._head(status, content_type, f"content-length: {len(content)}") + content
            )

    def break_off(self) -> None:
        self.close_connection = True

    def has_hung_up(self) -> bool:
        try:
            return not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        self.close_connection, self._is_streaming = True, False
        self.send_rest(405 if code == 501 else code, JSON, Denied(code, message or "").body)

    def handle_expect_100(self) -> bool:
        self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _answer(self) -> None:
        gateway, body = self._gateway, self._body()
        given = self.headers["x-api-key"], self.headers.get("authorization", "").rpartition(" ")[2]
        tokens = (each.encode(errors="replace") for each in given if each)
        if not (
            gateway.is_open and any(hmac.compare_digest(t, gateway.token.encode()) for t in tokens)
        ):
            raise Denied(401, "The key has to be this trial's $OPENAI_API_KEY.")
        path = self.path.partition("?")[0].removeprefix("/v1").removeprefix("/")
        if (self.command, path) == ("GET", "models"):
            models = [{"id": gateway.upstream.name, "object": "model", "type": "model"}]
            self.send_rest(200, JSON, json.dumps({"object": "list", "data": models}).encode())
        elif self.command == "POST" and path in APIS:
            named = ((name, self.headers.get(name, "")) for name in _PASSED_ON)
            headers = {
                k: v.strip() for k, v in named if v.strip() and v.isascii() and v.isprintable()
            }
            gateway.serve(APIS[path], body, headers, self)
        else:
            raise Denied(404, f"Only these are served: {', '.join(f'/v1/{p}' for p in APIS)}.")

    def _body(self) -> bytes:
        """One that is too large is still read, since a client listens only once it has sent all."""
        body = bytearray()
        try:
            for piece in self._pieces():
                if len(body) <= MAX_REQUEST_BYTES:
                    body += piece
        except ValueError:
            self.close_connection = True
            if len(body) <= MAX_REQUEST_BYTES:
                raise Denied(400, "The body does not have the length that it states.") from None
        if len(body) > MAX_REQUEST_BYTES:
            raise _too_large()
        return bytes(body)

    def _pieces(self) -> Iterator[bytes]:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            if (size := int(self.headers.get("content-length", 0))) > 32 * MAX_REQUEST_BYTES:
                self.close_connection = True
                raise _too_large()
            yield from self._read(size)
            return
        while size := int(self.rfile.readline(200).partition(b";")[0], 16):
            yield from self._read(size)
            self.rfile.readline(2)
        self.rfile.readline(2)

    def _read(self, size: int) -> Iterator[bytes]:
        while size:
            if size < 0 or not (piece := self.rfile.read(min(size, _PIECE_BYTES))):
                raise ValueError
            size -= len(piece)
            yield piece

    def _chunk(self, content: bytes) -> bytes:
        head = b"" if self._is_streaming else self._head(200, EVENTS, "transfer-encoding: chunked")
        self._is_streaming = True
        return head + (b"%x\r\n%b\r\n" % (len(content), content) if content else b"")

    def _head(self, status: int, content_type: str, length: str) -> bytes:
        reason = self.responses.get(status, ("Error",))[0]
        lines = [f"HTTP/1.1 {status} {reason}", f"content-type: {content_type}", length]
        if self.close_connection:
            lines.append("connection: close")
        return "\r\n".join([*lines, "", ""]).encode()

    def _write(self, content: bytes) -> None:
        try:
            self._send(content)
        except OSError:  # The call goes on to its end, where its usage is.
            self.close_connection = True


def _too_large() -> Denied:
    return Denied(413, f"The request is too large: the limit is {MAX_REQUEST_BYTES >> 20} MiB.")


@dataclass(frozen=True)
class TunnelEnd:
    """The gateway as what a Tunnel serves."""

    gateway: Gateway

    def serve(self, outlet: socket.socket, send: Callable[[bytes], None]) -> None:
        Connection(self.gateway, outlet, send)

    def broke(self) -> None:
        self.gateway.lose_calls("The connection to the gateway's relay broke.")

    def failed(self, error: Exception) -> None:
        self.gateway.ending = self.gateway.ending or error


@contextlib.contextmanager
def listening(gateway: Gateway) -> Iterator[int]:
    """Serve on this machine's loopback, and yield the port."""
    connections: set[socket.socket] = set()

    def serve(connection: socket.socket) -> None:
        Connection(gateway, connection, connection.sendall)
        connections.discard(connection)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                if len(connections) >= MOST_CONNECTIONS:
                    connection.close()
                    continue
                connections.add(connection)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                in_background(functools.partial(serve, connection))

    with socket.create_server(("127.0.0.1", 0), backlog=MOST_CONNECTIONS) as listener:
        in_background(accept)
        try:
            yield listener.getsockname()[1]
        finally:
            for each in (listener, *list(connections)):
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
