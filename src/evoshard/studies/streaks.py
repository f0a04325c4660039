"""Tells a study that cannot work from a candidate that cannot, which is only a result."""

import math
import threading
from collections.abc import Iterable

from evoshard.faults import StopToken
from evoshard.store.layout import TrialFiles
from evoshard.trial.records import Record
from evoshard.trial.streak import Streak, failure_of


class StudyStreaks:
    """Stops a study if the seed's first trials fail alike, or a streak of those that had worked."""

    def __init__(
        self, stop: StopToken, limit: int, seed: str, first: int, working: Iterable[str] | None
    ) -> None:
        """The seed starts with `first` trials. `working` is None in a study with no result yet."""
        is_new = working is None
        self._seed, self._first, self._working = seed, first, set(working or ())
        self._of_seed = Streak(stop, math.inf, first, is_new=is_new)
        self._of_all = Streak(stop, limit, first, is_new=is_new)
        self._failed: set[tuple[str, str, int]] = set()
        self._unexplained: list[tuple[Record, TrialFiles]] = []
        self._lock = threading.Lock()

    def note(self, candidate: str, record: Record, files: TrialFiles) -> None:
        trial = (candidate, record.instance_id, record.repeat)
        with self._lock:
            if not failure_of(record):
                self._working.add(candidate)
            elif trial in self._failed:  # It was scored again.
                return
            else:
                self._failed.add(trial)
            if candidate == self._seed:
                self._of_seed.note(record, files)
            if candidate == self._seed or candidate in self._working:
                self._of_all.note(record, files)
            elif not self._working:
                self._unexplained.append((record, files))
            # A mutant that crashes at once ends before the seed does. So its failures count only
            # once the seed has failed all its first trials too, or has stopped the study.
            of_seed = sum(key == self._seed for key, _, _ in self._failed)
            if not self._working and (of_seed >= self._first or self._of_seed.reopened):
                while self._unexplained:
                    self._of_all.note(*self._unexplained.pop(0))
