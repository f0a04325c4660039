"""Gregorian calendar arithmetic. Weekdays run from 0 (Monday) to 6 (Sunday)."""

from __future__ import annotations

from datetime import date, timedelta


def is_leap(year: int) -> bool:
    """Whether the year has a 29 February."""
    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)


def days_in_month(year: int, month: int) -> int:
    """The length of a month, where January is 1."""
    if month == 2:
        return 29 if is_leap(year) else 28
    return 30 if month in (4, 6, 9, 11) else 31


def quarter(day: date) -> int:
    """The quarter of the year, from 1 to 4."""
    return (day.month - 1) // 3 + 1


def week_start(day: date, first_weekday: int = 0) -> date:
    """The first day of the week that contains `day`."""
    return day - timedelta(days=(day.weekday() - first_weekday) % 7)


def add_months(day: date, months: int) -> date:
    """The same day some months later or earlier, or that month's last day if it is too short."""
    year, index = divmod(day.year * 12 + day.month - 1 + months, 12)
    month = index + 1
    return date(year, month, min(day.day, days_in_month(year, month)))


def nth_weekday(year: int, month: int, weekday: int, n: int) -> date:
    """The nth given weekday of a month: 1 is the first, -1 the last.

    Raises ValueError if the month has no such day.
    """
    length = days_in_month(year, month)
    first = 1 + (weekday - date(year, month, 1).weekday()) % 7
    days = range(first, length + 1, 7)
    if n == 0 or abs(n) > len(days):
        raise ValueError("no such day in that month")
    return date(year, month, days[n - 1] if n > 0 else days[n])


def age(born: date, today: date) -> int:
    """Completed years. A 29 February birthday falls on 1 March in common years."""
    years = today.year - born.year
    if (today.month, today.day) < (born.month, born.day):
        years -= 1
    return years
