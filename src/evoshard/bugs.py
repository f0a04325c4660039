"""An error that evoshard did not expect leaves its traceback in a log file, and names that file."""

import contextlib
import importlib.metadata
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime

from evoshard.errors import Bug, EvoshardError
from evoshard.progress import logger
from evoshard.redaction import Secrets
from evoshard.store.files import File


def logged(error: BaseException, log: File, subject: str) -> str:
    """Append the traceback to the log, and return one line for the user."""
    secrets = Secrets()
    trace = secrets.hidden("".join(traceback.format_exception(error)))
    told = secrets.hidden(f"{type(error).__name__}: {error}")
    logger.debug("%s", trace)
    version = importlib.metadata.version("evoshard")
    try:
        heading = f"{datetime.now(UTC):%F %T} UTC, evoshard {version}, {subject}"
        log.append(f"{heading}\n{trace}\n".encode(errors="replace"))
    except OSError:
        return told
    return f"{told} (this was not expected; the traceback is in {log})"


@contextlib.contextmanager
def logging_bugs(log: File, subject: str) -> Iterator[None]:
    """Turn an unexpected error into Bug. An OSError is about the user's machine, and is left."""
    try:
        yield
    except (EvoshardError, OSError):
        raise
    except Exception as error:
        raise Bug(logged(error, log, subject)) from error
