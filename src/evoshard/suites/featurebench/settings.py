"""The `repo_settings` column of a FeatureBench row."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, model_validator

# The harness has its own command for these, whatever the row says.
_COMMANDS = {"pydantic/pydantic": "pytest -rA -v --color=no"}


def _in_powers_of_two(size: object) -> object:
    """To Docker, 1g is 2 ** 30 bytes."""
    if isinstance(size, str) and (bare := size.lower().removesuffix("b")).endswith((*"kmg",)):
        return f"{bare}ib"
    return size or None


class _Part(BaseModel):
    """Keys that only serve to make tasks are ignored, and so are empty sections."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _or_empty(cls, values: object) -> object:
        return {} if values is None else values


class _RunArgs(_Part):
    cuda_visible_num: Any = None
    cuda_visible_devices: Any = None
    shm_size: Annotated[ByteSize | None, BeforeValidator(_in_powers_of_two)] = None


class _DockerSpecs(_Part):
    run_args: _RunArgs = _RunArgs()
    custom_docker_args: list[Any] | None = None


class RepoSettings(_Part):
    test_cmd: str = Field("pytest -rA -p no:cacheprovider --color=no", min_length=1)
    timeout_run: float | None = 600
    """Seconds for each test file."""
    timeout_one: int | float | None = 10
    """Seconds for each test."""
    use_uv: bool | None = False
    docker_specs: _DockerSpecs = _DockerSpecs()

    def test_command(self, repo: str) -> str:
        command = _COMMANDS.get(repo, self.test_cmd)
        if (self.timeout_one or 0) > 0:
            command += f" --timeout={self.timeout_one}"
        by_uv = self.use_uv and not command.lstrip().startswith("uv run ")
        return f"uv run {command}" if by_uv else command

    @property
    def seconds_a_file(self) -> float | None:
        return self.timeout_run if (self.timeout_run or 0) > 0 else None

    @property
    def shm_bytes(self) -> int | None:
        return int(self.docker_specs.run_args.shm_size or 0) or None

    @property
    def needs_gpu(self) -> bool:
        given = self.docker_specs.run_args
        is_new_form = "cuda_visible_num" in given.model_fields_set
        gpus = given.cuda_visible_num if is_new_form else given.cuda_visible_devices
        return gpus > 0 if isinstance(gpus, int) else bool(gpus)

    @property
    def variables(self) -> dict[str, str]:
        """The container's own, taken as they are."""
        return dict(self._assignments("-e "))

    @property
    def exports(self) -> str:
        """Lines for `.bashrc`, in which the shell expands the values."""
        return "".join(f"export {name}={value}\n" for name, value in self._assignments("-ee "))

    def _assignments(self, flag: str) -> Iterator[tuple[str, str]]:
        """Like the harness, we leave out the proxies and the volumes of the tasks' makers."""
        for argument in self.docker_specs.custom_docker_args or ():
            if isinstance(argument, str) and argument.startswith(flag):
                name, equals, value = argument.removeprefix(flag).partition("=")
                if equals and name.strip().lower() not in ("", "http_proxy", "https_proxy"):
                    yield name.strip(), value
