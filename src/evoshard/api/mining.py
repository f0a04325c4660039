"""The command that makes tasks from a repository's history."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from evoshard.errors import Fault, Refused
from evoshard.files.settings import validated
from evoshard.files.text import StrPath
from evoshard.mining.models import CandidateCommit, MiningConfig, MiningResult


class MiningOptions(TypedDict, total=False):
    """The other fields of MiningConfig. None leaves one as it is."""

    limit: int | None
    setup: str | None
    image: str | None
    dockerfile: StrPath | None
    sandbox: str | None
    test_files: Sequence[str] | None
    model: str | dict[str, Any] | None
    max_lines: int | None
    timeout: float | None
    workers: int | None
    retry_dropped: bool | None


def mine(
    repo: StrPath,
    test_command: str,
    out: StrPath,
    *,
    on_candidate: Callable[[CandidateCommit], object] = lambda candidate: None,
    **options: Unpack[MiningOptions],
) -> MiningResult:
    """Turn a git history into a folder of tasks, or add its new commits to that folder.

    `on_candidate` is called, from worker threads, with each candidate that has been validated.
    Raises Refused if no task comes of it, and WorkRemains if the machine kept some from being run.
    """
    from evoshard.mining.miner import Miner

    if "://" in os.fspath(out):
        raise Refused(f"{out} is a URL, and mined tasks need a folder. Give a path for --out.")
    given = {"repo": repo, "test_command": test_command, "out": out, **options}
    config = validated(MiningConfig, {k: v for k, v in given.items() if v is not None}, "")
    try:
        return Miner(config, on_candidate).mine()
    except Fault as fault:  # Those of single candidates are caught where they arise.
        raise Refused(f"{fault}\nMend that, then run the same command again.") from None
