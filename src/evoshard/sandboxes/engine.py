"""The Docker engine's errors, as ours."""

import contextlib
from collections.abc import Iterator

from docker.errors import DockerException
from docker.utils.socket import SocketError
from urllib3.exceptions import HTTPError

from evoshard.errors import DiskFull, TransientFault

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
