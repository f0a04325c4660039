"""A folder on this machine, packed the same way each time to be sent to a sandbox."""

import contextlib
import functools
import os
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from evoshard.errors import Fault, Refused, listing
from evoshard.files.archives import Entry, pack, points_outside
from evoshard.files.stored import digest, home
from evoshard.files.text import MAX_FILE_BYTES, size
from evoshard.store.layout import is_results_folder
from evoshard.suites.git import GitFailed, run_git

MANY_FILES = 500
"""Past this, what is made of a folder is worth keeping in memory."""
MINED_MARK = "candidates/mining.json"
"""What a folder of mined tasks is known by."""

_LEFT_OUT = {".git", "__pycache__"}
# A link into these means the sandbox's own programs and devices, or would carry off a key.
_SYSTEM = r"(/private)?/(bin|dev|etc|lib\w*|proc|run|sbin|sys|usr)(?=/|$)"
_DRAFT = re.compile(r"\..*\.[0-9a-f]{12}\.draft")
_REPORT_MARK = b'<meta name="generator" content="evoshard '


class _Item(NamedTuple):
    name: str
    type: bytes
    path: str = ""
    """Where a file's content lies, or the text of a link."""
    stamp: tuple[int, int] = (0, 0)
    """A file's size and time."""
    is_empty: bool = False
    """Whether it is a folder with no file anywhere under it."""

    def entry(self) -> Entry:
        if self.type == tarfile.REGTYPE:
            return Entry.of_file(self.path, self.name)
        return Entry(self.name, type=self.type, link=self.path)


