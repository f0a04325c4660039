"""Makes each line of a user's test command count. Bash alone gives the status of the last."""

import functools
import re
import shlex
import subprocess
from collections.abc import Iterator

# These only pass output on, and would hide the status of the tests before them.
_PIPED_FOR_SHOW = re.compile(r"(?<!\|)\|&?\s*(tee|tail|cat)\b[^|]*$")


@functools.cache
def strictly(command: str) -> str:
    """A script that fails at the first line that fails, unless the next one reads `$?`."""
    if "\n" not in command.strip():
        return f"set -o pipefail; {command}" if _PIPED_FOR_SHOW.search(command) else command
    script, statements = ["set -e"], list(_statements(command))
    for statement, following in zip(statements, [*statements[1:], ""], strict=True):
        # `set -e` passes over `! a` and `a && b`, but not over the eval that runs them.
        is_read = "$?" in following or "PIPESTATUS" in following
        if _PIPED_FOR_SHOW.search(statement):
            script.insert(1, "set -o pipefail")
        if is_read:
            script.append(f"set +e\n{statement}")
        elif "$?" in statement or "PIPESTATUS" in statement:
            script.append(f"{statement}\n(exit $?) || exit; set -e")
        else:
            script.append(f"eval {shlex.quote(statement)}")
    return "\n".join(script)


def _statements(command: str) -> Iterator[str]:
    """Its lines, with those joined that bash reads as one, such as a loop or a here-document."""
    pending = ""
    for line in command.split("\n"):
        pending += line + "\n"
        # A group parses only if it holds a command, and that command is complete.
        group = f"{{\n{pending}}}".encode(errors="replace")
        parsed = subprocess.run(["bash", "-O", "extglob", "-n"], input=group, capture_output=True)
        if parsed.returncode == 0:
            yield pending
            pending = ""
    if not all(line.lstrip()[:1] in ("", "#") for line in pending.split("\n")):
        yield pending
