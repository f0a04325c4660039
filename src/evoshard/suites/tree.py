"""A folder on this machine, packed the same way each time to be sent to a sandbox."""

import functools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from evoshard.errors import Fault, Refused
from evoshard.files.archives import Entry, pack
from evoshard.files.stored import digest
from evoshard.files.text import MAX_FILE_BYTES, size
from evoshard.store.layout import is_results_folder

_LEFT_OUT = {".git", "__pycache__"}


class Tree:
    """A folder's files, without git history, bytecode, run folders and the `withheld` paths.

    With `ignoring`, so are the files (such as `.env`) that the checkout it is part of ignores.
    """

    def __init__(
        self, root: Path, withheld: frozenset[Path] = frozenset(), *, ignoring: bool = True
    ) -> None:
        self.root, self._ignoring = root, ignoring
        self._withheld = {path for path in withheld if root in path.parents}

    @functools.cached_property
    def digest(self) -> str:
        try:
            return digest(self._pack())
        except (OSError, subprocess.CalledProcessError) as error:
            raise Refused(f"{self.root} cannot be read ({error}). Check its files.") from None

    def archive(self) -> bytes:
        """The files as a tar archive, exactly as they were when the digest was taken."""
        expected, packed = self.digest, self._pack()
        if digest(packed) != expected:
            raise Fault(f"{self.root} changed during the run. Undo the change, then retry.")
        return packed

    def _pack(self) -> bytes:
        paths = self._paths()
        if sum(path.lstat().st_size for path in paths) > MAX_FILE_BYTES:
            raise Refused(
                f"{self.root} holds over {size(MAX_FILE_BYTES)}. Put it in an image instead."
            )
        packable = (path for path in paths if path.is_symlink() or path.is_dir() or path.is_file())
        return pack(Entry.of(path, str(path.relative_to(self.root))) for path in packable)

    def _paths(self) -> list[Path]:
        """Files and the folders that hold them. As in git, an empty folder does not count."""
        files = set(self._files(self.root, self._withheld | self._ignored()))
        folders = {
            folder for file in files for folder in file.parents if self.root in folder.parents
        }
        return sorted(files | folders)

    def _files(self, folder: Path, skipped: set[Path]) -> Iterator[Path]:
        for path in folder.iterdir():
            if path.name in _LEFT_OUT or path in skipped:
                continue
            if path.is_symlink() or not path.is_dir():
                yield path
            elif not is_results_folder(path):
                yield from self._files(path, skipped)

    @functools.cached_property
    def _is_in_git(self) -> bool:
        """A folder that merely lies in a checkout, with no file tracked, is not a part of it."""
        if (self.root / ".git").exists():
            return True
        if not any((folder / ".git").exists() for folder in self.root.parents):
            return False
        return bool(subprocess.run(["git", "ls-files"], cwd=self.root, capture_output=True).stdout)

    def _ignored(self) -> set[Path]:
        if not self._ignoring or not self._is_in_git:
            return set()
        command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
        listed = subprocess.run(
            [*command, "--directory"], cwd=self.root, capture_output=True, check=True
        )
        return {self.root / os.fsdecode(name) for name in listed.stdout.split(b"\0") if name}
