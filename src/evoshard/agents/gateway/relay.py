"""Runs in a sandbox, and carries the connections to a loopback port over its input and output.

It is given the port as a line, or 0 for any, and answers with a frame that holds the port it took.
A frame is a header and its bytes. One with no bytes closes its connection, or for 0 the relay.
This file is run as it is by another interpreter, so it imports only the standard library.
"""

import contextlib
import itertools
import queue
import signal
import socket
import struct
import sys
import threading

HEADER = struct.Struct("!II")
"""The number of a connection, and a length."""
FRAME_BYTES = 1 << 18

_writing = threading.Lock()
_replies: "dict[int, queue.SimpleQueue[bytes]]" = {}


def _send(number: int, content: bytes) -> None:
    with _writing:
        sys.stdout.buffer.write(HEADER.pack(number, len(content)) + content)
        sys.stdout.buffer.flush()


def _accept(listener: socket.socket) -> None:
    for number in itertools.count(1):
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _replies[number] = queue.SimpleQueue()
        threading.Thread(target=_carry_out, args=(number, connection), daemon=True).start()


def _carry_out(number: int, connection: socket.socket) -> None:
    _send(number, b"\n")  # Opens it at the other end, which drops this byte.
    threading.Thread(target=_carry_in, args=(number, connection), daemon=True).start()
    with contextlib.suppress(OSError):
        while content := connection.recv(FRAME_BYTES):
            _send(number, content)
    _send(number, b"")


def _carry_in(number: int, connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError):
        while content := _replies[number].get():
            connection.sendall(content)
        connection.shutdown(socket.SHUT_RDWR)
    del _replies[number]


def main() -> None:
    # An agent that tidies up with `pkill python` would cut itself off.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    given = sys.stdin.buffer
    listener = socket.create_server(("127.0.0.1", int(given.readline())), backlog=256)
    _send(0, b"%d" % listener.getsockname()[1])
    threading.Thread(target=_accept, args=(listener,), daemon=True).start()
    while len(header := given.read(HEADER.size)) == HEADER.size:
        number, size = HEADER.unpack(header)
        if not number:
            return
        content = given.read(size)
        if replies := _replies.get(number):
            replies.put(content)


if __name__ == "__main__":
    main()
