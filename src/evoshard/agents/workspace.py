"""The folder in which an agent works, and our own record of what it has changed there."""

import base64
import contextlib
import functools
import itertools
import re
import secrets
import shlex
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping

from evoshard.agents.bulk import choose_bulk
from evoshard.errors import EvoshardError, Fault, listing
from evoshard.files import archives
from evoshard.files.text import MAX_PATCH_BYTES
from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Sandbox
from evoshard.sandboxes.local import LocalSandbox
from evoshard.sandboxes.provider import Provider

MAX_NOTE_BYTES = 1 << 20
_WRECKED = 97

# A new .git with what HEAD and its tags reach. Pruning the old one would have to know every place
# where git can keep a commit. Bytecode goes too, since it may have been compiled from the fix.
_FORGET_FUTURE = """\
old=$(cd "$(git rev-parse --git-common-dir)" && pwd) new=$EVOSHARD_SCRATCH/new.git
export GIT_NO_REPLACE_OBJECTS=1
git init -q --bare --template= "$new"
mkdir "$new/info"
head=$(git rev-parse HEAD) branch=$(git symbolic-ref -q HEAD || echo refs/heads/main)
git for-each-ref --merged HEAD --format='%(objectname) %(refname)' refs/tags >"$new/packed-refs"
{ echo "$head"; cut -d' ' -f1 "$new/packed-refs"; } |
    git -c core.fsync=none pack-objects -q --revs --indexed-objects --window=0 \\
        "$new/objects/pack/pack" >/dev/null
echo "$head $branch" >>"$new/packed-refs"
echo "ref: $branch" >"$new/HEAD"
{
    printf '[user]\\nname = agent\\nemail = agent@localhost\\n[gc]\\nauto = 0\\n[core]\\n'
    git config --local --get-regexp '^core\\.(autocrlf|eol|filemode)$' |
        sed 's/^core.//; s/ / = /' || true
} >"$new/config"
cp -p "$(git rev-parse --git-dir)/index" "$new"
for kept in shallow info/exclude modules; do
    [ ! -e "$old/$kept" ] || cp -pR "$old/$kept" "$new/$kept"
done
rm -rf "$old" .git
mv "$new" .git
find . -name __pycache__ -prune -exec rm -rf {} +
"""

# Snapshots have a git folder of their own, so nothing that the agent does with git disturbs them.
# Files are taken as bytes, whatever the repository's attributes say.
_SNAPSHOTS = """\
ours=$EVOSHARD_SCRATCH/snapshots
snap() {
    HOME=$ours XDG_CONFIG_HOME=$ours GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 \\
        git --git-dir="$ours" --work-tree=. "$@"
}
added() { snap diff-index --cached -z --name-only --diff-filter=A "$start"; }
take() {
    # git stops at a file that has become a pipe or a socket, or that cannot be read.
    snap add -u || {
        chmod -R u+rX .; find . -type p -delete -o -type s -delete; snap add -u
    } || return
    snap ls-files -z --others --exclude-standard >"$ours/new" || return
    [ ! -s "$ours/new" ] || while IFS= read -rd '' path; do
        case $path in
        */) find "./$path" -name .git -prune -o -name __pycache__ -prune \\
                -o -type f -print0 -o -type l -print0 ;;
        *) printf '%s\\0' "$path" ;;
        esac
    done <"$ours/new" | snap update-index -z --add --remove --replace --stdin || return
    snap write-tree
}
"""

_BEGIN = """\
mkdir -p "$ours"/{refs,info,objects/pack}
echo 'ref: refs/heads/main' >"$ours/HEAD"
printf '[core]\\nlooseCompression = 0\\nquotePath = true\\n' >"$ours/config"
printf '[apply]\\nwhitespace = nowarn\\n' >>"$ours/config"
echo '* -text -filter -ident -working-tree-encoding !diff' >"$ours/info/attributes"
for pack in .git/objects/pack/*.{pack,idx}; do
    [ ! -e "$pack" ] || ln "$pack" "$ours/objects/pack" || cp "$pack" "$ours/objects/pack"
done
{
    printf '%s\\n' __pycache__/ .pytest_cache/ .mypy_cache/ .ruff_cache/ .hypothesis/
    [ ! -e .git/info/exclude ] || { cat .git/info/exclude; echo; }
    # What is ignored now exists where the patch is scored, even if the agent edits .gitignore.
    git -c core.quotePath=false ls-files --others --ignored --exclude-standard --directory |
        sed 's/[][*?\\\\]/\\\\&/g; s|^|/|' || true
} >"$ours/info/exclude"
{ git ls-files -z --cached --ignored --exclude-standard || true; } |
    snap update-index -z --add --remove --stdin || true
git rev-parse HEAD >"$ours/first-commit" || true
take
pwd
"""

