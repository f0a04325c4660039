"""What an agent asks to have installed, and the cache in which that is built once."""

import functools
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import ConfigDict, field_validator

from evoshard.errors import Refused, listing
from evoshard.files.settings import StrictModel
from evoshard.files.stored import digest, home
from evoshard.files.text import anchored
from evoshard.installs import programs
from evoshard.installs.built import Built, Lock
from evoshard.installs.packages import HOST, Installer, PackageFile, Platform, split_local
from evoshard.progress import listener
from evoshard.suites.tree import Tree

ARCHIVES = (".whl", ".tar.gz", ".tgz")
_ENVIRONMENTS = (".venv", "venv", "node_modules")
_PROJECT_FILES = {"pip": ("pyproject.toml", "setup.py"), "npm": ("package.json",)}


class Install(StrictModel):
    """Packages, with a Python of their own. With none, it is just that Python."""

    model_config = ConfigDict(strict=False)  # So that a list will do for a tuple.

    pip: tuple[str, ...] = ()
    """Requirements, or the paths of projects and wheels."""
    conda: tuple[str, ...] = ()
    """From conda-forge. Naming python or nodejs here chooses its version."""
    npm: tuple[str, ...] = ()
    """Packages, or the paths of folders and tarballs."""
    folder: Path | None = None
    """Ready to run. Its programs are in its bin folder or, if it has none, at its top."""
    # On a Mac, containers are Linux, and SWE-bench's images are x86-64.
    platform: Platform = HOST if HOST.startswith("linux") else "linux/amd64"
    """That of the sandboxes."""

    @field_validator("pip", "conda", "npm")
    @classmethod
    def _are_packages(cls, specs: tuple[str, ...]) -> tuple[str, ...]:
        for spec in specs:
            if re.search(r"https?://[^/\s]*@", spec):
                raise ValueError(
                    "an address holds a login, which would be recorded with the run. "
                    "Put that in ~/.netrc or ~/.npmrc."
                )
            if not re.fullmatch(r"[^-\s\0][^\n\r\0]*", spec):
                raise ValueError(f"{spec!r:.80} is not a package. Give a name or a path.")
        return specs

    def located(self, folder: Path) -> Self:
        """With absolute paths, for a file that lies in `folder`. Refuses those that are missing."""
        ready = self.folder and anchored(folder, self.folder).resolve()
        if ready and not os.path.isdir(ready):  # noqa: PTH112 (Path.is_dir raises on a long name.)
            raise Refused(f"install: folder: {ready} is not a folder. Correct the path.")
        pip = tuple(_located("pip", spec, folder) for spec in self.pip)
        npm = tuple(_located("npm", spec, folder) for spec in self.npm)
        return type(self)(pip=pip, conda=self.conda, npm=npm, folder=ready, platform=self.platform)

    @property
    def local_paths(self) -> list[Path]:
        """The projects, packed packages and folder on this machine. They have to be `located`."""
        paths = [*(split_local(spec)[0] for spec in self.pip + self.npm), self.folder]
        return [path for path in paths if path]

    @functools.cached_property
    def digest(self) -> str:
        """Of all that is asked for. A local path counts by its content, wherever it lies."""
        contents = {path: source.digest for path, source in self._sources.items()}

        def keyed(spec: str) -> object:
            path, extras = split_local(spec)
            return (contents[path], extras) if path else spec

        pip, npm = [*map(keyed, self.pip)], [*map(keyed, self.npm)]
        return digest(pip, self.conda, npm, self.folder and contents[self.folder], self.platform)

    def build(self, lock: Lock | None = None) -> Built:
        """Install it, unless this machine has already. Raises Refused if that fails.

        With the `lock` of an earlier build, the result has those very files and versions.
        """
        request = lock.request if lock else self.digest
        built = cached(request, lock.key) if lock else _built_at(request)
        if built:
            return built
        if request != self.digest:
            raise Refused(
                f"install: {self._label} has changed since the run began, and its build is not on "
                "this machine. Undo the change, or start again with another --out."
            )
        key = lock.key if lock else request
        folder = _folder(key)
        try:
            with FileLock(folder.with_suffix(".lock")):
                return _built_at(key) or self._build(folder, lock)
        except OSError as error:
            raise Refused(
                f"install: {self._label} cannot be built in {folder.parent} ({error}). "
                "Make room there, or set EVOSHARD_HOME to another folder."
            ) from None

    def archive(self, path: Path) -> bytes:
        """One of its local paths, as it counts in the digest."""
        return self._sources[path].archive()

    def _build(self, folder: Path, lock: Lock | None) -> Built:
        """The folder counts only once the file beside it is written."""
        listener().notice(f"Installing {self._label} for the sandboxes. This is done once.")
        folder.with_suffix(".json").unlink(missing_ok=True)
        _clear(folder)
        folder.mkdir()
        try:
            with tempfile.TemporaryDirectory(prefix="evoshard-install-") as work:
                installer = Installer(folder, Path(work), self.platform, self._sources, lock)
                installer.conda(self.conda, with_node=bool(self.npm))
                installer.pip(self.pip)
                installer.npm(self.npm)
                installer.ready(self.folder)
                installer.finish()
            made = Lock(
                request=self.digest, packages=installer.packages, npm_lock=installer.npm_lock
            )
            _check_same(lock or made, made)
            names = programs.write_launchers(folder, installer.programs, self.platform)
            content, glibc = programs.seal(folder, self.platform)
            built = Built(
                folder=folder,
                content=content,
                platform=self.platform,
                glibc=glibc,
                programs=names,
                lock=made,
            )
            built.save(folder.with_suffix(".json"), indent=1)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return built

    @property
    def _label(self) -> str:
        return (
            listing([*self.pip, *self.conda, *self.npm, *filter(None, [self.folder])]) or "Python"
        )

    @functools.cached_property
    def _sources(self) -> dict[Path, Tree | PackageFile]:
        sources: dict[Path, Tree | PackageFile] = {}
        for spec in self.pip + self.npm:
            if path := split_local(spec)[0]:
                withheld = frozenset(path / name for name in _ENVIRONMENTS)
                # What npm packs is often built, and so ignored by git.
                tree = Tree(path, withheld, ignoring=spec in self.pip)
                sources[path] = tree if path.is_dir() else PackageFile(path)
        return sources | ({self.folder: Tree(self.folder, ignoring=False)} if self.folder else {})


