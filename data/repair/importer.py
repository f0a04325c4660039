"""Imports a repository's modules from memory, so that an edit can be tried without a write."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType


class Importer:
    """A finder for `sys.meta_path`. The code it loads is named by its path below `root`."""

    def __init__(self, root: Path, files: Mapping[str, bytes]) -> None:
        self._root = f"{root}/"
        self._original = files
        self._edited: Mapping[str, bytes] = {}
        self._loaded: set[str] = set()

    def reset(self, edited: Mapping[str, bytes]) -> None:
        """Forget every module of the repository, and import these contents from now on."""
        self._edited = edited
        while self._loaded:
            sys.modules.pop(self._loaded.pop(), None)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        if not place.startswith(self._root):
            return None
        self._loaded.add(name)
        file = place.removeprefix(self._root)
        if isinstance(spec.loader, SourceFileLoader) and file in self._original:
            data = self._edited.get(file, self._original[file])
            spec.loader = _Loader(name, place, _compile(file, data))
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, code: CodeType) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> CodeType:
        return self._code


@lru_cache(maxsize=1024)
def _compile(path: str, data: bytes) -> CodeType:
    return compile(data, path, "exec", dont_inherit=True)
