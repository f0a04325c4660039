"""Runs a coding agent's own program on this machine, and follows its events as they come."""

import contextlib
import dataclasses
import functools
import json
import shlex
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import IO, Any, ClassVar, Self

from evoshard.agents.job import AgentResult, Deadline, Job
from evoshard.agents.llm import PROBE, pause_after
from evoshard.agents.program import run_command
from evoshard.agents.provider_errors import ProviderError
from evoshard.errors import Refused, TransientFault
from evoshard.sandboxes.base import Completed
from evoshard.threads import in_background

Event = dict[str, Any]

_POLL_SECONDS = 0.2
_SECONDS_TO_REPORT = 10.0
_CONTINUE = "The connection was lost. Continue with the task."


class Session(ABC):
    """One conversation of Claude Code or Codex CLI. It outlives the program's process."""

    title: ClassVar[str]

    def __init__(self, job: Job, patience: float) -> None:
        self.job, self._patience = job, patience
        self.folder = Path(tempfile.mkdtemp(dir=job.sandbox.scratch))
        self.starts = 0
        """How many times the program was started. After the first, it resumes."""
        self.calls = 0
        """The model calls that were answered."""
        self.answer = ""
        self.outcome: AgentResult | ProviderError | None = None
        """How the program said that it ended."""
        self.retrying: ProviderError | None = None
        """The error after which the program is trying again by itself."""
        self._outage_start: float | None = None
        self._tries = 0
        self._files: dict[Path, IO[bytes]] = {}

    @abstractmethod
    def command(self) -> tuple[list[str], dict[str, str]]:
        """The words and the variables with which to start or resume the program."""

    @abstractmethod
    def read(self, events: Iterable[Event]) -> None:
        """Log and charge what the program's new events tell, and set the attributes above."""

    def may_be_too_large(self, error: ProviderError) -> bool:
        """Whether the program has dropped the words that would tell this from a rate limit."""
        return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._files.values():
            file.close()

    @classmethod
    def refusal(cls, cause: str) -> Refused:
        return Refused(
            f"{cls.title} cannot work: {cause.rstrip('.')}. Check its login, credit, model and "
            "version. Then run it again, with a new --out if its settings change."
        )

    def take_turn(self, prompt: str, new_session: Callable[[], "Session"]) -> AgentResult:
        """Work on the prompt, through any outage. Raises Refused or TransientFault as mini does."""
        while isinstance(error := self._run(prompt), ProviderError):
            kind = error.kind
            if kind == "temporary" and self._wait(error):
                prompt = _CONTINUE if self.calls else prompt
                continue
            if kind == "too_large" or (self.may_be_too_large(error) and _answers(new_session())):
                detail = f"The conversation grew too large: {error.message}."
                return AgentResult("limit", self.answer, detail)
            if kind == "temporary":
                raise TransientFault(f"{self.title}'s provider stayed unavailable: {error.message}")
            if kind == "rejected" and (self.calls or _answers(new_session())):
                detail = f"The conversation was rejected: {error.message}."
                return AgentResult("crashed", self.answer, detail)
            raise self.refusal(error.message)
        return error

    def count_call(self) -> None:
        """Note that the provider has answered, which ends any outage."""
        self.calls += 1
        self.retrying, self._outage_start, self._tries = None, None, 0

    def new_events(self, path: Path) -> Iterator[Event]:
        """Those in the whole lines that the file has gained. It stays readable once removed."""
        if path not in self._files:
            try:
                self._files[path] = path.open("rb")
            except FileNotFoundError:  # The run was stopped, and the sandbox removed.
                return
        file = self._files[path]
        while (line := file.readline()).endswith(b"\n"):
            yield from parse_events([line])
        file.seek(-len(line), 1)

    def _run(self, prompt: str) -> AgentResult | ProviderError:
        """Start the program, and follow it until it ends or has to be stopped."""
        deadline, (words, env) = self.job.deadline, self.command()
        self.starts, self.outcome, self.retrying = self.starts + 1, None, None
        events, pid = self.folder / f"events-{self.starts}.jsonl", self.folder / "pid"
        self._files[events] = events.open("w+b")
        script = (
            f"echo $$ >{shlex.quote(str(pid))}\n"
            f'exec {shlex.join(words)} <"$EVOSHARD_STATEMENT" >{shlex.quote(str(events))}'
        )
        # The deadline moves during an outage, so it is kept here and not by the sandbox.
        untimed = dataclasses.replace(self.job, statement=prompt, deadline=Deadline(None))
        self.job.log("user", prompt)
        running = in_background(functools.partial(run_command, untimed, script, env))
        cut_short: AgentResult | ProviderError | None = None
        polled = time.monotonic()
        while not cut_short and not wait([running], _POLL_SECONDS).done:
            self.read(self.new_events(events))
            if self.retrying or self._outage_start:
                if self._patience_left():
                    deadline.excuse(polled)
                else:
                    cut_short = self.retrying
            polled = time.monotonic()
            if not deadline.left:
                cut_short = AgentResult("timeout", self.answer)
        try:
            if cut_short:
                self._interrupt(running, pid)
            done = running.result()
        finally:
            self.read(self.new_events(events))
        said = self.job.secrets.hidden(done.text).strip()
        if not cut_short and not self._files[events].tell():
            raise self.refusal(said[-400:] or f"it exited with {done.exit_code}")
        died = f"It exited with status {done.exit_code}. {said[-300:]}".strip()
        return cut_short or self.outcome or AgentResult("crashed", self.answer, died)

    def _interrupt(self, running: Future[Completed], pid: Path) -> None:
        """Ctrl-C first, after which the program reports what it has spent."""
        self.job.sandbox.run(f'kill -INT "$(cat {shlex.quote(str(pid))})"', timeout=60)
        wait([running], _SECONDS_TO_REPORT)
        self.job.sandbox.end_processes()

    def _patience_left(self) -> float:
        self._outage_start = self._outage_start or time.monotonic()
        return max(self._outage_start + self._patience - time.monotonic(), 0)

    def _wait(self, error: ProviderError) -> bool:
        """Pause off the agent's clock. False if the outage has lasted too long for that."""
        self._tries += 1
        since, pause = time.monotonic(), pause_after(error, self._tries)
        if pause > self._patience_left():
            return False
        if self._tries == 3:
            self.job.notice(f"{self.title}'s provider is unavailable, so its calls are waiting.")
        self.job.stopped.sleep(pause)
        self.job.deadline.excuse(since)
        return True


def _answers(session: Session) -> bool:
    """Whether the provider answers a harmless request. Raises if it is down."""
    with session:
        result = session._run(PROBE)
    if not session.calls and isinstance(result, ProviderError) and result.kind == "temporary":
        raise TransientFault(f"{session.title}'s provider is unavailable: {result.message}")
    return bool(session.calls)


def parse_events(lines: Iterable[str | bytes]) -> Iterator[Event]:
    for line in lines:
        with contextlib.suppress(ValueError):
            if isinstance(event := json.loads(line), dict) and "type" in event:
                yield event
