"""Runs git on this machine."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from evoshard.errors import Fault, Refused

# In a hook these point at another repository, and the last three change what a command gives.
# The others stay, since a login may need any of them.
_NOT_INHERITED = re.compile(
    r"GIT_(DIR|COMMON_DIR|\w*WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|\w*OBJECT_DIRECTOR\w+|PREFIX"
    r"|QUARANTINE_PATH|NAMESPACE|\w+_PATHSPECS|DIFF_OPTS|ATTR_SOURCE)"
)
_SETTINGS = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


class GitFailed(Fault):
    def __init__(self, folder: Path | str, cause: str) -> None:
        super().__init__(folder, cause)
        self.folder, self.cause = folder, cause

    def __str__(self) -> str:
        return f"git cannot read {self.folder}: {self.cause[-500:]}"


def run_git(
    folder: Path | str,
    *arguments: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    check: bool = True,
    timeout: float | None = None,
) -> bytes:
    """Its standard output. `env` is added to our own variables.

    Raises GitFailed after a timeout, and with `check` for a failing status. Raises Refused if git
    is not installed.
    """
    if not shutil.which("git"):
        raise Refused(f"Reading {folder} takes git. Install it, and put it on the PATH.")
    inherited = {k: v for k, v in os.environ.items() if not _NOT_INHERITED.fullmatch(k)}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=stdin,
            env={**inherited, **_SETTINGS, **(env or {})},
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise GitFailed(folder, f"it took over {timeout:g} s") from None
    if check and done.returncode:
        raise GitFailed(folder, done.stderr.decode(errors="replace").strip())
    return done.stdout
