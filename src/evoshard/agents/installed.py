"""An agent whose program is installed for the sandbox, and a run's frozen copy of that install."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field

from evoshard.agents.base import Agent
from evoshard.agents.snapshot import Keep, Snapshot
from evoshard.files import archives, atomic
from evoshard.files.stored import home
from evoshard.files.text import anchored
from evoshard.installs.built import Built, Lock
from evoshard.installs.install import Install, cached
from evoshard.installs.packages import split_local
from evoshard.sandboxes.base import Sandbox

_LOCK = ".lock.json"
_MOST_FROZEN_BYTES = 64 << 20
"""A larger local source is not copied into the run, and has to stay where it is."""


class Installed(Agent):
    model_config = ConfigDict(serialize_by_alias=True)
    not_behaviour = frozenset({"packages", "frozen_install"})

    packages: Install | None = Field(None, alias="install")
    """Its own packages, which are built once and mounted in each sandbox."""
    frozen_install: Path | None = None
    """Written by a run: the versions that it got, and its copies of the local sources."""

    @property
    def wanted(self) -> Install | None:
        return self.packages

    @functools.cached_property
    def built(self) -> Built | None:
        """Raises Refused if it cannot be installed."""
        if self._lock and (found := cached(self._lock.request, self._lock.key)):
            return found  # It may have come with the run, to a machine that lacks its sources.
        return self._source.build(self._lock) if self._source else None

    @property
    def local_packages(self) -> list[Path]:
        return [path for _, path in _local_paths(self.packages)]

    @property
    def carried_paths(self) -> list[Path]:
        return self.local_packages

    def builds(self, kind: type[Sandbox]) -> tuple[Built, ...]:
        return (self.built,) if self.built and not self.on_host else ()

    def located(self, folder: Path) -> Self:
        if self.frozen_install:  # The originals may be gone by now.
            frozen = anchored(folder, self.frozen_install).resolve()
            return self.model_copy(update={"frozen_install": frozen})
        return self.model_copy(update={"packages": self.packages and self.packages.located(folder)})

    def behaviour(self) -> object:
        """An install counts by its content, and not by its paths."""
        if not self.packages:
            return super().behaviour()
        return super().behaviour(), self._lock.request if self._lock else self.packages.digest

    def versions(self) -> dict[str, str]:
        return dict(self.built.lock.packages) if self.built else {}

    def settings(self, keep: Keep | None = None) -> dict[str, Any]:
        frozen = {"frozen_install": keep(self._freeze())} if keep and self.built else {}
        return super().settings(keep) | frozen

    @functools.cached_property
    def _frozen(self) -> Snapshot | None:
        return Snapshot.read(self.frozen_install) if self.frozen_install else None

    @functools.cached_property
    def _lock(self) -> Lock | None:
        return Lock.model_validate_json(self._frozen.files()[_LOCK]) if self._frozen else None

    def _freeze(self) -> Snapshot:
        if self._frozen:
            return self._frozen
        assert self.built and self._source
        entries = [archives.Entry(_LOCK, self.built.lock.model_dump_json().encode(), 0o644)]
        for place, path in _local_paths(self.packages):
            if len(packed := self._source.archive(path)) <= _MOST_FROZEN_BYTES:
                inside = archives.unpack(packed)
                entries += (each._replace(name=f"{place}/{each.name}") for each in inside)
        return Snapshot("install", archives.pack(entries))

    @functools.cached_property
    def _source(self) -> Install | None:
        """What is built: for a frozen agent, with the run's copies in place of the originals."""
        if not (self._frozen and self.packages):
            return self.wanted
        root = home().resolve() / "frozen-installs" / self._frozen.digest[:24]
        atomic.fill_cache(root, functools.partial(archives.extract, self._frozen.archive))
        copies = {}
        for place, path in _local_paths(self.packages):
            if (copy := root / place).exists():
                is_file = path.name.endswith((".whl", ".tar.gz", ".tgz"))
                copies[path] = copy / path.name if is_file else copy

        def moved(spec: str) -> str:
            path, extras = split_local(spec)
            return f"{copies.get(path, path)}{extras}" if path else spec

        given = self.packages.model_dump()
        given |= {tool: tuple(map(moved, given[tool])) for tool in ("pip", "npm")}
        return Install(**given | {"folder": copies.get(given["folder"], given["folder"])})


def _local_paths(install: Install | None) -> Iterator[tuple[str, Path]]:
    """Each with its folder in a snapshot."""
    if install:
        paths = [*(split_local(spec)[0] for spec in install.pip + install.npm), install.folder]
        yield from ((f"install-{n}", path) for n, path in enumerate(filter(None, paths)))
