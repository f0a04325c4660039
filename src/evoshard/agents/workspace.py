"""A sandbox in which an agent works, and our own record of what it has changed."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator

from evoshard.agents.place import WRECKED, Place, TooLarge, quiet
from evoshard.files.limits import MAX_PATCH_BYTES
from evoshard.sandboxes.base import Provider, Sandbox, Spec
from evoshard.sandboxes.local import LocalSandbox
from evoshard.suites.base import Instance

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
    git pack-objects -q --revs --indexed-objects --window=0 "$new/objects/pack/pack" >/dev/null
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


class Workspace(Place):
    """A work tree whose states are named by git's tree ids."""

    def __init__(self, provider: Provider, sandbox: Sandbox) -> None:
        self._provider, self.sandbox = provider, sandbox
        begun = sandbox.chore("take a snapshot of the repository", quiet(_SNAPSHOTS + _BEGIN))
        self.start, self.path = begun.decode(errors="replace").splitlines()[-2:]
        self.current = self.start

    def end_turn(self) -> None:
        self.sandbox.end_processes()

    def snapshot(self) -> None:
        try:
            self._report("take a snapshot")
        except TooLarge:
            # Most likely a log or a dump, which should not take the fix down with it.
            large = f"-type f -size +{MAX_PATCH_BYTES // 8}c -delete"
            self._report("take a snapshot", f"added | xargs -0r -I@ find ./@ {large}")

    def revert(self) -> None:
        """Go back to the last snapshot."""
        tree = self.current
        self._script("undo changes", f'[ "$(take)" = {tree} ] || snap read-tree -u --reset {tree}')

    def restore(self, patch: bytes) -> None:
        """Take on the state that another workspace of the same instance had this `patch` for."""
        if patch != self.patch:
            command = 'snap read-tree -u --reset "$start"' + "\nsnap apply" * bool(patch)
            self._report("bring back the work so far", command, patch)

    def changes(self, since: str) -> bytes:
        """A patch from an earlier state to the last snapshot."""
        if since in (self.start, self.current):
            return self.patch * (since == self.start)
        return self._script("take the patch", f"snap diff-tree -p --binary {since} {self.current}")

    def apply(self, patch: bytes) -> bool:
        """Apply all of a patch that `changes` gave, or none of it."""
        return not patch or self._report("carry changes over", "snap apply || exit 0", patch)

    @contextlib.contextmanager
    def copy_on_host(self) -> Iterator["Workspace"]:
        """The same files in a temporary folder, where commands have the user's own environment."""
        owner = self.sandbox.owner
        with self._provider.tracking(lambda: LocalSandbox(owner, as_user=True)) as host:
            with tempfile.NamedTemporaryFile(dir=host.scratch) as packed:
                self.sandbox.chore("copy the repository", quiet("tar -cf - ."), into=packed.file)
                packed.flush()
                host.chore("unpack the copy", f"tar -xf {shlex.quote(packed.name)} --no-same-owner")
            yield Workspace(self._provider, host)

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
            f'[ -d "$ours/objects" ] && command -v git >/dev/null || exit {WRECKED}\n'
            '[ ! -e "$ours/index.lock" ] || rm "$ours/index.lock"\n'
        )


@contextlib.contextmanager
def open_workspace(provider: Provider, spec: Spec, instance: Instance) -> Iterator[Workspace]:
    """The instance's repository as the work starts, with no trace of what came later."""
    with provider.open(spec) as sandbox:
        instance.prepare_for_agent(sandbox)
        sandbox.chore("take the future out of the git history", _FORGET_FUTURE)
        yield Workspace(provider, sandbox)
