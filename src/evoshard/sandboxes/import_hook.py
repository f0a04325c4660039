"""Makes Python in a local sandbox import a project's modules from the work folder.

This file is copied to be the sandbox's `sitecustomize`, with a call of `install` at its end. So it
has to load quickly in any Python 3.7 or later, with nothing but the standard library.
"""

# pathlib takes long to import.
# ruff: noqa: PTH119, PTH120, PTH112
from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_FOLDERS = ("src", "lib", "python")
_NOT_THE_PROJECT = {"test", "tests", "docs", "examples", "vendor", "third_party", "site-packages"}


def modules_in(files: Sequence[str]) -> dict[str, str]:
    """The folder of each outermost module or package that installing the project would provide."""
    packages = {os.path.dirname(each) for each in files if each.endswith("/__init__.py")}
    projects = {os.path.dirname(f) for f in files if os.path.basename(f) in _PROJECT_FILES}
    found: dict[str, str] = {}
    paths = packages | {each[:-3] for each in files if each.endswith(".py")}
    for path in sorted(paths, key=lambda path: (path.count("/"), path)):
        *folders, name = path.split("/")
        above = ["/".join(folders[:depth]) for depth in range(len(folders) + 1)]
        if not packages.isdisjoint(above) or not _NOT_THE_PROJECT.isdisjoint(folders):
            continue
        for depth, folder in enumerate(above):
            if not depth or folder in projects or folders[depth - 1] in _SOURCE_FOLDERS:
                found.setdefault(".".join([*folders[depth:], name]), above[-1])
        if path in packages and os.path.dirname(above[-1]) in projects:
            found.setdefault(name, above[-1])
    return found


class _Finder:
    def __init__(self, original: str, work: str, modules: dict[str, str]) -> None:
        self._original, self._work, self._modules = original + "/", work + "/", modules
        self._standard = os.path.dirname(os.path.realpath(os.__file__)) + "/"

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Steps in only where the usual search would find another copy of one of the modules."""
        parent, _, last = name.rpartition(".")
        if parent and getattr(sys.modules.get(parent), "__file__", None):
            return None  # It follows its package.
        others = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if not (spec and spec.has_location and spec.origin):
            return spec
        origin = os.path.realpath(spec.origin)
        is_installed = "-packages/" in origin
        if origin.startswith(self._work) or (
            origin.startswith(self._standard) and not is_installed
        ):
            return spec
        folder = self._modules.get(name)
        if folder in _SOURCE_FOLDERS and folder in sys.modules:
            folder = None  # The project says `src.redis` for its own, so `redis` is the library.
        if origin.startswith(self._original) and not is_installed:
            same = os.path.dirname(origin[len(self._original) :])
            same = os.path.dirname(same) if spec.submodule_search_locations else same
            folder = same if os.path.isdir(self._work + same) else folder
        if folder is None:
            return spec
        if not (ours := PathFinder.find_spec(name, [self._work + folder])):
            raise ModuleNotFoundError(f"No module named {last!r} in the work folder", name=name)
        return ours


def install(original: str, work: str, modules: dict[str, str]) -> None:
    """`original` is the folder of which `work` is a copy."""
    sys.meta_path.insert(0, _Finder(original, work, modules))
    # This file hides any sitecustomize that the environment has of its own.
    others = [each for each in sys.path if each != os.path.dirname(__file__)]
    if (hidden := PathFinder.find_spec("sitecustomize", others)) and hidden.loader:
        from importlib.util import module_from_spec

        hidden.loader.exec_module(module_from_spec(hidden))
