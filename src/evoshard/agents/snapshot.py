"""An agent's files or code at one moment. A run stores this, and runs from it."""

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import psutil

from evoshard import plugins
from evoshard.agents.sources import Sources, WatchedFile, locate, top_of
from evoshard.errors import Refused
from evoshard.files import atomic
from evoshard.files.archives import Entry, pack, unpack
from evoshard.files.stored import digest
from evoshard.files.text import read_bytes
from evoshard.redaction import Secrets, issued_keys, without_keys
from evoshard.store.bundles import cache

SOURCES_FILE = ".sources.json"


@dataclass(frozen=True)
class Snapshot:
    name: str
    """Of the folder that it was taken from."""
    archive: bytes

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.archive)

    @property
    def file_name(self) -> str:
        return f"{self.digest[:16]}/{self.name}.tar"

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a file that has its `file_name`."""
        return cls.checked(read_bytes(path), f"{path.parent.name}/{path.name}", path)

    @classmethod
    def checked(cls, archive: bytes, file_name: str, place: object) -> Self:
        """Raises Refused unless the archive has the digest that its file's name tells."""
        snapshot = cls(file_name.partition("/")[2].removesuffix(".tar"), archive)
        if file_name.partition("/")[0] != snapshot.digest[:16]:
            raise Refused(f"{place}, the run's copy of its agent, is damaged. Copy it again.")
        return snapshot

    def files(self) -> dict[str, bytes]:
        return {
            entry.name: entry.content
            for entry in unpack(self.archive)
            if entry.content or entry.name.endswith(".py")
        }

    def written_keys(self) -> list[str]:
        """Where a key is written out. Deep inside lie others' packages, with their examples."""
        secrets = Secrets()
        texts = {
            name: content.decode(errors="replace")
            for name, content in self.files().items()
            if name.count("/") < 3 and len(content) < 1 << 20
        }
        return [
            f"{key} in {name}"
            for name, text in texts.items()
            for key in secrets.found_in(text) + issued_keys(text)
        ]


Keep = Callable[[Snapshot], str]
"""Stores a snapshot, and returns its path for an agent file."""


class Code:
    """A user's Python module with all that it imports, as it was when it was loaded."""

    def __init__(self, path: str, folder: Path, frozen: Path | None = None) -> None:
        """`path` is `module:name`. `frozen` is a stored snapshot to run in place of the files."""
        self.path, self.folder, self._frozen = path, folder, frozen
        self._module = path.rpartition(":" if ":" in path else ".")[0]
        self._original = folder
        self._mirror: Path | None = None
        """Where the snapshot is unpacked, on a machine that lacks the originals."""
        self.sources = Sources()
        if frozen:
            self.snapshot = Snapshot.read(frozen)
            self.sources = Sources.from_json(self.snapshot.files()[SOURCES_FILE], folder)
            if not self._is_in_place():
                self._mirror = cache() / self.snapshot.digest[:16] / digest(str(folder))[:8]
                self._unpack(self._mirror)
        else:
            importlib.invalidate_caches()
            self.sources.add_module(self._module, folder, even_installed=True)
            found = sorted((self.sources.code | self.sources.files).items())
            entries = [Entry(name, self._copy_of(name, file), 0o644) for name, file in found]
            self.snapshot = Snapshot(
                "code", pack([*entries, Entry(SOURCES_FILE, self.sources.to_json(folder))])
            )
        self._code = {k: v for k, v in self.snapshot.files().items() if k.endswith(".py")}
        self._watched = [WatchedFile(each) for each in self.sources.files.values()]

    def load(self) -> Any:
        """The function or class."""
        roots = self.sources.roots if self._mirror else {}
        _importer.serve(self._code, self.folder, self.sources, roots)
        return plugins.import_function(self.path, self.folder)

    def check_unchanged(self) -> None:
        """Raise Refused if a file that the code reads, and that is not frozen, has been edited."""
        for file in self._watched:
            file.check()

    def check_crash(self, error: BaseException) -> None:
        """Raise Refused if the code failed for want of a file that did not travel with it."""
        if not (self._mirror and isinstance(error, FileNotFoundError) and error.filename):
            return
        path = Path(os.fsdecode(error.filename))
        if not path.is_absolute():
            is_ours = (self.folder / path).exists()
        else:
            is_ours = path.is_relative_to(self._mirror) or path.is_relative_to(self._original)
            is_ours = is_ours or (self._mirror / path.relative_to("/")).exists()
        if is_ours:
            raise Refused(
                "The agent runs here from the run's copy of its code, and cannot open "
                f"{path.name}. Only text files that it names beside its own `__file__` travel "
                f"with it. Open the file that way, or put {self._original} on this machine."
            )

    def digest_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        source = self._code.get(f"{stem}.py", self._code.get(f"{stem}/__init__.py"))
        return plugins.source_digest(sys.modules[module]) if source is None else digest(source)

    def facts(self) -> dict[str, str]:
        code = {f"file {name}": digest(source)[:12] for name, source in self._code.items()}
        return code | self.sources.facts()

    def settings(self, keep: Keep | None) -> dict[str, str]:
        frozen = keep(self.snapshot) if keep else self._frozen
        return {"folder": str(self._original)} | ({"frozen": str(frozen)} if frozen else {})

    def _is_in_place(self) -> bool:
        """Whether this machine has the module, and the files that it reads."""
        found = locate(self._module.partition(".")[0], self.folder)
        has_module = any(each.exists() and not each.is_relative_to(cache()) for each in found)
        return has_module and all(each.exists() for each in self.sources.files.values())

    def _unpack(self, mirror: Path) -> None:
        """Give each file its original path under `mirror`, and run from there."""
        described = self.snapshot.files()[SOURCES_FILE]
        inside = self._original.relative_to("/")

        def fill(draft: Path) -> None:
            places = Sources.from_json(described, draft / inside)
            (draft / inside).mkdir(parents=True, exist_ok=True)
            for name, content, *_ in unpack(self.snapshot.archive):
                root = places.roots.get(top_of(name), draft / inside)
                atomic.write(places.files.get(name, root / name), content)

        atomic.fill_cache(mirror, fill)
        self.folder = mirror / inside
        self.sources = Sources.from_json(described, self.folder)

    def _copy_of(self, name: str, file: Path) -> bytes:
        """Only code runs from its copy. That of another file is for reading, and needs no keys."""
        content = file.read_bytes()
        return content if name in self.sources.code else without_keys(content)


