"""A command's output, in bounded memory."""

from collections import deque
from typing import IO

PART_BYTES = 4 << 20
_LINE_END_BYTES = 1024
_MARKER = b">>>>> "
_RESULT_WORDS = (
    *(b"PASS", b"FAIL", b"ERROR", b"SKIP", b"ok", b"OK", b" ... ", b"test"),
    *(b"pass", b"fail", b"BUILD ", b"[err]", b"[ERR]"),
    *(mark.encode() for mark in "\u2713\u2715\u2714\u2718\u2716\u00d7"),  # Ticks and crosses.
)
_CUT = b"\n[evoshard: output cut here]\n"


class BoundedOutput:
    """Keeps the start and the end of a stream, and between them the lines that may be results.

    A grader needs its markers and a line for each test, wherever the noise has pushed them.
    Each of the three parts holds about `part_bytes` at most.
    """

    def __init__(self, part_bytes: int = PART_BYTES, copy: IO[bytes] | None = None) -> None:
        self._part_bytes, self._copy = part_bytes, copy
        self._head = bytearray()
        self._middle = bytearray()
        self._open_line = b""
        self._tail: deque[bytes] = deque()
        self._tail_bytes = 0
        self.truncated = False

    def write(self, chunk: bytes) -> None:
        if self._copy:
            self._copy.write(chunk)
        room = 0 if self._tail else self._part_bytes - len(self._head)
        self._head += chunk[:room]
        if rest := chunk[room:]:
            self._tail.append(rest)
            self._tail_bytes += len(rest)
        while self._tail and self._tail_bytes - len(self._tail[0]) >= self._part_bytes:
            self._tail_bytes -= len(self._tail[0])
            self._sift(self._tail.popleft())

    def value(self) -> bytes:
        if not self.truncated:
            return b"".join([self._head, *self._tail])
        return b"".join([self._head, _CUT, self._middle, self._open_line, *self._tail])

    def _sift(self, chunk: bytes) -> None:
        if not self.truncated:
            # The head ends within a line, which belongs with the rest of it.
            start = self._head.rfind(b"\n") + 1
            self._open_line = _shortened(bytes(self._head[start:]))
            self._head[start:] = b""
            self.truncated = True
        lines, _, open_line = (self._open_line + chunk).rpartition(b"\n")
        self._open_line = _shortened(open_line)
        # A tenth of the room is reserved for markers.
        room = self._part_bytes - len(self._middle)
        wanted = (_MARKER, *_RESULT_WORDS) if room > self._part_bytes // 10 else (_MARKER,)
        present = [word for word in wanted if word in lines] if room > 0 else []
        for line in lines.split(b"\n") if present else ():
            if any(word in line for word in present):
                self._middle += _shortened(line) + b"\n"


def _shortened(line: bytes) -> bytes:
    if len(line) <= 2 * _LINE_END_BYTES:
        return line
    return line[:_LINE_END_BYTES] + line[-_LINE_END_BYTES:]