class Checkouts:
    """What git ignores in some folders. Git is asked once for all that share a checkout."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._top = functools.cache(self._find_top)
        self._ask = functools.cache(self._ask_git)
        members = defaultdict(list)
        for folder in folders:
            members[self._top(str(folder))].append(folder)
        self._shared = {top: os.path.commonpath(each) for top, each in members.items() if top}

    def ignored(self, folder: Path) -> set[str]:
        """A folder that merely lies in a checkout, with no file tracked, is not a part of it."""
        if not (top := self._top(str(folder))):
            return set()
        tracked, ignored = self._ask(self._shared[top])
        return ignored if str(folder) == top or str(folder) in tracked else set()

    def _find_top(self, folder: str) -> str | None:
        if os.path.lexists(f"{folder}/.git"):
            return folder
        return None if folder == "/" else self._top(folder.rpartition("/")[0] or "/")

    def _ask_git(self, folder: str) -> tuple[set[str], set[str]]:
        """The folders that hold tracked files, and the ignored paths."""

        def paths(*options: str, check: bool) -> set[str]:
            listed = run_git(folder, "ls-files", "-z", *options, check=check)
            return {f"{folder}/{os.fsdecode(n)}".rstrip("/") for n in listed.split(b"\0") if n}

        tracked, found = set[str](), paths(check=False)
        while found := {path.rpartition("/")[0] for path in found} - tracked:
            tracked |= found
        if not tracked and folder != self._top(folder):
            return set(), set()
        options = "--others", "--ignored", "--exclude-standard", "--directory"
        return tracked, paths(*options, check=True)


class Tree:
    """A folder's files, without git history, bytecode, evoshard's output and the `withheld` paths.

    With `ignoring`, so are the files (such as `.env`) that the checkout it is part of ignores.
    A link that leaves the folder is replaced by what it points to. The folder is listed once, so
    a file that appears later is no part of it.
    """

    def __init__(
        self,
        root: Path,
        withheld: frozenset[Path] = frozenset(),
        *,
        ignoring: bool = True,
        checkouts: Checkouts | None = None,
    ) -> None:
        self.root, self._withheld, self._ignoring = Path(os.path.realpath(root)), withheld, ignoring
        self._checkouts = checkouts
        self._outward: dict[str, Path | None] = {}

    @property
    def digest(self) -> str:
        """As in git, empty folders do not count: one may be about to hold a run."""
        return self._digests[0]

    @functools.cached_property
    def empty_folders(self) -> list[str]:
        return [item.name for item in self._items if item.is_empty]

    @functools.cached_property
    def files(self) -> list[str]:
        return [item.name for item in self._items if item.type != tarfile.DIRTYPE]

    @property
    def outward_links(self) -> dict[str, Path | None]:
        """Each link that leaves the folder, with what was copied in its place, if anything."""
        return self._outward if self._items else {}

    def archive(self) -> bytes:
        """The files as a tar archive, exactly as they were when the digest was taken."""
        expected = self._digests[1]
        with contextlib.suppress(OSError):
            if digest(packed := self._packed()) == expected:
                return packed
        files = [item for item in self._items if item.type == tarfile.REGTYPE]
        changed = [item.name for item in files if _stamp(item.path) != item.stamp]
        which = f" ({listing(changed, 3)})" if changed else ""
        raise Fault(f"{self.root} changed during the run{which}. Undo the change, then retry.")

    @functools.cached_property
    def _digests(self) -> tuple[str, str]:
        """Without the empty folders, and with them."""
        try:
            whole = digest(self._packed())
            if not self.empty_folders:
                return whole, whole
            return digest(pack(item.entry() for item in self._items if not item.is_empty)), whole
        except OSError as error:
            raise self._unreadable(error) from None

    @functools.cached_property
    def former(self) -> "Tree":
        """As format 1 read the folder: links as they are, and of our output only runs left out."""
        return _FormerTree(
            self.root, self._withheld, ignoring=self._ignoring, checkouts=self._checkouts
        )

    def _packed(self) -> bytes:
        return (_pack_once if len(self._items) > MANY_FILES else _pack)(self)

    @functools.cached_property
    def _items(self) -> list[_Item]:
        items, total = [], 0
        try:
            for item in self._walk_from("", (self.root,)):
                items.append(item)
                if (total := total + item.stamp[0]) > MAX_FILE_BYTES:
                    links = [name for name, target in self._outward.items() if target]
                    linked = f", with what {listing(links, 3)} links to" if links else ""
                    raise Refused(
                        f"{self.root} holds over {size(MAX_FILE_BYTES)}{linked}. "
                        "Put it in an image instead."
                    )
        except GitFailed as failure:
            raise Refused(str(failure)) from None
        except OSError as error:
            raise self._unreadable(error) from None
        return items

    def _unreadable(self, error: OSError) -> Refused:
        return Refused(f"{self.root} cannot be read ({error}). Check its files.")

    def _walk_from(self, prefix: str, tops: tuple[Path, ...]) -> Iterator[_Item]:
        """`tops` are the root, and each folder that a link has led to on the way here."""
        top, ignored = tops[-1], set[str]()
        if self._ignoring:
            ignored = ((not prefix and self._checkouts) or Checkouts([top])).ignored(top)

        def walk(folder: Path, prefix: str) -> Iterator[_Item]:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
            for entry in entries:
                name, path = prefix + entry.name, folder / entry.name
                if entry.name in _LEFT_OUT or entry.path in ignored or self._is_output(entry):
                    continue
                if path in self._withheld and (top == self.root or not self._is_answer):
                    continue
                if entry.is_symlink():
                    yield from self._link(path, name, tops)
                elif entry.is_dir():
                    yield from _folder(name, path, walk(path, f"{name}/"))
                elif entry.is_file():
                    yield _Item(name, tarfile.REGTYPE, entry.path, _stamp(entry.path))

        return walk(top, prefix)

    @property
    def _is_answer(self) -> bool:
        """Hidden tests may link to other hidden tests, but a repository may not."""
        return self.root in self._withheld

    def _link(self, path: Path, name: str, tops: tuple[Path, ...]) -> Iterator[_Item]:
        text, target = str(path.readlink()), Path(os.path.realpath(path))
        if not points_outside(str(path.relative_to(tops[-1])), text):
            yield _Item(name, tarfile.SYMTYPE, text)
        elif target.is_relative_to(self.root):
            yield _Item(name, tarfile.SYMTYPE, os.path.relpath(target, (self.root / name).parent))
        elif self._is_answer or self._withheld.isdisjoint([target, *target.parents]):
            is_loop = any(each.is_relative_to(target) for each in (*tops, path))
            is_foreign = _system_part(target) not in (None, _system_part(self.root))
            if is_loop or is_foreign or not (target.is_file() or target.is_dir()):
                self._outward[name] = None
                yield _Item(name, tarfile.SYMTYPE, text)
                return
            self._outward[name] = target
            if target.is_dir():
                yield from _folder(name, target, self._walk_from(f"{name}/", (*tops, target)))
            else:
                yield _Item(name, tarfile.REGTYPE, str(target), _stamp(str(target)))

    def _is_output(self, entry: os.DirEntry[str]) -> bool:
        if entry.name.endswith(".draft") and _DRAFT.fullmatch(entry.name):
            return True
        if entry.is_dir():
            path = Path(entry.path)
            return is_results_folder(path) or path == self._home or (path / MINED_MARK).is_file()
        if not entry.name.lower().endswith((".html", ".htm")) or not entry.is_file():
            return False
        with Path(entry.path).open("rb") as page:
            return page.read(15) == b"<!doctype html>" and _REPORT_MARK in page.read(1024)

    @functools.cached_property
    def _home(self) -> Path:
        return home().absolute()


class _FormerTree(Tree):
    def _link(self, path: Path, name: str, tops: tuple[Path, ...]) -> Iterator[_Item]:
        yield _Item(name, tarfile.SYMTYPE, str(path.readlink()))

    def _is_output(self, entry: os.DirEntry[str]) -> bool:
        path = Path(entry.path)
        is_run = entry.is_dir(follow_symlinks=False) and (path / "run.json").exists()
        return is_run and is_results_folder(path)


def _pack(tree: Tree) -> bytes:
    return pack(item.entry() for item in tree._items)


# Trials come repository by repository, so a few archives in memory serve a whole run.
_pack_once = functools.lru_cache(maxsize=3)(_pack)


def _folder(name: str, path: Path, content: Iterator[_Item]) -> Iterator[_Item]:
    """The folder and its content. One that holds only what is left out is left out too."""
    empty: list[_Item] = []
    for item in content:
        if not item.is_empty:
            yield from (_Item(name, tarfile.DIRTYPE), *empty, item)
            yield from content
            return
        empty.append(item)
    if empty or not any(path.iterdir()):
        yield from (_Item(name, tarfile.DIRTYPE, is_empty=True), *empty)


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)  # noqa: PTH116 (A Path for each of many files is slow.)
    except FileNotFoundError:
        return 0, 0
    return status.st_size, status.st_mtime_ns


def _system_part(path: Path) -> str | None:
    """The system folder, or the hidden folder in the user's home, that holds the path."""
    found = re.match(rf"{_SYSTEM}|{re.escape(str(Path.home()))}/\.[^/]+", str(path))
    return found[0] if found else None
