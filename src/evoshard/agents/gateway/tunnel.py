"""The worker's end of the relay, which is the only way out of a sandbox with no network."""

import contextlib
import functools
import shlex
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Protocol

from evoshard.agents.gateway import relay
from evoshard.agents.gateway.relay import FRAME_BYTES, HEADER
from evoshard.errors import TransientFault
from evoshard.sandboxes.base import Sandbox
from evoshard.threads import in_background

MOST_CONNECTIONS = 256

_START_SECONDS, _STOP_SECONDS, _PORT_SECONDS = 120.0, 2.0, 20.0


class Served(Protocol):
    """What lies at this end of a tunnel."""

    def serve(self, outlet: socket.socket, send: Callable[[bytes], None]) -> None:
        """Read one connection from `outlet`, and answer it."""

    def broke(self) -> None:
        """The relay has ended, and is started again."""

    def failed(self, error: Exception) -> None:
        """The relay cannot be started again."""


class Tunnel:
    """Entering it starts the relay, and gives its port. A relay that is killed is started again."""

    def __init__(self, served: Served, sandbox: Sandbox, python: str, port: int = 0) -> None:
        self._served = served
        self._sandbox, self._wanted_port = sandbox, port
        source = Path(relay.__file__).read_text()
        self._command = f"exec {shlex.join([python, '-I', '-S', '-c', source])}"
        self._port: Future[int] = Future()
        self._is_over = False
        self._send: Callable[[int, bytes], None] = lambda *_: None

    def __enter__(self) -> int:
        self._running = in_background(self._keep_running)
        either: list[Future[Any]] = [self._port, self._running]
        wait(either, _START_SECONDS, "FIRST_COMPLETED")
        if not self._port.done():
            self._is_over = True
            failure = self._running.exception() if self._running.done() else None
            raise failure or TransientFault("The gateway's relay did not start in time.")
        return self._port.result()

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        with contextlib.suppress(OSError):
            self._send(0, b"")
        # A port that was asked for has to be free for the next relay.
        wait([self._running], _PORT_SECONDS if self._wanted_port else _STOP_SECONDS)

    def _keep_running(self) -> None:
        try:
            while not self._is_over:
                if not self._run() and not self._is_over:
                    raise TransientFault("The gateway's relay could not be started in the sandbox.")
                if not self._is_over:
                    self._served.broke()
        except Exception as error:
            if not self._is_over:
                self._served.failed(error)
            raise

    def _run(self) -> bool:
        """Carry connections until the relay ends. Returns whether it had started."""
        inlets: dict[int, socket.socket] = {}
        writing, has_started = threading.Lock(), False

        def send(number: int, content: bytes) -> None:
            with writing:
                write(HEADER.pack(number, len(content)) + content)

        def serve(number: int, outlet: socket.socket) -> None:
            self._served.serve(outlet, functools.partial(send, number))
            with contextlib.suppress(OSError):
                send(number, b"")

        def hang_up() -> None:
            for inlet in inlets.values():
                inlet.close()

        with self._sandbox.attach(self._command) as (write, output), contextlib.ExitStack() as end:
            end.callback(hang_up)
            self._send = send
            write(b"%d\n" % (self._port.result() if self._port.done() else self._wanted_port))
            for number, content in _frames(output):
                if not number:
                    has_started = True
                    if self._is_over:  # It was started again just before the end.
                        send(0, b"")
                    if not self._port.done():
                        self._port.set_result(int(content))
                elif number in inlets and content:
                    with contextlib.suppress(OSError):
                        inlets[number].sendall(content)
                elif number in inlets:
                    inlets.pop(number).close()
                elif content == b"\n" and len(inlets) < MOST_CONNECTIONS:
                    inlets[number], outlet = socket.socketpair()
                    in_background(functools.partial(serve, number, outlet))
                elif content:
                    send(number, b"")
        return has_started


def _frames(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """They end where the output is no frame, since the agent can write to the relay's too."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= HEADER.size:
            number, size = HEADER.unpack_from(pending)
            if size > FRAME_BYTES:
                return
            if len(pending) < (end := HEADER.size + size):
                break
            yield number, bytes(pending[HEADER.size : end])
            del pending[:end]
