"""The Docker engine's errors, as ours."""

import contextlib
from collections.abc import Iterator

from docker.errors import DockerException
from docker.utils.socket import SocketError
from urllib3.exceptions import HTTPError

from evoshard.errors import TransientFault
from evoshard.sandboxes.disk import DiskFull

ENGINE_ERRORS = (DockerException, SocketError, HTTPError, OSError)
ENGINE_DISK = "The Docker engine's disk"


@contextlib.contextmanager
def asking_engine(purpose: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        cause = getattr(error, "explanation", None) or error
        # The engine's errors have no codes, and this is the kernel's wording.
        if isinstance(error, DockerException) and "no space left on device" in str(cause).lower():
            raise DiskFull(ENGINE_DISK) from error
        raise TransientFault(f"Docker could not {purpose}: {cause}") from error