class _Importer(importlib.abc.SourceLoader):
    """Imports modules from snapshots, and never from bytecode or from a file that was edited since.

    A module's `__file__` stays that of its original, so that it finds the files beside it.
    """

    def __init__(self) -> None:
        self._paths: dict[str, Path] = {}
        self._sources: dict[str, bytes] = {}
        self._facts: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()

    def serve(
        self, code: Mapping[str, bytes], folder: Path, inputs: Sources, known: Mapping[str, Path]
    ) -> None:
        """From now on, imports give this code. Modules that hold other code are forgotten.

        So are those that may have read another prompt or variable when they were imported.
        `known` has the folders of top-level modules that are not to be looked for.
        """
        with self._lock:
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)
            if str(folder) not in sys.path:
                sys.path.append(str(folder))
            importlib.invalidate_caches()
            tops = set(map(top_of, code))
            roots = {top: (locate(top, folder) or [folder / top])[0].parent for top in tops}
            roots |= known
            paths, sources = {}, {}
            for key, source in code.items():
                name = key.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                paths[name] = roots[name.partition(".")[0]] / key
                sources[str(paths[name])] = source
            facts = inputs.facts()
            # Unless we imported it, a module may be as old as the process.
            is_edited = not all(map(_is_old, inputs.files.values()))
            is_stale = any(
                self._facts[top] != facts if top in self._facts else is_edited for top in tops
            )
            self._facts |= dict.fromkeys(tops, facts)
            if is_stale or not all(
                self._is_current(name, path, sources[str(path)]) for name, path in paths.items()
            ):
                for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
                    del sys.modules[name]
            self._paths |= paths
            self._sources |= sources

    def _is_current(self, name: str, path: Path, source: bytes) -> bool:
        if not (module := sys.modules.get(name)):
            return True
        if getattr(module, "__file__", None) != str(path):
            return False
        if module.__loader__ is self:
            return self._sources.get(str(path)) == source
        # The user imported it. That was this very file if it is older than the process.
        return _is_old(path) and path.read_bytes() == source

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        # A reload is the user's own wish to see the file as it is now.
        if target or not (origin := self._paths.get(fullname)):
            return None
        return importlib.util.spec_from_file_location(fullname, origin, loader=self)

    def get_filename(self, fullname: str) -> str:
        return str(self._paths[fullname])

    def get_data(self, path: str) -> bytes:
        return self._sources[path] if path in self._sources else Path(path).read_bytes()


def _is_old(path: Path) -> bool:
    return path.is_file() and path.stat().st_mtime < psutil.Process().create_time()


_importer = _Importer()
