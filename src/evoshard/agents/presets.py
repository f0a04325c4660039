"""Claude Code and Codex CLI as agents.

On the host they have the user's login and nothing else. In the sandbox they have the gateway.
"""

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
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from evoshard.agents import claude_session, codex_session
from evoshard.agents.briefs import with_tools
from evoshard.agents.claude_session import ClaudeSession, isolating_flags
from evoshard.agents.codex_session import CodexSession, isolating_variables
from evoshard.agents.guidance import Guided
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.prices import PRICES_REMEDY, Prices
from evoshard.agents.program import Program, last_words, result_of
from evoshard.agents.session import Session, parse_events
from evoshard.errors import Refused, listing
from evoshard.files import atomic
from evoshard.files.stored import digest, home
from evoshard.installs.install import Install
from evoshard.installs.packages import HOST
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import Sandbox

_QUESTION_SECONDS = 120


class Preset(Guided, Program):
    """The settings that both programs share."""

    needs_instructions = True
    not_behaviour = Program.not_behaviour | {"program"}
    session_type: ClassVar[type[Session]]
    sandbox_settings: ClassVar[set[str]] = {"install", "api_base", "api_key_env", "web_search"}
    npm_package: ClassVar[str]
    provider: ClassVar[str]

    type: str
    program: str
    """The executable to run."""
    where: Literal["host", "sandbox"] = "host"
    """On this machine in a copy of the repository, or in the task's sandbox."""
    model: str | None = None
    """By default the program's own choice."""
    arguments: tuple[str, ...] = ()
    """More flags, after ours."""

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        given = self.model_dump(exclude_unset=True).keys()
        if self.on_host and (idle := given & self.sandbox_settings):
            raise ValueError(f"{listing(sorted(idle))} is for where: sandbox. Add that.")
        if self.api_base and not self.model:
            raise ValueError("api_base needs a model. Name the one that it serves.")
        return self

    @property
    def label(self) -> str:
        return f"{self.type}:{self.model}" if self.model else self.type

    @property
    def on_host(self) -> bool:
        return self.where == "host"

    @functools.cached_property
    def wanted(self) -> Install | None:
        """Unless told otherwise, the sandbox gets the program that this machine has."""
        if self.on_host or self.packages:
            return self.packages
        program = Path(self._on_path()).resolve()
        with program.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                raise Refused(
                    f"{program} is not a Linux program that runs by itself, so it cannot go into a "
                    f'sandbox. Add `install: {{npm: ["{self.npm_package}"]}}` to the agent\'s file.'
                )
        return Install(folder=_copied_alone(program, self._name_in_bin))

    @property
    def served_model(self) -> str | None:
        if self.on_host:
            return None
        name = self.resolved_model.removesuffix("[1m]")
        return name if "/" in name or self.api_base else f"{self.provider}/{name}"

    @property
    def executable(self) -> str:
        if not self.built:
            return self._on_path()
        if self._name_in_bin not in self.built.programs:
            raise Refused(
                f"install has no program {self._name_in_bin}, but only "
                f"{listing(self.built.programs) or 'its Python'}. Name it as `program`."
            )
        return str(self.built.folder / "bin" / self._name_in_bin)

    @property
    def _name_in_bin(self) -> str:
        return Path(self.program).name

    @property
    def _runs_here(self) -> bool:
        return not self.built or self.built.platform == HOST

    def _on_path(self) -> str:
        if not (path := shutil.which(self.program)):
            raise Refused(
                f"{self.program} is not on the PATH. Install {self.session_type.title}, "
                "or give `program` in an agent file."
            )
        return str(Path(path).absolute())

    @functools.cached_property
    def resolved_model(self) -> str:
        """The model that it will call, also if the settings name none, or only an alias."""
        if self.model and not self.on_host and ("/" in self.model or not self._runs_here):
            return self.model
        if not self._runs_here:
            raise Refused(f"{self.label} is installed for another platform. Name its model.")
        with tempfile.TemporaryDirectory() as folder:
            return self._resolve_model(Path(folder))

    @functools.cached_property
    def known_prices(self) -> Prices | None:
        return self.prices or Prices.listed(self.resolved_model)

    def versions(self) -> dict[str, str]:
        own = {"model": self.resolved_model, "prompt": self.prompt_name} | super().versions()
        if not self._runs_here:
            return own
        printed = self._ask(["--version"])
        version = match[0] if (match := re.search(r"\d+\.\d+\S*", printed)) else printed.strip()
        name = type(self).model_fields["program"].default
        return {name: version} | own

    def check(self) -> list[str]:
        _ = self.executable, self.known_prices  # Slow, so not on the agent's clock.
        if not self.on_host:
            return super().check()
        notices = self.check_files()
        if unpriced := self.unpriced():
            notices.append(f"The cost will be null. {unpriced}")
        return notices

    @property
    def variables(self) -> dict[str, str]:
        """For `run_command`, wherever it works."""
        return {"EVOSHARD_FILES": self._place}

    def guidance_in(self, sandbox: Sandbox) -> str:
        """The folder that has its instructions and skills in the form that its program reads."""
        return f"{self.files_in(sandbox)}.{self.type}"

    def _run_in_sandbox(
        self, job: Job, words: list[str], variables: str, max_calls: int | None
    ) -> AgentResult:
        """The gateway sees all that a Session would read from the program's events.

        `variables` is bash, in which `$own` is a new folder for the program's own files.
        """
        command = (
            'own=$EVOSHARD_SCRATCH/program; rm -rf "$own"; mkdir "$own"\n'
            f'{variables} exec "$EVOSHARD_BIN"/{shlex.quote(self._name_in_bin)} {" ".join(words)} '
            f'{shlex.join(self.arguments)} <"$EVOSHARD_STATEMENT"'
        )
        done, gateway = self.run_program(job, command, self.variables, max_calls)
        assert gateway
        if done.exit_code and not gateway.requests:
            cause = last_words(job, done) or f"it exited with {done.exit_code}"
            raise self.session_type.refusal(cause)
        return result_of(job, done, gateway, gateway.answer)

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
    npm_package, provider = "@anthropic-ai/claude-code", "anthropic"
    instruction_names = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")

    type: Literal["claude-code"] = "claude-code"
    program: str = "claude"
    max_steps: int = Field(250, ge=1)
    """Model calls in one turn, unless the node sets its own."""

    def install(self, sandbox: Sandbox) -> None:
        super().install(sandbox)
        claude_session.add_guidance(self, sandbox)

    def run(self, job: Job) -> AgentResult:
        job.statement = self.prompted(job)
        if not self.on_host:
            words, variables = claude_session.in_sandbox(self, job)
            return self._run_in_sandbox(job, words, variables, job.max_steps or self.max_steps)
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
    sandbox_settings = Preset.sandbox_settings | {"max_cost"}
    npm_package, provider = "@openai/codex", "openai"

    type: Literal["codex"] = "codex"
    program: str = "codex"

    @property
    def model_in_arguments(self) -> str | None:
        flag = r"""(?:^| )(?:(?:-m|--model)[ =]'?|(?:-c|--config)[ =]'?model ?= ?"?)([^\s'"]+)"""
        named = re.findall(flag, shlex.join(self.arguments))
        return named[-1] if named and not self.model else None

    def unpriced(self) -> str | None:
        if self.known_prices or not self.on_host:
            return super().unpriced()
        return (
            f"Codex CLI reports only tokens, and no price is known for {self.resolved_model}. "
            f"{PRICES_REMEDY} evoshard[mini] brings a list of common models."
        )

    def install(self, sandbox: Sandbox) -> None:
        super().install(sandbox)
        if instructions := self.instructions_with_skills(sandbox):
            sandbox.upload({"AGENTS.md": instructions}, self.guidance_in(sandbox))

    def run(self, job: Job) -> AgentResult:
        job.statement = self.prompted(job)
        if not self.on_host:
            job.statement = with_tools(job)
            words, variables = codex_session.in_sandbox(self, job)
            return self._run_in_sandbox(job, words, variables, job.max_steps)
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


def _copied_alone(program: Path, name: str) -> Path:
    """A folder with nothing but the program, under this name, and the helpers that come with it."""
    helpers = [*program.parent.glob(f"{name}-*"), *program.parent.parent.glob(f"{name}-path/*")]
    files = {name: program} | {each.name: each for each in helpers}
    files = {key: path for key, path in files.items() if path.is_file()}
    stamps = [(key, str(path), path.stat().st_mtime_ns) for key, path in sorted(files.items())]
    folder = home().resolve() / "programs" / digest(stamps)[:24]
    return atomic.fill_cache(
        folder, lambda draft: [shutil.copy(path, draft / key) for key, path in files.items()]
    )
