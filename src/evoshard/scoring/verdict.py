"""What scoring concludes."""

from typing import Literal

from evoshard.files.stored import Stored

Status = Literal["resolved", "unresolved", "empty_patch", "patch_failed", "timeout", "error"]


class Verdict(Stored):
    status: Status
    reward: float | None = None
    """Partial credit, if the benchmark gives it."""
    forged_reward: bool = False
    failed_tests: tuple[str, ...] = ()
    broken_tests: int | None = None
    detail: str | None = None
    image_digest: str | None = None
    score_seconds: float | None = None
    """From the start of the sandbox to its removal."""
    test_seconds: float | None = None
    """After a timeout, the limit that was reached."""
    output_truncated: bool = False
    log: bytes = b""
    """The output of the tests, or of the attempts to apply the patch."""
