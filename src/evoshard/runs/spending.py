"""Dollars as they are spent, kept on disk so that a lost attempt still counts."""

import math
import threading
from collections.abc import Iterable
from pathlib import Path

from evoshard.files.stored import Stored


class _Spent(Stored):
    usd: float
    """By all attempts at one trial."""


class Spending:
    """A running total. Each trial's part is in a file of its own."""

    def __init__(self, cap: float | None = None) -> None:
        self.cap, self.total = cap, 0.0
        self._lock = threading.Lock()

    @property
    def is_used_up(self) -> bool:
        # Ten calls of $0.10 add up to a hair under a dollar.
        return self.cap is not None and self.total >= self.cap - 1e-9

    def recall(self, paths: Iterable[Path]) -> None:
        """Count what was spent before this process started."""
        self.count(math.fsum(map(spent, paths)))

    def count(self, usd: float) -> None:
        """Add dollars that are on disk already."""
        with self._lock:
            self.total += usd

    def add(self, path: Path, usd: float) -> None:
        with self._lock:
            self.total += usd
            _Spent(usd=spent(path) + usd).save(path)


def spent(path: Path) -> float:
    return found.usd if (found := _Spent.load_if_whole(path)) else 0.0
