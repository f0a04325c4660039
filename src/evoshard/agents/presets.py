"""Claude Code and Codex CLI as agents. They run here, with the user's login and nothing else."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from evoshard.agents.base import Agent
from evoshard.agents.briefs import with_tools
from evoshard.agents.claude_session import ClaudeSession, isolating_flags
from evoshard.agents.codex_session import CodexSession, isolating_variables
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.prices import PRICES_REMEDY, Prices
from evoshard.agents.session import Session, parse_events
from evoshard.errors import Refused
from evoshard.redaction import Secrets

_QUESTION_SECONDS = 120


class Preset(Agent):
    """The settings that both programs share."""

    needs_instructions = True
    is_user_code = False
    not_behaviour = frozenset({"program", "prices", "patience"})
    session_type: ClassVar[type[Session]]

    type: str
    program: str
    model: str | None = None
    arguments: tuple[str, ...] = ()
    """More flags, after ours."""
    prices: Prices | None = None
    patience: float = Field(900, ge=0)
    """Seconds for which it waits out an outage or a rate limit."""

    @property
    def label(self) -> str:
        return f"{self.type}:{self.model}" if self.model else self.type

    @property
    def on_host(self) -> bool:
        return True

    @functools.cached_property
    def executable(self) -> str:
        if not (path := shutil.which(self.program)):
            raise Refused(
                f"{self.program} is not on the PATH. Install {self.session_type.title}, "
                "or give `program` in an agent file."
            )
        return str(Path(path).absolute())

    @functools.cached_property
    def resolved_model(self) -> str:
        """The model that it will call, also if the settings name none, or only an alias."""
        with tempfile.TemporaryDirectory() as folder:
            return self._resolve_model(Path(folder))

    @functools.cached_property
    def known_prices(self) -> Prices | None:
        return self.prices or Prices.listed(self.resolved_model)

    def versions(self) -> dict[str, str]:
        printed = self._ask(["--version"])
        version = match[0] if (match := re.search(r"\d+\.\d+\S*", printed)) else printed.strip()
        name = type(self).model_fields["program"].default
        return {name: version, "model": self.resolved_model, "prompt": "evoshard's"}

    def unpriced(self) -> str | None:
        """Why its calls could go uncharged, with the remedy; None if all are charged."""
        return None

    def check(self) -> list[str]:
        _ = self.executable, self.known_prices  # Slow, so not on the agent's clock.
        unpriced = self.unpriced()
        return [f"The cost will be null. {unpriced}"] if unpriced else []

    @abstractmethod
    def _resolve_model(self, folder: Path) -> str:
        """`folder` is empty, and is removed afterwards."""

    def _ask(
        self,
        words: list[str],
        folder: Path | None = None,
        stdin: str = "",
        variables: dict[str, str] | None = None,
    ) -> str:
        """What the program prints for a question that calls no model."""
        try:
            done = subprocess.run(
                [self.executable, *words],
                input=stdin,
                cwd=folder,
                env=os.environ | (variables or {}),
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_QUESTION_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise self.session_type.refusal(Secrets().hidden(str(error))) from None
        if not done.stdout.strip():
            cause = Secrets().hidden(done.stderr).strip()[-400:]
            raise self.session_type.refusal(cause or f"it exited with {done.returncode}")
        return done.stdout


class ClaudeCode(Preset):
    session_type = ClaudeSession

    type: Literal["claude-code"] = "claude-code"
    program: str = "claude"
    max_steps: int = Field(250, ge=1)
    max_cost: float = Field(3, gt=0)

    def run(self, job: Job) -> AgentResult:
        with ClaudeSession(self, job) as session:
            return session.take_turn(job.statement, lambda: ClaudeSession(self, job))

    def _resolve_model(self, folder: Path) -> str:
        """It answers /cost by itself, and names its model first."""
        words = [*isolating_flags(folder), "--no-session-persistence"]
        words += [*(("--model", self.model) if self.model else ()), *self.arguments]
        printed = self._ask(words, folder, "/cost")
        for event in parse_events(printed.split("\n")):
            if event.get("subtype") == "init" and event.get("model"):
                return str(event["model"])
        raise ClaudeSession.refusal(Secrets().hidden(printed).strip()[-400:])


class Codex(Preset):
    session_type = CodexSession

    type: Literal["codex"] = "codex"
    program: str = "codex"

    @property
    def model_in_arguments(self) -> str | None:
        flag = r"""(?:^| )(?:(?:-m|--model)[ =]'?|(?:-c|--config)[ =]'?model ?= ?"?)([^\s'"]+)"""
        named = re.findall(flag, shlex.join(self.arguments))
        return named[-1] if named and not self.model else None

    def unpriced(self) -> str | None:
        if self.known_prices:
            return None
        return (
            f"Codex CLI reports only tokens, and no price is known for {self.resolved_model}. "
            f"{PRICES_REMEDY} evoshard[mini] brings a list of common models."
        )

    def run(self, job: Job) -> AgentResult:
        if job.max_steps:
            job.notice("Codex CLI has no limit on steps, so max_steps does not hold for it.")
        with CodexSession(self, job) as session:
            return session.take_turn(with_tools(job), lambda: CodexSession(self, job))

    def _resolve_model(self, folder: Path) -> str:
        """Its default is the first model that its catalog offers."""
        if named := self.model or self.model_in_arguments:
            return named
        printed = self._ask(["debug", "models"], folder, variables=isolating_variables(folder))
        try:
            offered = [
                each for each in json.loads(printed)["models"] if each["visibility"] == "list"
            ]
            return str(min(offered, key=lambda each: each["priority"])["slug"])
        except (ValueError, KeyError, TypeError):
            raise Refused("Codex CLI does not tell its default model. Write codex:MODEL.") from None
