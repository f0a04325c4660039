"""Why a trial failed, as far as its record tells."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from evoshard.suites.base import Status
from evoshard.trial.records import Record
from evoshard.trial.table import values
from evoshard.workflows.trace import AgentExit

if TYPE_CHECKING:
    import pyarrow as pa

CAUSES = {
    "error": "ended in an error",
    "untested": "had tests that never ran to their end",
    "agent_crashed": "crashed",
    "hit_limit": "hit a limit of time, steps or cost",
    "gave_empty_patch": "gave an empty patch",
    "did_not_apply": "gave a patch that did not apply",
    "tests_timed_out": "had tests that timed out",
    "missed_gold_files": "edited none of the files that the gold patch edits",
    "broke_tests": "broke passing tests",
    "target_tests_failed": "left the target tests failing",
    "unknown": "failed for a cause that is not recorded",
}
"""What the trials of each cause did. The first that holds is a trial's cause."""


class Signs(NamedTuple):
    """The columns of a record from which its cause follows."""

    status: Status
    agent_exit: AgentExit | None
    tests_ran: bool | None
    edited_gold_files: bool | None
    broken_tests: int | None
    failed_tests: Collection[str] | None

    @classmethod
    def of(cls, record: Record) -> "Signs":
        return cls._make(getattr(record, name) for name in cls._fields)

    @classmethod
    def in_batch(cls, batch: "pa.RecordBatch") -> list["Signs"]:
        rows = zip(*(values(batch, name) for name in cls._fields), strict=True)
        # One failed test says enough, and a trial can have thousands.
        return [cls._make((*row, failed and failed[:1])) for *row, failed in rows]

    @property
    def cause(self) -> str | None:
        """One of `CAUSES`, or None if the trial is resolved."""
        if self.status == "resolved":
            return None
        was_tested = self.tests_ran or (self.failed_tests, self.broken_tests) != (None, None)
        holds = {
            "error": self.status == "error",
            "untested": self.tests_ran is False,
            "agent_crashed": self.agent_exit == "crashed",
            "hit_limit": self.agent_exit in ("timeout", "limit"),
            "gave_empty_patch": self.status == "empty_patch",
            "did_not_apply": self.status == "patch_failed",
            "tests_timed_out": self.status == "timeout",
            "missed_gold_files": self.edited_gold_files is False,
            "broke_tests": self.broken_tests,
            "target_tests_failed": was_tested,
            "unknown": True,
        }
        return next(cause for cause in CAUSES if holds[cause])


def unrecorded(trials: Iterable[Signs]) -> set[str]:
    """The columns that a run does not keep, as an import or an older folder may not."""
    failed = [each for each in trials if each.status == "unresolved"]
    return {name for name in Signs._fields if {getattr(e, name) is None for e in failed} == {True}}
