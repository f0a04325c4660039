"""Applying a patch as the official harness does."""

from evoshard.errors import Fault
from evoshard.sandboxes.base import CHORE_SECONDS, Sandbox

_REJECTED = 10

# The official chain, with its own reset between tries. That reset also wipes what the image had
# not committed. So that is packed first, and put back wherever the patch has left no change.
_APPLY = f"""\
patch=$EVOSHARD_SCRATCH/patch.diff edited=$EVOSHARD_SCRATCH/edited kept=$EVOSHARD_SCRATCH/kept.tar
cat >"$patch" && exec </dev/null && git rev-parse --git-dir >/dev/null || exit 1
git apply --verbose "$patch" && exit 0

start=$(git write-tree) && git ls-files -z --modified >"$edited" || exit 1
git ls-files -z --modified --others --directory --exclude-standard |
    tar -cf "$kept" --null -T - 2>/dev/null

afresh() {{ git checkout -q -- .; git clean -fdq; "$@"; }}
afresh git apply --verbose --3way "$patch" ||
    afresh git apply --verbose --reject "$patch" ||
    afresh patch --batch --forward --fuzz=5 -p1 -i "$patch" ||
    git apply --check --reverse "$patch" || exit {_REJECTED}

deleted=()
while IFS= read -rd '' path; do
    if git --literal-pathspecs diff --quiet "$start" -- "$path"; then rm -f -- "$path"
    elif [ ! -e "$path" ]; then deleted+=("$path"); fi
done <"$edited"
tar -xkf "$kept" 2>/dev/null
rm -f -- "${{deleted[@]}}"
exit 0
"""


def apply(sandbox: Sandbox, patch: bytes, command: str | None = None) -> tuple[bool, bytes]:
    """Try each way, or only `command`. Returns whether one worked, and what they printed."""
    script = f"{command} || exit {_REJECTED}" if command else _APPLY
    done = sandbox.run(script, timeout=CHORE_SECONDS, stdin=patch)
    if done.exit_code not in (0, _REJECTED):
        raise Fault(f"Could not try the patch, which takes git and a repository: {done.cause}")
    return done.exit_code == 0, done.output
