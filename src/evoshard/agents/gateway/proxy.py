"""An allow-list: the sandbox has no network, and this HTTP proxy is at the end of its tunnel."""

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Collection, Iterator
from typing import IO
from urllib.parse import urlsplit

from evoshard.agents.gateway.relay import FRAME_BYTES
from evoshard.agents.gateway.tunnel import Tunnel
from evoshard.installs.built import Built
from evoshard.sandboxes.base import Sandbox
from evoshard.threads import in_background

# Always the same, so that a process of an earlier step finds the proxy of a later one.
PORT = 28128
_CONNECT_SECONDS = 30
_MOST_HEADERS, _MAX_LINE_BYTES = 200, 1 << 16
_HOP_HEADERS = (b"connection:", b"proxy-", b"keep-alive:", b"host:")


@contextlib.contextmanager
def serving(python: Built, sandbox: Sandbox, hosts: Collection[str]) -> Iterator[int]:
    """Raises at its end if the relay was lost, since the work then lacked its network."""
    proxy = Proxy(hosts)
    with Tunnel(proxy, sandbox, python.attach(sandbox).python, PORT) as port:
        yield port
    if proxy.fault:
        raise proxy.fault


class Proxy:
    def __init__(self, hosts: Collection[str]) -> None:
        """`hosts` are names, names with a leading `*.`, addresses and ranges, in lower case."""
        self._names = set(hosts)
        self._ranges = []
        for host in hosts:
            with contextlib.suppress(ValueError):
                self._ranges.append(ipaddress.ip_network(host))
        self.fault: Exception | None = None

    def addresses(self, host: str) -> list[str]:
        """Those of the host that may be reached. Raises OSError if it has none at all."""
        host = host.lower().rstrip(".")
        is_named = host in self._names or any(
            name.startswith("*.") and host.endswith(name[1:]) for name in self._names
        )
        try:
            found = [ipaddress.ip_address(host)]
        except ValueError:
            # A name that is not looked up cannot carry anything out.
            asked = is_named or self._ranges
            answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM) if asked else []
            found = [ipaddress.ip_address(each[4][0]) for each in answers]
        return [
            str(address)
            for address in (getattr(each, "ipv4_mapped", None) or each for each in found)
            if is_named or any(address in each for each in self._ranges)
            # These would be this machine's own, and no task can mean that.
            if not (address.is_loopback or address.is_unspecified or address.is_link_local)
        ]

    def serve(self, outlet: socket.socket, send: Callable[[bytes], None]) -> None:
        with outlet, outlet.makefile("rb") as reader, contextlib.suppress(OSError):
            try:
                host, port, head = _request(reader)
                addresses = self.addresses(host)
                upstream = _connected(addresses, port) if addresses else None
            except ValueError:
                return send(_answer("400 Bad Request", "This is an HTTP proxy."))
            except OSError as error:
                return send(_answer("502 Bad Gateway", str(error)))
            if not upstream:
                return send(_answer("403 Forbidden", f"The task does not allow the host {host}."))

            def carry_out() -> None:
                with contextlib.suppress(OSError):
                    while content := reader.read1(FRAME_BYTES):
                        upstream.sendall(content)
                with contextlib.suppress(OSError):
                    upstream.shutdown(socket.SHUT_RDWR)

            with upstream:
                if head:
                    upstream.sendall(head)
                else:
                    send(b"HTTP/1.1 200 OK\r\n\r\n")
                outward = in_background(carry_out)
                try:
                    while content := upstream.recv(FRAME_BYTES):
                        send(content)
                finally:
                    outlet.shutdown(socket.SHUT_RDWR)
                    outward.exception()
        return None

    def broke(self) -> None:
        """Its connections are cut, as on any network, and their programs may try again."""

    def failed(self, error: Exception) -> None:
        self.fault = error


def _request(reader: IO[bytes]) -> tuple[str, int, bytes]:
    """The host, the port and what to send there first, which is nothing after CONNECT."""
    method, target, version = reader.readline(_MAX_LINE_BYTES).decode("ascii").split()
    headers: list[bytes] = []
    while (line := reader.readline(_MAX_LINE_BYTES)).strip():
        headers.append(line)
        if len(headers) > _MOST_HEADERS:
            raise ValueError
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    if not url.hostname or url.scheme not in ("", "http"):
        raise ValueError
    if method == "CONNECT":
        return url.hostname, url.port or 443, b""
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    # The next request on this connection might be for another host.
    start = f"{method} {path} {version}\r\nHost: {url.netloc.rpartition('@')[2]}\r\n"
    kept = b"".join(line for line in headers if not line.lower().startswith(_HOP_HEADERS))
    return url.hostname, url.port or 80, start.encode() + kept + b"Connection: close\r\n\r\n"


def _connected(addresses: list[str], port: int) -> socket.socket:
    try:
        upstream = socket.create_connection((addresses[0], port), _CONNECT_SECONDS)
    except OSError:
        if not addresses[1:]:
            raise
        return _connected(addresses[1:], port)
    upstream.settimeout(None)
    return upstream


def _answer(status: str, text: str) -> bytes:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return head.encode() + body
