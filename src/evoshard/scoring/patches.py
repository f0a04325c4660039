"""Applying a patch as the official harness does."""

from evoshard.errors import Fault
from evoshard.sandboxes.base import CHORE_SECONDS, Sandbox

_REJECTED = 10

# The official chain, but for its reset. `git checkout -- .; git clean -fd` would also wipe what the
# image has not committed, and leaves a failed --3way's conflicts in place. So the tree is noted in
# a second index, and put back from there. A failed plain `git apply` changes nothing.
_APPLY = f"""\
patch=$EVOSHARD_SCRATCH/patch.diff
cat >"$patch" && exec </dev/null && index=$(git rev-parse --git-dir)/index || exit 1
git apply --verbose "$patch" && exit 0

noted() {{ GIT_INDEX_FILE=$EVOSHARD_SCRATCH/noted git "$@"; }}
[ ! -e "$index" ] || {{ cp -p "$index" "$EVOSHARD_SCRATCH/index" &&
    cp -p "$index" "$EVOSHARD_SCRATCH/noted"; }} || exit 1
noted add -A --ignore-errors
reset() {{
    noted ls-files -z --others --exclude-standard | xargs -0 rm -f --
    noted checkout -q -- .
    [ ! -e "$EVOSHARD_SCRATCH/index" ] || cp -p "$EVOSHARD_SCRATCH/index" "$index"
}}

git apply --verbose --3way "$patch" && exit 0
reset
git apply --verbose --reject "$patch" && exit 0
reset
patch --batch --forward --fuzz=5 -p1 -i "$patch" && exit 0
git apply --check --reverse "$patch" && exit 0
exit {_REJECTED}
"""


def apply(sandbox: Sandbox, patch: bytes, command: str | None = None) -> tuple[bool, bytes]:
    """Try each way, or only `command`. Returns whether one worked, and what they printed."""
    script = f"{command} || exit {_REJECTED}" if command else _APPLY
    done = sandbox.run(script, timeout=CHORE_SECONDS, stdin=patch)
    if done.exit_code not in (0, _REJECTED):
        raise Fault(f"Could not try the patch, which takes git and a repository: {done.cause}")
    return done.exit_code == 0, done.output
