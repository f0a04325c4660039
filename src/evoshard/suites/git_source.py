"""Tasks in a git repository, taken at one commit, of which we keep a checkout."""

import re
import tempfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evoshard.errors import Refused, listing
from evoshard.files import atomic
from evoshard.files.stored import Stored, digest, home
from evoshard.progress import listener
from evoshard.suites.git import GitFailed, run_git

_URL = re.compile(r"(?:git\+)?((?:(?:https?|ssh|git|file)://[^/]*/|\w[\w.-]*@\w[\w.-]*:)[^@#]+)")
_PAGE = re.compile(r"(https://[^/]+/[^/]+/[^/]+)(?:/-)?/tree/([^/]+)/?(.*)")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_ASK_SECONDS, _FETCH_SECONDS = 60, 3600
_LFS_POINTER = "^version https://git-lfs"


class Address(NamedTuple):
    url: str
    folder: str
    ref: str
    """A branch, a tag or a commit."""

    @property
    def repository(self) -> str:
        """The name of its checkout, and so the id of a task that lies at its top."""
        last = re.split("[/:]", self.url.removesuffix(".git").rstrip("/"))[-1]
        return last.strip(".") or "tasks"

    @property
    def name(self) -> str:
        return f"{self.url}#{self.folder}" if self.folder else self.url


class Checkout(NamedTuple):
    path: Path
    commit: str
    notices: list[str]


class _Lacking(Stored):
    """The paths of a checkout that lack their content."""

    paths: tuple[str, ...]


def is_git_url(tasks: str) -> bool:
    return bool(_URL.match(tasks))


def address(tasks: str) -> Address:
    """Read URL, with @REVISION and #FOLDER in either order, or the address of a folder's page."""
    match = _URL.match(tasks)
    assert match
    if re.match(r"https?://[^/]*@|\w+://[^/@]*:[^/@]*@", match[1]):
        raise Refused(
            "The URL of --tasks holds a login, which would be stored with the run. Leave it out, "
            "and give it to git's credential helper."
        )
    parts = dict(re.findall(r"([@#])([^@#]*)", tasks[match.end() :]))
    url, ref, folder = match[1].rstrip("/"), "HEAD", ""
    if page := _PAGE.fullmatch(url):
        url, ref, folder = page.groups()
    ref, folder = parts.get("@", ref), parts.get("#", folder).removeprefix("subdirectory=")
    if not re.fullmatch(r"\w[^\s:*^~]*", ref):
        raise Refused(f"{tasks} names no revision. Put a branch, a tag or a commit after the @.")
    if ".." in (path := PurePosixPath(folder.strip("/"))).parts:
        raise Refused(f"{tasks} names a folder outside its repository. Remove the `..`.")
    return Address(url, "/".join(path.parts), ref)


def fetch(wanted: Address) -> Checkout:
    """A commit that has been fetched once needs no network."""
    root = home().resolve() / "git-tasks-1" / digest(wanted.url)[:24]
    try:
        commit = _commit_of(wanted, root)
        if not commit or not (root / commit).exists():
            listener().notice(f"Fetching {wanted.url}. This is done once for each commit.")
            commit = _download(wanted, commit, root)
    except GitFailed as failure:
        cause = failure.cause.partition("\n")[0].removeprefix("fatal: ").rstrip(".")
        raise Refused(
            f"git cannot fetch {wanted.url}: {cause[:300]}. Check the URL and your login, or clone "
            "it and give that folder as --tasks."
        ) from None
    path, notices = root / commit / wanted.repository / wanted.folder, []
    if not path.exists() or not path.resolve().is_relative_to(root / commit):
        raise Refused(f"{wanted.url} has no {wanted.folder} at {wanted.ref}. Correct the folder.")
    lacking = _Lacking.load(root / commit / "lacking.json").paths
    if inside := [each for each in lacking if PurePosixPath(each).is_relative_to(wanted.folder)]:
        notices.append(
            f"{wanted.url} has no content for {listing(inside, 3)}, which are submodules or in "
            "Git LFS. Tasks that need them will fail: clone it in full, and give that folder."
        )
    return Checkout(path, commit, notices)


def _commit_of(wanted: Address, root: Path) -> str | None:
    """None for the start of a commit's id, which only the whole history can tell."""
    ref = wanted.ref
    if _COMMIT.fullmatch(ref.lower()):
        return ref.lower()
    listed = _git(Path(), "ls-remote", wanted.url, ref, f"{ref}^{{}}", timeout=_ASK_SECONDS)
    commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
    for name in (ref, f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if found := commits.get(f"{name}^{{}}") or commits.get(name):
            return found
    if not re.fullmatch(r"[0-9a-f]{7,39}", ref):
        raise Refused(f"{wanted.url} has no branch or tag {ref}. Correct what follows the @.")
    return next((each.name for each in root.glob(f"{ref}*")), None)


def _download(wanted: Address, commit: str | None, root: Path) -> str:
    """Keep the commit's files under `root`, without their history. Returns its full id."""
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=root) as scratch:
        clone = Path(scratch)
        _git(clone, "init", "-q", "--template=")
        _git(clone, "remote", "add", "origin", wanted.url)
        if commit:  # Some servers give a commit only with its history.
            _git(clone, "fetch", "-q", "--depth=1", "origin", commit, check=False)
        find = ("rev-parse", "-q", "--verify", f"{commit or wanted.ref}^{{commit}}")
        if not _git(clone, *find, check=False):
            _git(clone, "fetch", "-q", "--tags", "origin")
        if not (found := _git(clone, *find, check=False)):
            raise Refused(f"{wanted.url} has no commit {wanted.ref}. Correct what follows the @.")
        atomic.fill_cache(root / found, lambda draft: _check_out(clone, found, draft, wanted))
    return found


def _check_out(clone: Path, commit: str, draft: Path, wanted: Address) -> None:
    files = draft / wanted.repository
    files.mkdir()

    def git(*words: str, check: bool = True) -> str:
        return _git(files, f"--git-dir={clone}/.git", "--work-tree=.", *words, check=check)

    git("-c", "core.autocrlf=false", "-c", "core.hooksPath=/dev/null", "checkout", "-q", commit)
    pointers = git("grep", "-Ilz", _LFS_POINTER, "--", ":(attr:filter=lfs)", check=False)
    modules = re.findall(r"(?:^|\0)160000 [^\t]*\t([^\0]*)", git("ls-files", "-sz"))
    _Lacking(paths=(*filter(None, pointers.split("\0")), *modules)).save(draft / "lacking.json")


def _git(folder: Path, *words: str, check: bool = True, timeout: float = _FETCH_SECONDS) -> str:
    return run_git(folder, *words, check=check, timeout=timeout).decode(errors="replace").strip()
