"""`task.toml`, as far as it bears on a result."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from evoshard.errors import Refused, suggestion
from evoshard.files.settings import validated
from evoshard.files.text import MAX_SETTINGS_BYTES, read_text
from evoshard.suites.harbor.variables import asked_for


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Seconds = Annotated[float, Field(gt=0, le=30 * 24 * 3600)]
Pause = Annotated[float, Field(ge=0, le=24 * 3600)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Variables = dict[Annotated[str, Field(pattern=r"^[^\x00=]+$")], Text]
Network = Annotated[Literal["public", "no-network", "allowlist"], BeforeValidator(_lower_case)]


class _Table(BaseModel):
    """Harbor passes over keys that it does not know, so published tasks have them."""

    model_config = ConfigDict(
        extra="allow", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    def unknown_keys(self, prefix: str = "") -> Iterator[str]:
        for key in self.model_extra or ():
            yield f"{prefix}{key}{suggestion(key, type(self).model_fields)}"
        for name, value in self:
            if isinstance(value, _Table):
                yield from value.unknown_keys(f"{prefix}{name}.")


class _Phase(_Table):
    network_mode: Network | None = None
    allowed_hosts: Any = None


class AgentTable(_Phase):
    timeout_sec: Seconds | None = None
    user: Text = ""


class VerifierTable(_Phase):
    timeout_sec: Seconds = 600
    user: Text = ""
    env: Variables = {}
    environment_mode: Annotated[Literal["shared", "separate"], BeforeValidator(_lower_case)] = (
        "shared"
    )
    environment: Any = None
    collect: Any = None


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
    mcp_servers: Any = None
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


class SolutionTable(_Table):
    env: Variables = {}


class Settings(_Table):
    agent: AgentTable = AgentTable()
    verifier: VerifierTable = VerifierTable()
    environment: EnvironmentTable = EnvironmentTable.model_validate({})
    solution: SolutionTable = SolutionTable()
    metadata: dict[str, Any] = {}
    steps: Any = None
    multi_step_reward_strategy: Any = None
    schema_version: Any = None
    version: Any = None
    task: Any = None
    source: Any = None
    artifacts: Any = None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = tomllib.loads(read_text(path, MAX_SETTINGS_BYTES))
        except ValueError as error:
            raise Refused(f"{path} is not valid TOML: {error}. Correct it.") from None
        except RecursionError:
            raise Refused(f"{path} is nested too deeply. Flatten it.") from None
        return validated(cls, values, str(path))

    def is_online(self, phase: _Phase) -> bool:
        older = "public" if self.environment.allow_internet else "no-network"
        return (phase.network_mode or self.environment.network_mode or older) == "public"

    def variables_asked_for(self) -> list[str]:
        return asked_for(*(each.env for each in (self.environment, self.verifier, self.solution)))

    def unsupported(self) -> list[str]:
        """The names of what it asks for that evoshard does not run."""
        environment, verifier = self.environment, self.verifier
        phases = environment, self.agent, verifier
        asked = {
            "several steps ([[steps]])": self.steps,
            "a network allow-list": any(
                each.network_mode == "allowlist" or each.allowed_hosts for each in phases
            ),
            "GPUs": environment.gpus > 0,
            "a TPU": environment.tpu,
            "MCP servers": environment.mcp_servers,
            "agent skills (skills_dir)": environment.skills_dir,
            "Windows": environment.os == "windows",
            "a separate verifier environment": verifier.environment_mode == "separate"
            or verifier.environment is not None,
            "collect hooks ([[verifier.collect]])": verifier.collect,
        }
        return [name for name, value in asked.items() if value]

    def behaviour(self) -> object:
        """All in it that shapes a trial, however it was spelled."""
        agent, verifier, environment = self.agent, self.verifier, self.environment
        kept = {"docker_image", "cpus", "memory_mb", "workdir", "env"}
        health = environment.healthcheck
        return (
            [(each.timeout_sec, each.user) for each in (agent, verifier)],
            [self.is_online(each) for each in (environment, agent, verifier)],
            environment.model_dump(include=kept),
            health and health.model_dump(include=set(Healthcheck.model_fields)),
            verifier.env,
            self.solution.env,
        )
