"""A run's copy of an agent's install: the versions that it got, and its local sources."""

import functools
from pathlib import Path

from evoshard.agents.snapshot import Snapshot
from evoshard.files import archives, atomic
from evoshard.files.stored import home
from evoshard.installs.built import Lock
from evoshard.installs.install import ARCHIVES, Install
from evoshard.installs.packages import split_local

_LOCK = ".lock.json"
_MOST_FROZEN_BYTES = 64 << 20
"""A larger local source is not copied into the run, and has to stay where it is."""


def freeze(install: Install | None, lock: Lock) -> Snapshot:
    """`install` is what the user asked for, and `lock` what came of it."""
    entries = [archives.Entry(_LOCK, lock.model_dump_json().encode(), 0o644)]
    if install:
        for place, path in _places(install).items():
            if len(packed := install.archive(path)) <= _MOST_FROZEN_BYTES:
                inside = archives.unpack(packed)
                entries += (each._replace(name=f"{place}/{each.name}") for each in inside)
    return Snapshot("install", archives.pack(entries))


class FrozenInstall:
    """What `freeze` gave, read back from a run."""

    def __init__(self, path: Path) -> None:
        self.snapshot = Snapshot.read(path)
        self.lock = Lock.model_validate_json(self.snapshot.files()[_LOCK])

    def with_copies(self, install: Install) -> Install:
        """The install with the run's copies in place of its local paths."""
        root = home().resolve() / "frozen-installs" / self.snapshot.digest[:24]
        atomic.fill_cache(root, functools.partial(archives.extract, self.snapshot.archive))
        copies = {}
        for place, path in _places(install).items():
            if (copy := root / place).exists():
                copies[path] = copy / path.name if path.name.endswith(ARCHIVES) else copy

        def moved(spec: str) -> str:
            path, extras = split_local(spec)
            return f"{copies.get(path, path)}{extras}" if path else spec

        given = install.model_dump()
        given |= {tool: tuple(map(moved, given[tool])) for tool in ("pip", "npm")}
        return Install(**given | {"folder": copies.get(given["folder"], given["folder"])})


def _places(install: Install) -> dict[str, Path]:
    """Each local path, by its folder in a snapshot."""
    return {f"install-{n}": path for n, path in enumerate(install.local_paths)}
