"""What goes into a trial, and what comes out. All of it is plain data, and none of it is a key."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict, model_validator

from evoshard.errors import EvoshardError
from evoshard.files.text import bytes_in
from evoshard.suites.base import Source
from evoshard.trial.records import Record, Trial

_LEAST_MEMORY = 6 << 20  # Docker's own minimum.


def _size(value: object) -> object:
    """Bytes from a size as Docker spells it, such as 512m or 4g."""
    if not isinstance(value, str | int):
        return value
    size = bytes_in(value) or 0
    if size < _LEAST_MEMORY:
        raise ValueError(f"{value} is not a size of at least 6m. Write it like 512m or 4g.")
    return size


def _sandbox(value: object) -> object:
    return value.lower() if isinstance(value, str) and ":" not in value else value


Limit = Literal["agent_timeout", "timeout"]
OWN_LIMITS: dict[Limit, str] = {"agent_timeout": "agent_timeout", "timeout": "test_timeout"}
"""For each of these settings, the field in which an Instance has its own limit."""
Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]


class Conditions(BaseModel):
    """The settings that can change a result. Runs that differ in them neither resume nor merge."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    timeout: Seconds = Field(1800, description="Seconds that a patch's tests may take.")
    agent_timeout: Seconds = Field(3600, description="Seconds that the agent may take on a task.")
    sandbox: Annotated[str | None, BeforeValidator(_sandbox)] = Field(
        None,
        description="docker, local (not isolated) or module:Class. By default docker, or local "
        "if no task names an image.",
    )
    image: str = Field("python:3.11", description="The image for tasks that name none.")
    cpus: float | None = Field(None, ge=0.01, description="CPUs for each container.")
    memory: Annotated[int | None, BeforeValidator(_size)] = Field(
        None, description="Memory for each container, such as 4g."
    )
    network: bool = Field(True, description="Whether tests in a container can reach the network.")
    limits_given: Annotated[tuple[Limit, ...], Strict(False)] = ()
    """No flag. It names the limits that were set to just their default, and so cap a task's own."""

    @model_validator(mode="before")
    @classmethod
    def _noting_limits(cls, values: Any) -> Any:
        if not isinstance(values, dict) or "limits_given" in values:
            return values
        return values | {"limits_given": limits_in(values)}

    def sets(self, limit: Limit) -> bool:
        """Whether the user gave this limit, so that it caps a task's own."""
        default = Conditions.model_fields[limit].default
        return limit in self.limits_given or getattr(self, limit) != default


def limits_in(values: Mapping[str, Any]) -> tuple[Limit, ...]:
    """The time limits that these settings set to their default."""
    defaults = {name: Conditions.model_fields[name].default for name in get_args(Limit)}
    return tuple(k for k, v in defaults.items() if str(values.get(k)).removesuffix(".0") == str(v))


def overlaid(values: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Settings, with the flags that are not None in place of theirs."""
    merged = {**values, **{name: value for name, value in flags.items() if value is not None}}
    if "limits_given" in values and "limits_given" not in flags:
        merged["limits_given"] = tuple(sorted({*values["limits_given"], *limits_in(flags)}))
    return merged


class TrialSettings(Conditions):
    """With the settings that change only how fast a result comes."""

    workers: int = Field(4, ge=1, le=1024, description="Trials at once, over all shards.")
    retries: int = Field(3, ge=0, le=12, description="Further tries after a fault of ours.")
    retry_delay: float = Field(2, ge=0, description="Seconds before the first; it then doubles.")
    max_streak: int = Field(
        20,
        ge=0,
        description="Stop after so many like failures in a row, or the first 5. 0 never does.",
    )
    cache: bool = Field(True, description="Whether to reuse verdicts from earlier runs.")
    keep_bytecode: bool = Field(
        True, description="Whether to keep an image's compiled Python for later scorings."
    )
    rescore_timeouts: bool = Field(False, description="Score again what timed out before.")
    disk_budget: Annotated[int | None, BeforeValidator(_size)] = Field(
        None, description="Room for pulled images and kept bytecode, such as 100g."
    )
    scheduler: str | None = Field(
        None, description="Run trials on the Dask cluster at this address."
    )


@dataclass(frozen=True)
class RuntimeConfig:
    """Settings from which any process builds a run's Runtime: its suite, sandboxes and scorer."""

    id: str
    """New for each start. A process builds one Runtime for each."""
    settings: TrialSettings
    tasks: str
    source: Source
    folder: Path
    """Of the run or the study."""
    max_cost: float | None
    versions: tuple[str, ...]
    """Of evoshard, the grader and the tasks. A process that has others refuses to work."""


@dataclass(frozen=True, slots=True)
class TrialConfig:
    """All that a thread or a Dask worker needs to run one trial."""

    runtime: RuntimeConfig
    agent: str | dict[str, Any]
    """An `--agent`, or the content of an agent file."""
    agent_digest: str
    """Of the agent's identity, which has to be the same wherever it is loaded."""
    folder: Path
    """Where the trial is stored: the run's folder, or a candidate's in a study."""
    trial: Trial
    shard: int | None
    owner: str
    """The label of its sandboxes, by which they are found after a crash."""
    agent_facts: Mapping[str, str] | None = None
    """Those of the agent's identity, so that a worker can tell which of its own differ."""


@dataclass(frozen=True)
class TrialResult:
    record: Record | None
    """None if the run stopped before the trial's end. The status `error` is no result either."""
    stop_reason: EvoshardError | None = None
    """Why no more trials should start."""
    notices: tuple[str, ...] = ()
    """From another process, for the user."""
