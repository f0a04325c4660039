"""Where the server listens, and who may reach it there."""

import ipaddress
import socket

from evoshard.errors import Refused


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(host: str, login: str | None) -> None:
    """`login` is the value of Prefect's PREFECT_SERVER_API_AUTH_STRING."""
    if login is not None and not (login.isascii() and login.partition(":")[2]):
        raise Refused("PREFECT_SERVER_API_AUTH_STRING is not USER:PASSWORD in ASCII. Write it so.")
    if not login and not is_loopback(host):
        raise Refused(
            f"The host {host} is not loopback, and whoever can reach the UI can run commands on "
            "this machine. Set PREFECT_SERVER_API_AUTH_STRING to USER:PASSWORD, or use 127.0.0.1."
        )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise Refused(
            f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another --port or "
            "--host. If a Prefect server is there already, set PREFECT_API_URL to use it."
        ) from None


def url_of(listening: socket.socket) -> str:
    """The address at which this machine reaches the socket."""
    host, port = listening.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
