"""Any program as an agent, in the sandbox or on this machine."""

import functools
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, Discriminator, Field, Tag, model_validator

from evoshard.agents.files import AgentWithFiles
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import VariableName
from evoshard.agents.program import GATEWAY_SETTINGS, Program, last_words, result_of
from evoshard.agents.snapshot import Snapshot
from evoshard.agents.sources import Sources, WatchedFile, file_digest, program_of, variable_facts
from evoshard.data import REPAIR
from evoshard.errors import Fault, Refused, TransientFault, listing
from evoshard.files.archives import unpack
from evoshard.files.rows import Cursor
from evoshard.redaction import is_secret
from evoshard.suites.tree import Tree

_READ_REPORTS = """\
[ -z "$(ls -A "$EVOSHARD_SCRATCH/logs" 2>&-)" ] || printf logs
echo; head -c 1000000 "$EVOSHARD_SCRATCH/usage.json" 2>&- || true
"""

_Values = dict[
    Annotated[str, Field(pattern=r"^\w+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]
]
# With the form told apart first, a mistake in a mapping is not also one in a list.
Env = Annotated[
    Annotated[tuple[VariableName, ...], Tag("names")] | Annotated[_Values, Tag("values")],
    Discriminator(lambda given: "values" if isinstance(given, dict) else "names"),
]


class _Usage(BaseModel):
    cost_usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    input_tokens: int | None = Field(None, ge=0, lt=2**50)
    output_tokens: int | None = Field(None, ge=0, lt=2**50)


class Command(AgentWithFiles, Program):
    """With a `model`, it has the gateway."""

    not_behaviour = Program.not_behaviour | {"secrets"}
    signals: ClassVar[bool] = True
    """Whether it can tell by its exit status that a failure is not its own."""

    type: Literal["command"] = "command"
    command: str = Field(min_length=1, pattern=r"^[^\x00]*$")
    """Bash, started in the repository."""
    where: Literal["sandbox", "host"] = "sandbox"
    """In the task's sandbox, or on this machine in a copy of the repository."""
    env: Env = ()
    """Its plain settings: values by name, or the names of our own variables."""
    secrets: tuple[VariableName, ...] = ()
    """The names of our own variables that hold keys. On the host it has them all."""
    network: bool = False
    """Whether its sandbox is online, for all nodes that share it."""

    _is_format_1: bool = False

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.on_host and self.network:
            raise ValueError("network is for where: sandbox. The host has its own; remove it.")
        if not self.model and (idle := self.model_fields_set & GATEWAY_SETTINGS):
            raise ValueError(
                f"{listing(sorted(idle))} is for the gateway. Turn that on with model."
            )
        for name, value in self._values.items():
            if is_secret(name) and len(value) >= 8:
                raise ValueError(f"env would store {name}. Export it, and list it under secrets.")
        return self

    @property
    def label(self) -> str:
        return f"{'host' if self.on_host else 'cmd'}:{self.command}"

    @property
    def on_host(self) -> bool:
        return self.where == "host"

    @property
    def needs_network(self) -> bool:
        return self.network

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (*self._given_names, *super().secret_names)

    def behaviour(self) -> object:
        return super().behaviour() if self.snapshot else (super().behaviour(), None)

    def versions(self) -> dict[str, str]:
        return super().versions() | ({"model": self.model} if self.model else {})

    def facts(self) -> dict[str, str]:
        code = {f"file {name}": file_digest(path) for name, path in self._sources.code.items()}
        passed = variable_facts(() if self._values else self.env)
        return super().facts() | code | self._sources.facts() | passed

    def check_unchanged(self) -> None:
        for file in self._watched:
            file.check()

    def unread(self, path: str) -> str | None:
        """For a file that the agent also gets by another way, which a study does not evolve."""
        own = self.files / path if self.files else None
        installed = self.packages.local_paths if self.packages else []
        if own and any(own.is_relative_to(each) for each in installed):
            return f"{path} is also installed, and edits reach only its copy in $EVOSHARD_FILES."
        if own in [each.resolve() for each in (self._sources.code | self._sources.files).values()]:
            return f"The command names {own} itself. Have it read $EVOSHARD_FILES/{path}."
        return None

    def as_in_format_1(self) -> Self:
        old = self.model_validate(self.settings() | {"gitignore": True})
        old._name, old._is_format_1 = self._name, True
        return old

    def check(self) -> list[str]:
        if unset := [name for name in self._given_names if name not in os.environ]:
            raise Refused(f"The agent is given {listing(unset)}, which is not set. Export it.")
        self.check_unchanged()
        notices = super().check()
        program = program_of(self.command)
        if self.packages and self.packages.pip and re.fullmatch(r"python[\d.]*", program):
            notices.append(
                f"The command's {program} is not the install's, and cannot import its packages. "
                "For those, start the script with $EVOSHARD_PYTHON."
            )
        return notices

    def start_check(self, *, in_repository: bool = True) -> str:
        """Bash that fails if the command does not parse, or its program is not found.

        Outside the repository, a program that is named by a relative path is not looked for.
        """
        check, program = f"bash -n -c {shlex.quote(self.command)}", program_of(self.command)
        is_relative = "/" in program and not program.startswith("/")
        if not program or (is_relative and not in_repository):
            return check
        return f"{check} && type -- {program} >/dev/null"

    def run(self, job: Job) -> AgentResult:
        env = {name: os.environ[name] for name in self._given_names} | self._values
        env["EVOSHARD_FILES"] = self._place
        done, gateway = self.run_program(job, self.command, env)
        _gather_reports(job, with_usage=not gateway)
        was_stopped = gateway and gateway.ending
        status = done.exit_code if self.signals and not was_stopped else None
        if status == os.EX_TEMPFAIL:
            told = last_words(job, done)
            raise TransientFault(f"The agent asked to be tried again (status 75): {told}")
        if status == os.EX_NOPERM:
            raise Refused(
                f"The agent says that it cannot work (status 77): {last_words(job, done)}\n"
                "Mend that, and run the same command again."
            )
        return result_of(job, done, gateway, done.text)

    @property
    def _given_names(self) -> tuple[str, ...]:
        return (*self.secrets, *(() if self._values else self.env))

    @property
    def _values(self) -> dict[str, str]:
        return self.env if isinstance(self.env, dict) else {}

    def _list_files(self) -> Tree | None:
        tree = super()._list_files()
        return tree.former if tree and self._is_format_1 else tree

    @functools.cached_property
    def _sources(self) -> Sources:
        """What it names on this machine. That cannot be frozen, so it is watched."""
        sources = Sources()
        sources.add_command(self.command, on_host=self.on_host)
        return sources

    @functools.cached_property
    def _watched(self) -> list[WatchedFile]:
        return [
            WatchedFile(path)
            for path in (*self._sources.files.values(), *self._sources.code.values())
        ]


class NodeCommand(Command):
    """The command of a gate or an FnNode, such as a test runner, whose statuses are its own."""

    signals = False


class Repair(Command):
    """The demo's agent, which searches for a small edit that makes the visible tests pass."""

    type: Literal["repair"] = "repair"  # type: ignore[assignment]
    command: str = "PYTHONPATH=$EVOSHARD_FILES/.. PYTHONHASHSEED=0 exec python -B -m repair"

    @property
    def label(self) -> str:
        return "repair"

    @property
    def is_free(self) -> bool:
        return True

    @functools.cached_property
    def snapshot(self) -> Snapshot | None:
        """Its own code, unless `files` has another version of that."""
        if self.files and not self._tree:
            return Snapshot.read(self.files)
        return Snapshot(REPAIR.name, (self._tree or Tree(REPAIR, ignoring=False)).archive())


def _gather_reports(job: Job, *, with_usage: bool) -> None:
    """Take what the command left in `$EVOSHARD_USAGE` and `$EVOSHARD_LOGS`."""
    sandbox, folder = job.sandbox, f"{job.sandbox.scratch}/logs"
    done = sandbox.retrying(lambda: sandbox.run(_READ_REPORTS, timeout=60))
    has_logs, _, usage = done.text.partition("\n") if done.exit_code == 0 else ("", "", "")
    if with_usage and usage:
        _charge(job, usage)
    if job.logs:
        job.logs.write(b"\n")
    if not has_logs:
        return
    try:
        for entry in unpack(sandbox.retrying(lambda: sandbox.download([folder]))):
            job.keep(entry.name.removeprefix(folder), entry.content)
    except (OverflowError, Fault) as error:  # A paid turn is not given up for its logs.
        job.notice(f"The agent's $EVOSHARD_LOGS were not kept. {error}")


def _charge(job: Job, text: str) -> None:
    """Add up JSON objects of usage."""
    cursor = Cursor(text, Path("$EVOSHARD_USAGE"))
    try:
        while not cursor.at_end():
            if not (usage := _Usage.model_validate(cursor.value()).model_dump(exclude_unset=True)):
                raise ValueError
            job.charge(**usage)
    except (ValueError, Refused):
        job.notice(
            "The agent wrote something other than JSON objects with cost_usd, input_tokens and "
            "output_tokens to $EVOSHARD_USAGE. That part is not counted."
        )