def _located(tool: str, spec: str, folder: Path) -> str:
    """Anything but a path is left as it is."""
    name, extras = re.findall(r"(.+?)(\[[^/]*\])?$", spec)[0]
    path = anchored(folder, name)
    if tool == "pip" and name.endswith(".txt"):  # Else it is sought as a package of that name.
        raise Refused(f"install: pip: {spec} is not read. List its packages here instead.")
    is_project = any(os.path.isfile(path / each) for each in _PROJECT_FILES[tool])  # noqa: PTH113
    is_archive = name.endswith(ARCHIVES) and os.path.isfile(path)  # noqa: PTH113
    if is_archive or (is_project and (name[0] in ".~" or "/" in name)):
        return f"{path.resolve()}{extras}"
    if is_project:  # The registry may well have a stranger's package of that name.
        raise Refused(
            f"install: {tool}: {spec} is both a package's name and a folder in {folder}. "
            f"Write ./{spec} for the folder, or give the package's version."
        )
    if name[0] in "./~" or (name.endswith(ARCHIVES) and ":" not in name):
        raise Refused(
            f"install: {tool}: {path} is neither a packed package nor a folder with a "
            f"{_PROJECT_FILES[tool][0]}. Correct the path."
        )
    return spec


def cached(request: str, key: str) -> Built | None:
    """This machine's build for a `Lock.request`, if it has the versions of this `Lock.key`."""
    found = filter(None, map(_built_at, (request, key)))
    return next((built for built in found if built.lock.key.startswith(key)), None)


def adopt(built: Built) -> None:
    """Link a build that was made on another machine into the cache, beside any of its own."""
    for key in (built.lock.request, built.lock.key):
        link = _folder(key)
        with FileLock(link.with_suffix(".lock")):
            if not _built_at(key):
                _clear(link)
                link.symlink_to(os.path.relpath(built.folder, link.parent.resolve()))
                built.save(link.with_suffix(".json"), indent=1)


def _folder(key: str) -> Path:
    return home().resolve() / "installs-1" / key[:24]


def _built_at(key: str) -> Built | None:
    folder = _folder(key)
    built = Built.load_if_whole(folder.with_suffix(".json")) if folder.is_dir() else None
    # The cache may have been moved.
    return built and built.model_copy(update={"folder": folder.resolve()})


def _clear(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _check_same(wanted: Lock, made: Lock) -> None:
    if differing := sorted({name for name, _ in wanted.packages.items() ^ made.packages.items()}):
        raise Refused(
            f"install: this machine gets other versions of {listing(differing)} than the run has. "
            "Pin them in the agent's file, and start again with another --out."
        )
