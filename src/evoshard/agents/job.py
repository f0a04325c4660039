"""What an agent is given for one turn, and what it hands back."""

import contextlib
import functools
import math
import shlex
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from evoshard.errors import Stopped
from evoshard.faults import StopToken
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import Completed, Sandbox
from evoshard.store.files import File
from evoshard.workflows.trace import AgentExit, Message, NodeRun

if TYPE_CHECKING:
    from evoshard.agents.workspace import Workspace
    from evoshard.suites.base import McpServer

_MAX_READ_BYTES, _MAX_LOG_BYTES = 64 << 20, 16 << 20

Number = TypeVar("Number", int, float)


class Deadline:
    """A time limit, within that of the whole attempt if `outer` is given."""

    def __init__(self, seconds: float | None, outer: "Deadline | None" = None) -> None:
        self._end = time.monotonic() + (seconds or math.inf)
        self._outer = outer
        self._excused_until = 0.0

    @property
    def left(self) -> float:
        own = max(self._end - time.monotonic(), 0)
        return min(own, self._outer.left) if self._outer else own

    def catch_up(self, left: float) -> None:
        """Have no more time left than an earlier attempt had at this point."""
        self._end = min(self._end, time.monotonic() + left)

    def excuse(self, since: float) -> None:
        """Give back the time since then, which a provider's outage took. None is given twice."""
        now = time.monotonic()
        self._end += now - max(since, self._excused_until)
        self._excused_until = now
        if self._outer:
            self._outer.excuse(since)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Give back a long wait inside, such as for a bucket that is away."""
        since = time.monotonic()
        yield
        if time.monotonic() - since > 1:  # Each excuse cuts short one that a parallel call is due.
            self.excuse(since)


class AgentResult(NamedTuple):
    """How an agent's turn ended. Its usage and its trajectory are reported through the Job."""

    exit: AgentExit
    answer: str = ""
    detail: str | None = None
    nodes: tuple[NodeRun, ...] | None = None
    """The turns of a workflow's nodes."""


@dataclass(kw_only=True)
class Job:
    """One turn at a task. It holds nothing of the solution or the hidden tests."""

    instance_id: str
    repeat: int
    statement: str
    """The issue. In a workflow it comes with the node's prompt, its notes and any feedback."""
    role: str
    tools: tuple[str, ...]
    max_steps: int | None
    node: str
    sandbox: Sandbox
    deadline: Deadline
    stopped: StopToken
    secrets: Secrets
    notice: Callable[[str], None]
    on_charge: Callable[[float], None]
    check_budget: Callable[[], None] = lambda: None
    """Raises WorkRemains once the run has spent its `--max-cost`."""
    mcp_servers: "tuple[McpServer, ...]" = ()
    """Those that the task offers. The statement lists them too."""
    in_place: bool = False
    """Whether the result is the sandbox's whole state, and not a patch."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """For a Python function, the content of its agent's `files`, by path."""
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    messages: list[Message] = field(default_factory=list)
    over: bool = False
    logs: "AgentLogs | None" = field(default=None, repr=False)
    workspace: "Workspace | None" = field(default=None, repr=False)
    journal: File | None = field(default=None, repr=False)
    """A folder for the turns and the model calls that a retry need not repeat."""

    def run(self, command: str, *, timeout: float = math.inf, stdin: bytes = b"") -> Completed:
        """Run bash in the repository, in the task's own environment."""
        seconds = min(timeout, self._seconds_left())
        return self.sandbox.run(command, timeout=seconds, stdin=stdin, activate=True)

    def read(self, path: str) -> bytes:
        """A file of the sandbox, by its path from the repository."""
        command = f"cat -- {shlex.quote(path)}"
        done = self.sandbox.run(command, timeout=self._seconds_left(), keep_bytes=_MAX_READ_BYTES)
        if done.exit_code != 0 or done.truncated:
            raise OSError(f"{path} cannot be read: {done.text[-200:].strip()}")
        return done.output

    def write(self, path: str, content: str | bytes) -> None:
        name = shlex.quote(path)
        data = content.encode() if isinstance(content, str) else content
        command = f'mkdir -p -- "$(dirname -- {name})" && cat >{name}'
        done = self.sandbox.run(command, timeout=self._seconds_left(), stdin=data)
        if done.exit_code != 0:
            raise OSError(f"{path} cannot be written: {done.text[-200:].strip()}")

    def charge(
        self,
        cost_usd: float | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        *,
        paid_before: bool = False,
    ) -> None:
        """Add what a model call used. Leave out what is not known.

        With `paid_before`, an earlier attempt at the trial has counted its dollars as spent.
        """
        if not all(0 <= (each or 0) < 2**40 for each in (cost_usd, input_tokens, output_tokens)):
            raise ValueError("A cost or a token count has to be a number from 0 to 2**40.")
        self.cost_usd = added(self.cost_usd, cost_usd)
        self.input_tokens = added(self.input_tokens, input_tokens and int(input_tokens))
        self.output_tokens = added(self.output_tokens, output_tokens and int(output_tokens))
        if cost_usd and not paid_before:
            self.on_charge(cost_usd)

    def log(self, role: str, text: str, *, echo: bool = True, **details: Any) -> None:
        """Add a message to the trajectory, and with `echo` to the log that users follow."""
        hidden = self.secrets.hidden(text)
        self.messages.append(Message(node=self.node, role=role, text=hidden, **details))
        if self.logs and echo:
            self.logs.write(f"\n[{self.node} {role}]\n{text}\n".encode(errors="replace"))

    def keep(self, name: str, content: str | bytes) -> None:
        """Store a file with the trial, in its `logs` folder."""
        if self.logs:
            data = content.encode(errors="replace") if isinstance(content, str) else content
            self.logs.keep(name if self.node == "agent" else f"{self.node}/{name}", data)

    def _seconds_left(self) -> float:
        if self.over:
            raise Stopped
        return self.deadline.left


class AgentLogs:
    """What an agent prints and leaves, written as it comes and with no key in it.

    They are for reading, so a failure to write them never ends a turn.
    """

    def __init__(self, output: File, folder: File, secrets: Secrets) -> None:
        self._output, self._folder, self._secrets = output, folder, secrets
        self._room, self._open_line = _MAX_LOG_BYTES, b""
        self._lock = threading.Lock()

    def write(self, chunk: bytes) -> None:
        """Whole lines only, so that a key cannot slip through in two halves."""
        with self._lock, contextlib.suppress(OSError):
            if self._room <= 0:
                return
            self._room -= len(chunk)
            lines, end, self._open_line = (self._open_line + chunk).rpartition(b"\n")
            if self._room <= 0:
                end += b"[The rest is left out.]\n"
            if end:
                self._output.append(self._secrets.hidden_in_log(lines + end))

    def keep(self, name: str, content: bytes) -> None:
        inside = "/".join(part for part in name.split("/") if part not in ("", ".", ".."))
        with contextlib.suppress(OSError, ValueError):
            (self._folder / inside).write(self._secrets.hidden_in_log(content))


def added(total: Number | None, more: Number | None) -> Number | None:
    return total if more is None else more if total is None else total + more


def total(values: Iterable[Any]) -> Any:
    """The sum of the values that are known. None if none is."""
    return functools.reduce(added, values, None)
