"""Stops a run whose trials all fail in the same way, whatever the agent."""

import re
import threading

from evoshard.errors import WorkRemains, counted, listing
from evoshard.faults import StopToken
from evoshard.store.layout import TrialFiles
from evoshard.trial.records import Record

_FIRST = 5
"""So many are enough if no other trial has ended."""
_NOT_FOUND = re.compile(r"exited with status 12[67]\b")


def failure_of(record: Record) -> str | None:
    """Why the trial says nothing of the agent's ability, if so. A wrong patch does say."""
    if record.status == "error" or _did_nothing(record) or record.tests_ran is False:
        return record.detail or "No cause is known."
    return None


def _did_nothing(record: Record) -> bool:
    """It crashed, or hung as at a prompt for a login, and left no edit."""
    hung = record.agent_exit == "timeout" and record.patch == b""
    return hung or (record.agent_exit == "crashed" and not record.patch and not record.reward)


class Streak:
    """Counts trials in a row that end with one failure. At the limit no more start."""

    def __init__(self, stop: StopToken, limit: float, trials: int, *, is_new: bool) -> None:
        """`trials` are to run. With `is_new`, none has ended well before."""
        self._stop, self._limit, self._trials, self._is_first = stop, limit, trials, is_new
        self._alike: list[tuple[Record, TrialFiles]] = []
        self._signature = ""
        self._lock = threading.Lock()
        self.reason: WorkRemains | None = None
        """Why it has stopped the run, if it has."""
        self.reopened = False
        """Whether it has taken back results, which leaves work to do."""

    def note(self, record: Record, files: TrialFiles) -> None:
        cause = failure_of(record)
        # Paths, numbers and the ids of tasks and of requests differ from trial to trial.
        varying = rf"\S*/\S*|(?<!\w){re.escape(record.instance_id)}(?!\w)|[\w-]*\d[\w-]*"
        signature = re.sub(varying, "", cause or "")[-100:]
        with self._lock:
            # Timeouts end last, so they come in a row also among the trials of a sound agent.
            if record.agent_exit == "timeout" and _did_nothing(record) and not self._is_first:
                cause = None
            if not cause or (self._alike and signature != self._signature):
                if self.reason:
                    return
                self._alike, self._is_first = [], False
            if not cause:
                return
            self._alike.append((record, files))
            self._signature = signature
            if self.reason:
                self._reopen(record, files)
            elif len(self._alike) >= self._needed(cause):
                self._end(cause)

    def _needed(self, cause: str) -> float:
        if not self._is_first:
            return self._limit
        first = max(2, min(_FIRST, self._trials)) if _NOT_FOUND.search(cause) else _FIRST
        return min(first, self._limit)

    def _end(self, cause: str) -> None:
        count = counted(len(self._alike), "trial")
        names = listing(dict.fromkeys(record.instance_id for record, _ in self._alike), 3)
        self.reason = WorkRemains(
            f"{f'The first {count}' if self._is_first else f'{count} in a row'} failed in the "
            f"same way ({names}), so the run stopped:\n  {cause}\n"
            "Mend the cause and resume, which takes these trials up again; a changed agent "
            "needs another --out. To score such failures instead, set --max-streak 0."
        )
        self._stop.drain(self.reason)
        for record, files in self._alike:
            self._reopen(record, files)

    def _reopen(self, record: Record, files: TrialFiles) -> None:
        """A crash would be final, so it becomes an error, and its cost a lost one."""
        if record.status == "error" or not _did_nothing(record):
            return
        lost = (record.cost_usd or 0) + (record.lost_cost_usd or 0) or None
        undone = {"status": "error", "lost_cost_usd": lost}
        unknown = dict.fromkeys(("patch", "reward", "cost_usd", "tests_ran"))
        files.rollout.remove()
        files.record.save(record.model_copy(update=undone | unknown))
        self.reopened = True
