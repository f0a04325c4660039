"""The Docker engine's errors, as ours."""

import contextlib
from collections.abc import Iterator

from docker.errors import DockerException
from docker.utils.socket import SocketError
from urllib3.exceptions import HTTPError

from evoshard.errors import TransientFault
from evoshard.sandboxes.disk import check_engine_error

ENGINE_ERRORS = (DockerException, SocketError, HTTPError, OSError)


@contextlib.contextmanager
def asking_engine(purpose: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        cause = getattr(error, "explanation", None) or error
        if isinstance(error, DockerException):
            check_engine_error(str(cause))
        raise TransientFault(f"Docker could not {purpose}: {cause}") from error
