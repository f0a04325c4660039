"""Building an image with the docker command, which unlike the SDK can use BuildKit."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence

from docker.context import ContextAPI

from evoshard.errors import BuildFailed, Stopped
from evoshard.files.text import last_lines
from evoshard.sandboxes.base import Recipe
from evoshard.sandboxes.engine import check_engine_error
from evoshard.sandboxes.registries import QuotaUsedUp

_POLL_SECONDS = 0.1
_READ_BYTES = 16 << 10
_QUOTA_CHARACTERS = 800
# The builder's own words for a base image, and not those of a step that met some other 429.
_QUOTA = re.compile(r"toomanyrequests: .*|failed to resolve source metadata.*429 Too Many.*")


def docker_environment() -> dict[str, str]:
    """Holds the docker command to the engine that the SDK picks now, whatever is chosen later."""
    env = {k: v for k, v in os.environ.items() if k not in ("DOCKER_CONTEXT", "BUILDX_BUILDER")}
    if not env.get("DOCKER_HOST"):
        context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        env["DOCKER_CONTEXT"] = context.name if context else "default"
    return env


def run_docker(
    command: Sequence[str],
    env: Mapping[str, str],
    seconds: float,
    stopped: threading.Event,
    stdin: bytes = b"",
) -> tuple[int | None, str]:
    """Its exit status, or None if its time ran out, and the end of its output."""
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        process = subprocess.Popen(
            command, env=env, stdin=given, stdout=log, stderr=log, start_new_session=True
        )
        try:
            while process.poll() is None and time.monotonic() < deadline:
                if stopped.wait(_POLL_SECONDS):
                    raise Stopped
        finally:
            if (exit_code := process.poll()) is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(max(log.seek(0, os.SEEK_END) - _READ_BYTES, 0))
        return exit_code, log.read().decode(errors="replace")


def build(name: str, recipe: Recipe, env: Mapping[str, str], stopped: threading.Event) -> None:
    recipe.check()
    if not shutil.which("docker"):
        raise BuildFailed(
            f"{recipe.folder} cannot be built without the docker command. Install it."
        )
    given = [*recipe.options, str(recipe.folder)]
    command = ["docker", "build", "--force-rm", "--tag", name, *given]
    exit_code, ending = run_docker(command, env, recipe.seconds, stopped)
    if exit_code == 0:
        return
    check_engine_error(ending)
    if quota := _QUOTA.search(ending[-_QUOTA_CHARACTERS:]):
        raise QuotaUsedUp(f"the base image of {recipe.folder}", quota[0])
    cause = "failed" if exit_code else f"took over its {recipe.seconds:g} s (build_timeout_sec)"
    raise BuildFailed(
        f"The build of {recipe.folder / 'Dockerfile'} {cause}. To see all of it: "
        f"docker build {shlex.join(given)}\n{last_lines(ending)}"
    )
