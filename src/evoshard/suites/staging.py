"""Puts the repository and the hidden tests of a user's own task in a sandbox, and runs them.

Build tools go by time, and some only by whole seconds. So files are dated in the order in which
they must win: the repository, a patch's binaries (which may be stale products), its text, and last
the hidden tests.
"""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Sandbox
from evoshard.sandboxes.local import LocalSandbox
from evoshard.suites import junit
from evoshard.suites.base import START_REPOSITORY
from evoshard.suites.commands import strictly
from evoshard.suites.commits import CommitTree
from evoshard.suites.environment import REMOVE_OLD_CODE, TRACK_FILES, Environment
from evoshard.suites.tree import MANY_FILES, Tree

# BSD's date has no -d.
_DATING = """\
start=$EVOSHARD_SCRATCH/start
ago() {
    set -- $(($(date +%s) - $1)) +%Y%m%d%H%M.%S
    date -ud "@$1" "$2" 2>/dev/null || date -ur "$1" "$2"
}
newer() { TZ=UTC find . -name .git -prune -o -type f -newer "$start" "$@"; }
"""
_DATE_START = f"""\
{_DATING}TZ=UTC touch -t "$(ago 3)" "$start"
newer -exec touch -r "$start" {{}} +
"""
_DATE_PATCH = f"""\
{_DATING}newer \\( -exec grep -Iq . {{}} \\; -exec touch -t "$(ago 1)" {{}} + \\
    -o -exec touch -t "$(ago 2)" {{}} + \\) || true
"""
# An image's history would still hold the fix.
_REMOVE_FIX = """\
fix=$EVOSHARD_SCRATCH/fix.patch
cat >"$fix"
git apply -R "$fix" || tr -d '\\r' <"$fix" | git apply -R
rm -rf .git "$fix"
"""
# One pack without compression is written faster than an object for each file, as long as the
# allocator does not hand zlib's buffers back after each.
_IN_ONE_PACK = """\
export GIT_CONFIG_PARAMETERS="'core.bigFileThreshold=1' 'core.compression=0' 'core.fsync=none'"
export MALLOC_TRIM_THRESHOLD_=100000000 MALLOC_MMAP_THRESHOLD_=1000000
"""
_REUSE_HISTORY = "tar -xmf - --no-same-owner; git update-index -q --refresh"
# tar does not put a file in the place of a folder that a patch has made.
_OVERLAY = """\
tests=$EVOSHARD_SCRATCH/tests.tar
cat >"$tests"
tar -xmf "$tests" --no-same-owner || {
    tar -tf "$tests" | grep -v '/$' | while IFS= read -r path; do rm -rf "./$path"; done
    tar -xmf "$tests" --no-same-owner
}
"""
# What setup made is no part of the code, and so of no patch.
_IGNORE_THE_REST = """\
mkdir -p .git/info
git -c core.quotePath=false ls-files --others --directory --no-empty-directory |
    sed 's/[][*?\\\\]/\\\\&/g; s|^|/|' >.git/info/exclude
"""
_LIST_FILES = "git ls-files -z --cached --others --exclude-from=.git/info/exclude 2>/dev/null"


def add_code(sandbox: Sandbox, files: Tree | None, fix: bytes | None) -> None:
    """Copy the files over the work folder, take the fix out of it, and commit what is there."""
    if files and isinstance(sandbox, LocalSandbox):
        # Nothing was built in an empty folder, so the files can keep the archive's old date.
        sandbox.chore("copy the repository", "tar -xf - --no-same-owner", stdin=files.archive())
        sandbox.stand_in_for(files.root, files.files)
    elif files:
        sandbox.upload(files.archive())
    purpose, script = "start the repository", _DATE_START
    if fix:
        purpose = "take the gold patch out of the repository (repo_has_fix)"
        script += _REMOVE_FIX
    if not files or len(files.files) <= MANY_FILES:
        sandbox.chore(purpose, script + START_REPOSITORY, stdin=fix or b"")
        return
    told = sandbox.chore(purpose, f"{script}[ -e .git ] || printf new", stdin=fix or b"")
    if not told.endswith(b"new"):
        return
    if kept := _history(files, fix, type(sandbox), sandbox.spec.image, sandbox.spec.workdir):
        sandbox.chore("start the repository", _REUSE_HISTORY, stdin=kept[0])
        return
    sandbox.chore("start the repository", _IN_ONE_PACK + START_REPOSITORY)
    copy = sandbox.run("tar -cf - .git 2>/dev/null", timeout=CHORE_SECONDS, keep_bytes=1 << 28)
    if copy.exit_code == 0 and not copy.truncated:
        kept[:] = [copy.output]


@functools.lru_cache(maxsize=3)
def _history(*start: object) -> list[bytes]:
    """A place for the `.git` of a large repository, which later sandboxes need not make again."""
    return []


def replace_code(
    sandbox: Sandbox, files: Tree | CommitTree, environment: Environment | None
) -> None:
    """Put the files in place of any code in the work folder, and commit them.

    What setup made stays. Of what else an image had there, only what git ignores does.
    """
    is_set_up = environment and environment.setup
    if isinstance(sandbox, LocalSandbox):
        original = environment.enter(sandbox) if environment and is_set_up else None
        # A commit's folder is not named, since its history holds the answer.
        own = files.root if isinstance(files, Tree) else Path(os.devnull)
        sandbox.stand_in_for(original or own, files.files)
    unpack = f"{{\n{REMOVE_OLD_CODE}}} </dev/null\ntar -xmf - --no-same-owner"
    sandbox.chore("copy the repository", unpack, stdin=files.archive())
    script = _DATE_START + _IN_ONE_PACK + TRACK_FILES
    script += ("" if is_set_up else "git clean -ffdq\n") + _IGNORE_THE_REST
    sandbox.chore("start the repository", script, stdin=_listed(files.files))


def run_tests(
    sandbox: Sandbox,
    hidden: Tree | CommitTree | None,
    command: str,
    timeout: float,
    *,
    reports: bool = False,
) -> Completed:
    """To be called once the patch is applied. With `reports`, JUnit XML is asked for."""
    mark, ask = (junit.MARK_START, junit.ASK) if reports else ("", "")
    if isinstance(hidden, CommitTree):
        # Tests that the commit deleted go, and so do the patch's own, which may clash with its.
        present = os.fsdecode(sandbox.chore("list the files", _LIST_FILES)).split("\0")[:-1]
        if extra := set(filter(hidden.holds, present)).difference(hidden.files):
            sandbox.chore("remove other tests", "xargs -0 rm -rf --", stdin=_listed(extra))
    if hidden:
        sandbox.chore("add the hidden tests", _DATE_PATCH + _OVERLAY + mark, stdin=hidden.archive())
    else:
        sandbox.chore("date the patch's files", _DATE_PATCH + mark)
    if isinstance(sandbox, LocalSandbox):
        command = sandbox.keeping_hook(command)
    return sandbox.run(ask + strictly(command), timeout=timeout, activate=True)


def _listed(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
