"""An agent with a folder of its own files, which a run freezes and a study can evolve."""

import functools
import os
import tarfile
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from evoshard.agents.base import Agent
from evoshard.agents.snapshot import Keep, Snapshot
from evoshard.errors import Refused, listing
from evoshard.files.archives import target_of, unpack
from evoshard.files.text import anchored
from evoshard.sandboxes.base import Sandbox
from evoshard.suites.tree import Checkouts, Tree

_CACHES = (".mypy_cache", ".pytest_cache", ".ruff_cache")


class AgentWithFiles(Agent):
    """A subclass reads `contents`, or the copy at `files_in(sandbox)`, and never `files` itself.

    The files count towards its identity by their content, and not by their path.
    """

    files: Path | None = None
    """A folder of the agent's own, which is copied to `$EVOSHARD_FILES`, outside the patch."""
    gitignore: bool = False
    """Whether to leave out of `files` what the checkout around them ignores."""
    files_except: tuple[str, ...] = ()
    """Paths inside `files` that are left out."""
    files_name: str | None = Field(None, pattern=r"^[^/\x00]*[^/\x00.][^/\x00]*$")
    """The last part of `$EVOSHARD_FILES`, if it is not the name of the `files` folder."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.not_behaviour |= set(AgentWithFiles.model_fields)

    @functools.cached_property
    def snapshot(self) -> Snapshot | None:
        """Its files as they were when it was loaded."""
        if self.files and self._tree:
            return Snapshot(self.files_name or self.files.name, self._tree.archive())
        return Snapshot.read(self.files) if self.files else None

    @functools.cached_property
    def contents(self) -> dict[str, bytes]:
        """What can be read at each path of its files, also through a link among them."""
        entries = list(unpack(self.snapshot.archive)) if self.snapshot else []
        found = {each.name: each.content for each in entries if each.type == tarfile.REGTYPE}
        for link in [each for each in entries if each.link] * 2:  # One may lead to another.
            target = target_of(link.name, link.link)
            found |= {
                link.name + name.removeprefix(target): content
                for name, content in found.items()
                if f"{name}/".startswith(f"{target}/")
            }
        return found

    def files_in(self, sandbox: Sandbox) -> str:
        """The folder in which `install` puts them."""
        return f"{sandbox.scratch}/files/{self._place}"

    def with_snapshot(self, snapshot: Snapshot) -> Self:
        """A copy that has other files."""
        _ = self._tree  # The copy shares it, so that the user's folder is listed just once.
        copy = self.model_copy()
        # What took long to find, such as the build of its install, stays.
        stale = {"identity", "full_identity", "definition", "contents", "guidance"}
        for kind in type(self).__mro__:
            if not kind.__module__.startswith("evoshard."):
                stale |= {k for k, v in vars(kind).items() if type(v) is functools.cached_property}
        for name in stale:
            vars(copy).pop(name, None)
        vars(copy)["snapshot"] = snapshot
        return copy

    def unread(self, path: str) -> str | None:
        """Why an edit to this file may have no effect on the agent, if that is known."""
        return None

    @property
    def outward_links(self) -> dict[str, Path | None]:
        """Each link that leaves the folder, with what was copied in its place, if anything."""
        return self._tree.outward_links if self._tree else {}

    @property
    def carried_paths(self) -> list[Path]:
        return [*filter(None, [self.files, *self.outward_links.values()]), *super().carried_paths]

    def located(self, folder: Path) -> Self:
        files = anchored(folder, self.files).resolve() if self.files else None
        if files and files.suffix != ".tar" and not os.path.isdir(files):  # noqa: PTH112
            raise Refused(f"The agent's files, {files}, are not a folder. Correct the path.")
        return super().located(folder).model_copy(update={"files": files})

    def behaviour(self) -> object:
        return (super().behaviour(), self.snapshot.digest) if self.snapshot else super().behaviour()

    def settings(self, keep: Keep | None = None) -> dict[str, Any]:
        frozen = {"files": keep(self.snapshot)} if keep and self.files and self.snapshot else {}
        return super().settings(keep) | frozen

    def check(self) -> list[str]:
        return [*super().check(), *self.check_files()]

    def check_files(self) -> list[str]:
        """As `check`, for its files alone."""
        notices = []
        if self._left_out:
            notices.append(
                f"Left out of the agent's files: {listing(self._left_out)}. Pass keys under "
                "`secrets`, and packages under `install`."
            )
        if patterns := [name for name in self.files_except if "*" in name]:
            notices.append(
                f"files_except takes paths and no patterns, so {listing(patterns)} leaves nothing "
                "out. Name each file or folder."
            )
        return notices

    def install(self, sandbox: Sandbox) -> None:
        if self.snapshot:
            sandbox.upload(self.snapshot.archive, self.files_in(sandbox))

    @property
    def _place(self) -> str:
        """Under the sandbox's folder of files, which the nodes of a workflow share."""
        return f"{self.snapshot.digest[:12]}/{self.snapshot.name}" if self.snapshot else ""

    @functools.cached_property
    def _left_out(self) -> list[Path]:
        """Files of keys, and virtual environments, which work only where they were made."""
        if not self.files or self.gitignore or not self.files.is_dir():
            return []
        environments = [each.parent for each in self.files.glob("*/pyvenv.cfg")]
        keys = [each for each in self.files.rglob(".env*") if not each.name.endswith(".example")]
        ignored = Checkouts([self.files]).ignored(self.files)
        return sorted([*environments, *(k for k in keys if str(k) in ignored and k.is_file())])

    @functools.cached_property
    def _tree(self) -> Tree | None:
        return self._list_files()

    def _list_files(self) -> Tree | None:
        if not self.files or not self.files.is_dir():
            return None
        names = (*self.files_except, *(() if self.gitignore else _CACHES))
        withheld = frozenset([*self._left_out, *(self.files / name for name in names)])
        return Tree(self.files, withheld, ignoring=self.gitignore)