# Prints the tree's id and the patch. Later nodes look at the work with `git diff`, so whatever was
# committed or staged is unstaged, and new files are made known.
_REPORT = """\
tree=$(take)
echo "$tree"
[ "$tree" != "$start" ] || exit 0
snap diff-tree -p --binary "$start" "$tree"
read -r first <"$ours/first-commit" && git reset -q "$first" -- &&
    added | GIT_LITERAL_PATHSPECS=1 xargs -0r git add -Nf -- || true
"""


class BrokenWorkspace(EvoshardError):
    """The agent left its workspace in a state from which no patch can be taken."""


class PatchTooLarge(BrokenWorkspace):
    """Its changes are past the limit."""


class Workspace:
    """A task's work folder, through which a workflow's notes pass.

    By itself it keeps no history, so it undoes nothing and gives no patch. GitWorkspace does both.
    """

    current = "start"
    """Names its state as of the last snapshot."""
    patch = b""
    """From the start to `current`."""
    remark: str | None = None
    """A sentence on what was dropped to keep the patch within its limit."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox

    @functools.cached_property
    def path(self) -> str:
        return self.sandbox.run("pwd", timeout=CHORE_SECONDS).text.strip()

    @contextlib.contextmanager
    def turn(self, *, on_host: bool, keep: bool = True) -> Iterator["Workspace"]:
        """Yield where an agent takes a turn. Afterwards its changes are kept here, or undone."""
        yield self
        if keep:  # No retry can reach this state, so none may reuse the turns from here on.
            self.current = secrets.token_hex(8)

    def end_processes(self) -> None:
        """End what the turn left running, unless that is part of the result."""

    def existing(self, paths: Collection[str]) -> set[str]:
        """Those at which there is anything."""
        if not paths:
            return set()
        there = '[ -e "./$path" ] || [ -L "./$path" ]'
        command = f'for path in {shlex.join(paths)}; do if {there}; then echo "$path"; fi; done'
        return set(self._script("look for notes", command).decode().splitlines())

    def put(self, files: Mapping[str, bytes]) -> None:
        if not files:
            return
        # A note is in the prompt as well, so the turn can go ahead if a file is in its way.
        self._script("leave notes", "tar -xmf - --no-same-owner || true", archives.of(files))

    def get(self, paths: Collection[str]) -> dict[str, bytes]:
        """The start of each of these files that exists."""
        if not paths:
            return {}
        read = f'head -c {MAX_NOTE_BYTES} "./$path" | base64 | tr -d "\\n"'
        command = (
            f"for path in {shlex.join(paths)}; do\n"
            f'    if [ -f "./$path" ]; then printf :; {read}; fi; echo\n'
            "done"
        )
        lines = self._script("collect notes", command).split(b"\n")
        return {
            p: base64.b64decode(line[1:]) for p, line in zip(paths, lines, strict=False) if line
        }

    def remove(self, paths: Collection[str], folders: Collection[str]) -> None:
        """Remove files, and then those of the folders that are empty."""
        if paths:
            command = (
                f"rm -f -- {shlex.join(paths)} || true\nrmdir -- {shlex.join(folders)} || true"
            )
            self._script("remove notes", command)

    def _preamble(self) -> str:
        return ""

    def _script(self, purpose: str, command: str, stdin: bytes = b"", *, undo: str = "") -> bytes:
        """Run a command of ours, and again after an outage, since a paid turn may hang on it.

        `undo` goes first if the command has to be repeated.
        """
        firsts = itertools.chain([""], itertools.repeat(undo))

        def run() -> Completed:
            script = _quiet(f"{next(firsts)}\n{command}")
            return self.sandbox.run(
                f"set -eo pipefail\n{self._preamble()}{script}",
                timeout=CHORE_SECONDS,
                stdin=stdin,
                keep_bytes=MAX_PATCH_BYTES // 2,
            )

        done = self.sandbox.retrying(run)
        if done.exit_code in (_WRECKED, 125, 126, 127):
            raise BrokenWorkspace("The agent broke its sandbox, so its last turn's edits are lost.")
        if done.truncated or len(done.output) > MAX_PATCH_BYTES:
            raise PatchTooLarge(
                f"The agent's changes are past the limit of {MAX_PATCH_BYTES >> 20} MiB."
            )
        if done.exit_code != 0:
            raise Fault(f"Could not {purpose}: {done.cause}")
        return done.output


def _quiet(command: str) -> str:
    """Output is data here, so standard error is shown only after a failure."""
    errors = '"$EVOSHARD_SCRATCH/errors"'
    return f"exec 2>{errors}\ntrap '[ $? = 0 ] || cat {errors}' EXIT\n{command}"


class GitWorkspace(Workspace):
    """A work tree whose states are named by git's tree ids, so that a patch can be taken."""

    def __init__(
        self, sandbox: Sandbox, provider: Provider, prepare: Callable[[Sandbox], None]
    ) -> None:
        """Sets the sandbox up as `prepare` says, with no trace of what came later in history."""
        super().__init__(sandbox)
        self._provider, self._prepare = provider, prepare
        prepare(sandbox)
        forget = "" if isinstance(sandbox, _HostCopy) else f"(\n{_FORGET_FUTURE})\n"
        begun = sandbox.chore(
            "take a snapshot of the repository", _quiet(forget + _SNAPSHOTS + _BEGIN)
        )
        self.start, self.path = begun.decode(errors="replace").splitlines()[-2:]
        self.current = self.start

    @contextlib.contextmanager
    def turn(self, *, on_host: bool, keep: bool = True) -> Iterator[Workspace]:
        if not on_host:
            yield self
            if keep:
                self.snapshot()
            else:
                self.revert()
            return
        with self._provider.tracking(lambda: _HostCopy(self.sandbox.spec, as_user=True)) as host:
            copy = GitWorkspace(host, self._provider, self._copy_to)
            yield copy
            if keep:
                copy.snapshot()
                self.remark = copy.remark or self.remark
                if not self.apply(copy.patch):
                    raise Fault("The changes made on the host could not be carried back.")

    @contextlib.contextmanager
    def fresh(self) -> Iterator["GitWorkspace"]:
        """Another sandbox of the same task, as it was at the start."""
        with self._provider.open(self.sandbox.spec) as sandbox:
            copy = GitWorkspace(sandbox, self._provider, self._prepare)
            yield copy
            self.remark = copy.remark or self.remark

    def end_processes(self) -> None:
        self.sandbox.end_processes()

    def snapshot(self) -> None:
        try:
            self._report("take a snapshot")
        except PatchTooLarge:
            # Most likely an environment, a build or a log, which should not take the fix with it.
            self._drop_bulk()

    def _drop_bulk(self) -> None:
        def sizes(tree: str) -> dict[bytes, int]:
            listed = self._script("list the files", f"snap ls-tree -rlz {tree}")
            return {m[2]: int(m[1]) for m in re.finditer(rb" (\d+)\t([^\0]+)\0", listed)}

        old = sizes('"$start"')
        new = {path: size for path, size in sizes("$(take)").items() if path not in old}
        bulk = choose_bulk(new, old, MAX_PATCH_BYTES // 2)
        paths = b"".join(b"./%b\0" % path for group in bulk.values() for path in group)
        remove = 'xargs -0 sh -c \'rm -f "$@" || { chmod -R u+w .; rm -f "$@"; }\' sh'
        self._script("drop what is too large", remove, paths)
        self._report("take a snapshot")
        self.remark = (
            f"To keep the patch within {MAX_PATCH_BYTES >> 20} MiB, these new files were "
            f"dropped: {listing(list(bulk), 5)}."
        )

    def revert(self) -> None:
        """Go back to the last snapshot."""
        tree = self.current
        self._script("undo changes", f'[ "$(take)" = {tree} ] || snap read-tree -u --reset {tree}')

    def restore(self, patch: bytes) -> None:
        """Take on the state that another workspace of the same instance had this `patch` for."""
        if patch != self.patch:
            reset = 'snap read-tree -u --reset "$start"'
            command = f"{reset}\nsnap apply" if patch else reset
            self._report("bring back the work so far", command, patch)

    def changes(self, since: str) -> bytes:
        """A patch from an earlier state to the last snapshot."""
        if since == self.start:
            return self.patch
        if since == self.current:
            return b""
        return self._script("take the patch", f"snap diff-tree -p --binary {since} {self.current}")

    def apply(self, patch: bytes) -> bool:
        """Apply all of a patch that `changes` gave, or none of it."""
        return not patch or self._report("carry changes over", "snap apply || exit 0", patch)

    def _copy_to(self, host: Sandbox) -> None:
        with tempfile.NamedTemporaryFile(dir=host.scratch) as packed:
            self.sandbox.chore("copy the repository", _quiet("tar -cf - ."), into=packed.file)
            packed.flush()
            host.chore("unpack the copy", f"tar -xf {shlex.quote(packed.name)} --no-same-owner")

    def _report(self, purpose: str, first: str = "", stdin: bytes = b"") -> bool:
        """Run a command, and take a snapshot unless it exits."""
        undo = f"take >/dev/null; snap read-tree -u --reset {self.current}" if stdin else ""
        done = self._script(purpose, f"{first}\n{_REPORT}", stdin, undo=undo)
        tree, _, patch = done.partition(b"\n")
        if tree:
            self.current, self.patch = tree.decode(), patch
        return bool(tree)

    def _preamble(self) -> str:
        return (
            f"start={self.start}\n{_SNAPSHOTS}"
            f'[ -d "$ours/objects" ] && command -v git >/dev/null || exit {_WRECKED}\n'
            '[ ! -e "$ours/index.lock" ] || rm "$ours/index.lock"\n'
        )


class _HostCopy(LocalSandbox):
    """A temporary folder with a workspace's files, where commands have the user's environment."""
