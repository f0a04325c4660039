"""The Docker engine's errors as ours, and the labels that say whose a container is."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import docker
from docker.errors import DockerException
from docker.utils.socket import SocketError
from urllib3.exceptions import HTTPError

from evoshard import liveness
from evoshard.errors import DiskFull, TransientFault

LABEL = "evoshard.owner"
GROUP_LABEL = "evoshard.group"
"""On all that belongs to one Compose project. Its value is the name of the main container."""
GROUP_PREFIX = "evoshard-group-"
_PROCESS_LABEL = "evoshard.process"

ENGINE_ERRORS = (DockerException, SocketError, HTTPError, OSError)
ENGINE_DISK = "The Docker engine's disk"


@contextlib.contextmanager
def asking_engine(purpose: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        cause = getattr(error, "explanation", None) or error
        if isinstance(error, DockerException):
            check_engine_error(str(cause))
        raise TransientFault(f"Docker could not {purpose}: {cause}") from error


def check_engine_error(text: str) -> None:
    """Raise DiskFull if that is the cause. Docker gives no code, only the kernel's words."""
    if "no space left on device" in text.lower():
        raise DiskFull(ENGINE_DISK)


def labels(owner: str) -> dict[str, str]:
    return {LABEL: owner, _PROCESS_LABEL: f"{liveness.process_table()}:{os.getpid()}"}


def is_orphan(labels: Mapping[str, str]) -> bool:
    """Whether the process that made a container is known to be dead."""
    table, _, pid = labels.get(_PROCESS_LABEL, "").partition(":")
    return pid.isdecimal() and liveness.has_died(table, int(pid))


def volumes_with(api: docker.APIClient, filters: dict[str, Any]) -> list[dict[str, Any]]:
    """Where there are none, an engine may answer with null or with nothing."""
    return list((api.volumes(filters) or {}).get("Volumes") or ())
