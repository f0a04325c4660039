"""A task may ask for any variable of the host, and gets only those that the user has allowed."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from evoshard.errors import Refused, listing

ALLOWED = "EVOSHARD_TASK_ENV"
"""It lies beside the variables that it names, so a cluster's worker needs no other setting."""

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def asked_for(*tables: Mapping[str, str]) -> list[str]:
    return sorted({match[1] for match in _templates(tables)})


def is_given(name: str) -> bool:
    return name in os.environ and name in os.environ.get(ALLOWED, "").replace(",", " ").split()


def lack(*tables: Mapping[str, str]) -> str | None:
    """Why the tables cannot be filled in, with the remedy."""
    needed = {match[1] for match in _templates(tables) if match[2] is None}
    if all(map(is_given, needed)):
        return None
    return (
        f"task.toml asks for {listing(sorted(needed))} from your environment. If you trust the "
        f"task with that, export it, and export {ALLOWED}={shlex.quote(','.join(sorted(needed)))}."
    )


def resolved(table: Mapping[str, str]) -> dict[str, str]:
    """Fill in each value that is `${NAME}` or `${NAME:-default}`."""
    if lacking := lack(table):
        raise Refused(lacking)
    values = dict(table)
    for key, value in table.items():
        if match := _TEMPLATE.fullmatch(value):
            values[key] = os.environ[match[1]] if is_given(match[1]) else match[2]
    return values


def _templates(tables: Iterable[Mapping[str, str]]) -> Iterator[re.Match[str]]:
    return filter(None, (_TEMPLATE.fullmatch(each) for table in tables for each in table.values()))
