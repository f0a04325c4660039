"""What the public functions do with their arguments first."""

import os
from collections.abc import Iterable

from evoshard.files.text import StrPath


def one_or_more(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    """A single string is one path, and not a sequence of letters."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
