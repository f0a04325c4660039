"""`task.toml`, as far as it bears on a result."""

import contextlib
import ipaddress
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from evoshard.errors import Refused, suggestion
from evoshard.files.settings import validated
from evoshard.files.text import MAX_SETTINGS_BYTES, read_text
from evoshard.sandboxes.specs import Services
from evoshard.suites.base import McpServer


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _host(text: str) -> str:
    host = text.strip().lower().rstrip(".")
    with contextlib.suppress(ValueError):
        return (ipaddress.ip_network if "/" in host else ipaddress.ip_address)(host).compressed
    if not re.fullmatch(r"(\*\.)?[a-z0-9][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*)*", host):
        raise ValueError(
            f"{text!r:.60} is no host. Write a name such as *.example.org, an address or a range, "
            "with no port or path."
        )
    return host


def _plain_path(text: str) -> str:
    if not (path := PurePosixPath(text)).name or ".." in path.parts:
        raise ValueError(f"{text!r:.60} names no file or folder. Write its path without `..`.")
    return str(path)


def _step_name(text: str) -> str:
    if not text.strip(". ") or re.search(r"[/\\\x00-\x1f]", text):
        raise ValueError(f"{text!r:.60} cannot name a step. Give the name of a folder in steps/.")
    return text


Seconds = Annotated[float, Field(gt=0, le=30 * 24 * 3600)]
Pause = Annotated[float, Field(ge=0, le=24 * 3600)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Variables = dict[Annotated[str, Field(pattern=r"^[^\x00=]+$")], Text]
Mode = Annotated[Literal["public", "no-network", "allowlist"], BeforeValidator(_lower_case)]


class Network(NamedTuple):
    """What a phase can reach: everything, or else these hosts."""

    online: bool
    hosts: tuple[str, ...] = ()


class _Table(BaseModel):
    """Harbor passes over keys that it does not know, so published tasks have them."""

    model_config = ConfigDict(
        extra="allow", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    def unknown_keys(self, prefix: str = "") -> Iterator[str]:
        for key in self.model_extra or ():
            yield f"{prefix}{key}{suggestion(key, type(self).model_fields)}"
        for name, value in self:
            for each in value if isinstance(value, tuple) else [value]:
                if isinstance(each, _Table):
                    yield from each.unknown_keys(f"{prefix}{name}.")

    def known(self) -> dict[str, Any]:
        return self.model_dump(include=set(type(self).model_fields))


class _Phase(_Table):
    network_mode: Mode | None = None
    allowed_hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = ()

    @model_validator(mode="after")
    def _hosts_have_their_mode(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts takes network_mode = "allowlist". Set that beside it.')
        return self


class AgentTable(_Phase):
    timeout_sec: Seconds | None = None
    user: Text = ""


class Artifact(_Table):
    source: Annotated[Text, AfterValidator(_plain_path)]
    destination: Text = ""
    exclude: tuple[Text, ...] = ()
    service: Text = Services.MAIN

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value


class Hook(_Table):
    command: Text
    service: Text = Services.MAIN
    timeout_sec: Seconds = 60
    user: Text = ""


class Healthcheck(_Table):
    command: Text
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: int = 3


class EnvironmentTable(_Phase):
    docker_image: Text = ""
    build_timeout_sec: Seconds = 600
    os: Annotated[Literal["linux", "windows"], BeforeValidator(_lower_case)] = "linux"
    cpus: float | None = Field(None, ge=0.01)
    memory_mb: int | None = Field(None, ge=6, lt=2**40)
    workdir: str = Field("", pattern=r"^(/[^\x00]*)?$")
    env: Variables = {}
    healthcheck: Healthcheck | None = None
    allow_internet: bool = True
    gpus: int = 0
    gpu_types: Any = None
    tpu: Any = None
    mcp_servers: tuple[McpServer, ...] = ()
    skills_dir: Any = None
    storage_mb: Any = None
    storage: Any = None

    @model_validator(mode="before")
    @classmethod
    def _with_older_memory(cls, values: Any) -> Any:
        if not isinstance(values, dict) or "memory" not in values:
            return values
        values = dict(values)
        given = values.pop("memory")
        if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmg])", str(_lower_case(given)))):
            raise ValueError(f"memory is {given!r:.40}. Write memory_mb, such as 2048.")
        megabytes = int(float(match[1]) * 1024 ** ("kmg".index(match[2]) - 1))
        if values.setdefault("memory_mb", megabytes) != megabytes:
            raise ValueError("memory and memory_mb disagree. Remove memory.")
        return values


class VerifierTable(_Phase):
    timeout_sec: Seconds = 600
    user: Text = ""
    env: Variables = {}
    environment_mode: Annotated[
        Literal["shared", "separate"] | None, BeforeValidator(_lower_case)
    ] = None
    environment: EnvironmentTable | None = None
    collect: tuple[Hook, ...] = ()

    @model_validator(mode="after")
    def _has_one_mode(self) -> Self:
        if self.environment and self.environment_mode == "shared":
            raise ValueError('a "shared" verifier has no environment of its own. Remove one.')
        return self

    @property
    def is_separate(self) -> bool:
        return self.environment_mode == "separate" or bool(self.environment)


class StepTable(_Table):
    name: Annotated[str, AfterValidator(_step_name)]
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: tuple[Artifact, ...] = ()


class SolutionTable(_Table):
    env: Variables = {}


class Settings(_Table):
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    environment: EnvironmentTable = EnvironmentTable.model_validate({})
    solution: SolutionTable = SolutionTable()
    metadata: dict[str, Any] = {}
    steps: tuple[StepTable, ...] = ()
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    schema_version: Any = None
    version: Any = None
    task: Any = None
    source: Any = None
    artifacts: tuple[Artifact, ...] = ()

    @model_validator(mode="after")
    def _steps_differ(self) -> Self:
        if len({each.name.casefold() for each in self.steps}) < len(self.steps):
            raise ValueError("two steps have the same name. Rename one.")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = tomllib.loads(read_text(path, MAX_SETTINGS_BYTES))
        except ValueError as error:
            raise Refused(f"{path} is not valid TOML: {error}. Correct it.") from None
        except RecursionError:
            raise Refused(f"{path} is nested too deeply. Flatten it.") from None
        return validated(cls, values, str(path))

    def network(self, phase: _Phase) -> Network:
        deciding = phase if phase.network_mode else self.environment
        if not deciding.network_mode:
            return Network(self.environment.allow_internet)
        return Network(deciding.network_mode == "public", deciding.allowed_hosts)

    def is_online(self, phase: _Phase) -> bool:
        return self.network(phase).online

    def networks(self) -> set[Network]:
        """All that the agent's container has in turn."""
        if self.steps:
            return {each for step in self.steps for each in self.of_step(step).networks()}
        phases = [self.environment, self.agent]
        if not self.verifier.is_separate:
            phases.append(self.verifier)
        return set(map(self.network, phases))

    def of_step(self, step: StepTable) -> Self:
        """Those of a task that had only this step. As in Harbor, its tests' limit is its own."""
        own, shared = step.verifier, self.verifier
        is_separate = (own if own.environment_mode or own.environment else shared).is_separate
        verifier = {
            "timeout_sec": own.timeout_sec,
            "env": shared.env | own.env,
            "environment_mode": "separate" if is_separate else "shared",
            "environment": (own.environment or shared.environment) if is_separate else None,
            "collect": shared.collect + own.collect,
        }
        changes = {
            "agent": self.agent.model_copy(update=_overrides(step.agent)),
            "verifier": shared.model_copy(update=_overrides(own) | verifier),
            "artifacts": self.artifacts + step.artifacts,
            "steps": (),
        }
        return self.model_copy(update=changes)

    def of_verifier(self, docker_image: str) -> Self:
        """Those of a separate verifier's container. Harbor runs no health check in it."""
        verifier = self.verifier
        place = {"docker_image": docker_image, "healthcheck": None, "mcp_servers": ()}
        alone = {"environment_mode": None, "environment": None, "collect": ()}
        changes = {
            "environment": (verifier.environment or self.environment).model_copy(update=place),
            "agent": AgentTable(user=verifier.user),
            "verifier": verifier.model_copy(update=alone),
        }
        return self.model_copy(update=changes)

    def unsupported(self) -> list[str]:
        """The names of what it asks for that evoshard does not run."""
        environment = self.environment
        asked = {
            "GPUs": environment.gpus > 0,
            "a TPU": environment.tpu,
            "agent skills (skills_dir)": environment.skills_dir,
            "Windows": environment.os == "windows",
        }
        return [name for name, value in asked.items() if value]

    def behaviour(self) -> tuple[object, ...]:
        """All in it that shapes a trial, however it was spelled."""
        agent, verifier, environment = self.agent, self.verifier, self.environment
        kept = {"docker_image", "cpus", "memory_mb", "workdir", "env"}
        phases = environment, agent, verifier
        # These count only where they are used, so that other tasks keep their digests.
        rarer = (
            {n: hosts for n, each in enumerate(phases) if (hosts := self.network(each).hosts)},
            [each.model_dump() for each in environment.mcp_servers],
            [each.known() for each in verifier.collect],
            [each.known() for each in self.artifacts if verifier.is_separate],
            [
                (each.name, each.min_reward, each.healthcheck and each.healthcheck.known())
                for each in self.steps
            ],
            self.steps and self.multi_step_reward_strategy,
        )
        return (
            [(each.timeout_sec, each.user) for each in (agent, verifier)],
            [self.is_online(each) for each in phases],
            environment.model_dump(include=kept),
            environment.healthcheck and environment.healthcheck.known(),
            verifier.env,
            self.solution.env,
            *(rarer if any(rarer) else ()),
        )


def _overrides(phase: AgentTable | VerifierTable) -> dict[str, object]:
    """What a step says in place of its task."""
    names = [name for name in ("timeout_sec", "user") if getattr(phase, name)]
    if phase.network_mode:
        names += ["network_mode", "allowed_hosts"]
    return {name: getattr(phase, name) for name in names}
