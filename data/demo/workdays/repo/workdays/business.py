"""Working days, given a weekend and a list of holidays."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, timedelta

from .dates import days_in_month


class Calendar:
    """Which days are worked. Each calendar keeps its own holidays."""

    def __init__(self, holidays: Iterable[date] = (), weekend: Iterable[int] = (5, 6)) -> None:
        self._holidays = set(holidays)
        self._weekend = frozenset(weekend)
        self._months: dict[tuple[int, int], tuple[date, ...]] = {}
        if self._weekend.issuperset(range(7)):
            raise ValueError("a week needs a working day")

    def add_holiday(self, day: date) -> None:
        """Make `day` a day off."""
        self._holidays.add(day)
        self._months.pop((day.year, day.month), None)

    def is_workday(self, day: date) -> bool:
        """Whether `day` is neither on the weekend nor a holiday."""
        return day.weekday() not in self._weekend and day not in self._holidays

    def following(self, day: date) -> date:
        """The first working day on or after `day`."""
        return day if self.is_workday(day) else self.shift(day, 1)

    def preceding(self, day: date) -> date:
        """The last working day on or before `day`."""
        return day if self.is_workday(day) else self.shift(day, -1)

    def settle(self, day: date) -> date:
        """The following working day, or the preceding one if that would leave the month."""
        rolled = self.following(day)
        if rolled.month != day.month:
            return self.preceding(day)
        return rolled

    def shift(self, day: date, count: int) -> date:
        """Move `count` working days forwards, or backwards if negative. Zero stays put."""
        step = timedelta(days=1 if count > 0 else -1)
        for _ in range(abs(count)):
            day += step
            while not self.is_workday(day):
                day += step
        return day

    def count(self, start: date, end: date) -> int:
        """Working days from `start` up to but excluding `end`.

        Exchanging the two dates negates the result.
        """
        if end < start:
            return -self.count(end, start)
        days = (start + timedelta(days=offset) for offset in range((end - start).days))
        return sum(self.is_workday(day) for day in days)

    def in_month(self, year: int, month: int) -> tuple[date, ...]:
        """The working days of a month, in order."""
        key = (year, month)
        if key not in self._months:
            days = (date(year, month, n) for n in range(1, days_in_month(year, month) + 1))
            self._months[key] = tuple(day for day in days if self.is_workday(day))
        return self._months[key]

    def payday(self, year: int, month: int) -> date:
        """The last working day on or before the end of a month."""
        return self.preceding(date(year, month, days_in_month(year, month)))

    def is_overdue(self, issued: date, terms: int, today: date) -> bool:
        """Whether `today` is past the due date, which is `terms` working days after `issued`."""
        due = self.shift(issued, terms)
        return today > due
