"""Building an image with the docker command, which unlike the SDK can use BuildKit."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time

from evoshard.errors import Fault, Stopped
from evoshard.sandboxes.base import Recipe
from evoshard.sandboxes.engine import check_engine_error

_POLL_SECONDS = 0.1
_READ_BYTES = 16 << 10
_SHOWN_CHARACTERS = 800


class BuildFailed(Fault):
    """Building the same thing again would fail again."""


def build(name: str, recipe: Recipe, stopped: threading.Event) -> None:
    recipe.check()
    # The SDK goes by DOCKER_HOST alone, and the image has to reach the same engine.
    env = {k: v for k, v in os.environ.items() if k not in ("DOCKER_CONTEXT", "BUILDX_BUILDER")}
    if not env.get("DOCKER_HOST"):
        env["DOCKER_CONTEXT"] = "default"
    command = ["docker", "build", "--force-rm", "--tag", name, str(recipe.folder)]
    deadline = time.monotonic() + recipe.seconds
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            raise BuildFailed(
                f"{recipe.folder} cannot be built without the docker command ({error.strerror}). "
                "Install it."
            ) from None
        try:
            while process.poll() is None and time.monotonic() < deadline:
                if stopped.wait(_POLL_SECONDS):
                    raise Stopped
        finally:
            if (exit_code := process.poll()) is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if exit_code == 0:
            return
        log.seek(max(log.seek(0, os.SEEK_END) - _READ_BYTES, 0))
        ending = log.read().decode(errors="replace")
    check_engine_error(ending)
    last_lines = ending[-_SHOWN_CHARACTERS:].strip().splitlines()[-6:]
    cause = "failed" if exit_code else f"took over its {recipe.seconds:g} s (build_timeout_sec)"
    raise BuildFailed(
        f"The build of {recipe.folder / 'Dockerfile'} {cause}. To see all of it: "
        f"docker build {shlex.quote(str(recipe.folder))}\n" + "\n".join(last_lines)
    )
