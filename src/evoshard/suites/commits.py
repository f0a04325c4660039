"""A git repository on this machine, and its files as they were at a commit."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tarfile import SYMTYPE
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from evoshard.errors import Fault, Refused
from evoshard.files.archives import Entry, pack
from evoshard.files.stored import digest
from evoshard.files.text import MAX_FILE_BYTES, size
from evoshard.suites.git import GitFailed, run_git

TEST_FILES = (
    *("test/", "tests/", "__tests__/", "spec/", "/t/", "/testing/", "testdata/", "__snapshots__/"),
    *("test.*", "tests.*", "test_*", "*_test.*", "*_tests.*", "*.test.*", "*_spec.*", "*.spec.*"),
    *("*Test.*", "*Tests.*", "*.Tests/", "conftest.py", "!/.*/**"),
)
"""Where most projects keep their tests, as lines of a `.gitignore`."""


@functools.cache
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Tells whether a path matches these lines of a `.gitignore`."""
    return functools.cache(GitIgnoreSpec.from_lines(patterns).match_file)


class Commit(NamedTuple):
    hash: str
    tree: str


class Repository:
    """A checkout or a bare repository. It is only ever read."""

    def __init__(self, path: Path) -> None:
        """Raises Refused unless `path` is the top of a repository that has all its files."""
        self.path = path
        if not path.is_dir():
            raise Refused(f"{path} is not a folder. Give the folder of a git clone.")
        try:
            said = self.text("rev-parse", "--absolute-git-dir", "--show-cdup")
        except GitFailed as failure:
            if "not a git repository" not in failure.cause:
                raise Refused(str(failure)) from None
            raise Refused(
                f"{path} is not a git repository, so it has no history. Give the folder of a clone."
            ) from None
        folder, above, *_ = said.split("\n")
        self.git_folder = Path(folder)
        if above:
            top = (path / above).resolve()
            raise Refused(f"{path} is only a folder in the repository {top}. Give that path.")
        settings = self.text("config", "--list").lower()
        if ".promisor=true" in settings or "extensions.partialclone=" in settings:
            raise Refused(
                f"{path} is a partial clone, which lacks the files of older commits. "
                "Clone it again without --filter."
            )

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return run_git(self.path, *arguments, stdin=stdin)

    def text(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.git(*arguments, stdin=stdin))

    def commits(self, names: Iterable[str]) -> dict[str, Commit]:
        """What each hash, tag or branch stands for. Those that name no commit are left out."""
        names = [name for name in names if name.isprintable()]
        asked = "".join(f"{name}^{{commit}}\n{name}^{{tree}}\n" for name in names)
        lines = self.text("cat-file", "--batch-check=%(objectname)", stdin=asked.encode())
        answers = lines.splitlines()
        found = zip(names, map(Commit, answers[::2], answers[1::2]), strict=True)
        return {name: commit for name, commit in found if commit.hash.isalnum()}

    def copy_to(self, folder: Path, hashes: Sequence[str]) -> None:
        """Add these commits and their ancestors to a bare repository, which is made if need be."""
        folder.mkdir(parents=True, exist_ok=True)
        kind = "sha1" if len(hashes[0]) == 40 else "sha256"
        run_git(folder, "init", "-q", "--bare", "--template=", f"--object-format={kind}", ".")
        run_git(
            folder,
            *("-c", "protocol.version=2", "-c", "fetch.unpackLimit=1", "-c", "gc.auto=0"),
            *("fetch", "-q", "--no-tags", "--update-shallow", "--stdin", str(self.git_folder)),
            stdin="".join(f"{each}:refs/heads/at-{each[:12]}\n" for each in set(hashes)).encode(),
        )


class _Blob(NamedTuple):
    mode: str
    hash: str
    size: int


@dataclass(frozen=True)
class CommitTree:
    """The files of a commit, with no history and no submodules. It stands in for a Tree."""

    repository: Repository = field(compare=False)
    commit: Commit
    patterns: tuple[str, ...] | None = None
    """If given, it holds only the files that match."""

    @property
    def digest(self) -> str:
        return digest(self.commit.tree, self.patterns)

    @property
    def files(self) -> list[str]:
        return list(_blobs(self))

    def holds(self, path: str) -> bool:
        """Whether a file at this path would be one of its files."""
        return self.patterns is None or matcher(self.patterns)(path)

    def archive(self) -> bytes:
        return _archive(self)


@functools.lru_cache(maxsize=64)
def _blobs(files: CommitTree) -> dict[str, _Blob]:
    found = {}
    for line in files.repository.text("ls-tree", "-rlz", files.commit.tree).split("\0")[:-1]:
        facts, _, path = line.partition("\t")
        mode, kind, name, length = facts.split()
        is_safe = {"", "..", ".git"}.isdisjoint(path.lower().split("/"))
        if kind == "blob" and is_safe and files.holds(path):
            if not length.isdigit():
                raise Fault(f"{files.repository.path} has lost {path}. Clone it again.")
            found[path] = _Blob(mode, name, int(length))
    return found


# `git archive` would leave out and rewrite files, as the repository's attributes tell it to.
@functools.lru_cache(maxsize=4)
def _archive(files: CommitTree) -> bytes:
    blobs = _blobs(files)
    if sum(blob.size for blob in blobs.values()) > MAX_FILE_BYTES:
        raise Refused(
            f"{files.repository.path} holds over {size(MAX_FILE_BYTES)} at "
            f"{files.commit.hash[:12]}. Put it in an image instead."
        )
    asked = "".join(f"{blob.hash}\n" for blob in blobs.values()).encode()
    contents = files.repository.git("cat-file", "--batch", "--buffer", stdin=asked)
    entries, end = [], -1
    for path, blob in blobs.items():
        start = contents.index(b"\n", end + 1) + 1
        content = contents[start : (end := start + blob.size)]
        if blob.mode == "120000":
            entries.append(Entry(path, type=SYMTYPE, link=os.fsdecode(content)))
        else:
            entries.append(Entry(path, content, 0o755 if blob.mode == "100755" else 0o644))
    return pack(entries)
