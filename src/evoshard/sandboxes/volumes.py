"""Mounts as Docker volumes. They are filled through the API, so the engine may be anywhere."""

import tempfile
import time
from typing import TYPE_CHECKING

from docker.errors import APIError, NotFound
from docker.types import Mount as DockerMount

from evoshard.faults import POLL_SECONDS, retry
from evoshard.files import archives
from evoshard.sandboxes.base import CHORE_SECONDS, MOUNTS, Mount
from evoshard.sandboxes.engine import is_orphan
from evoshard.sandboxes.images import Image

if TYPE_CHECKING:
    from evoshard.sandboxes.docker import DockerProvider

VOLUME_LABEL = "evoshard.mount"

_FILLED = ".evoshard-filled"


def path_of(mount: Mount) -> str:
    return f"{MOUNTS}/{mount.folder.name}"


def volume_of(mount: Mount, *, read_only: bool = True) -> DockerMount:
    """The engine makes the volume, empty, for the first container that names it."""
    labels = {VOLUME_LABEL: mount.digest}
    return DockerMount(
        path_of(mount), _name(mount), read_only=read_only, no_copy=True, labels=labels
    )


def fill(provider: "DockerProvider", container: str, image: Image, mount: Mount) -> None:
    """Return once the container's volume has all of the mount's files.

    A second container does the writing. No two can have its name, so that is a lock which holds
    for all processes and machines that use the engine.
    """
    api, path, writer = provider.api, path_of(mount), f"{_name(mount)}-writer"
    first_seen: dict[str, float] = {}

    def is_filled() -> bool:
        try:
            return bool(b"".join(api.get_archive(container, f"{path}/{_FILLED}")[0]))
        except NotFound:
            return False

    def write() -> None:
        if is_filled():
            return
        writable = api.create_host_config(mounts=[volume_of(mount, read_only=False)])
        with provider.helper(image, writer, host_config=writable), tempfile.TemporaryFile() as tar:
            if not is_filled():
                mount.pack(tar, ".")
                tar.seek(0)
                api.put_archive(writer, path, tar)
                api.put_archive(writer, path, archives.of({_FILLED: ""}))

    def pause(error: Exception, failures: int) -> float | None:
        if not isinstance(error, APIError) or "already in use" not in str(error):
            return None
        try:
            other = api.inspect_container(writer)
        except NotFound:  # It has just finished, or is still being made.
            return POLL_SECONDS if failures * POLL_SECONDS < 2 * CHORE_SECONDS else None
        waited = time.monotonic() - first_seen.setdefault(other["Id"], time.monotonic())
        if is_orphan(other["Config"]["Labels"]) or waited > CHORE_SECONDS:
            provider.remove(other["Id"])
        return POLL_SECONDS

    retry(write, pause, provider.policy.stop.sleep)


def _name(mount: Mount) -> str:
    return f"evoshard-mount-{mount.digest[:24]}"
