import calendar
import unittest
from datetime import date, timedelta
from itertools import product

from workdays import (
    Calendar,
    add_months,
    age,
    days_in_month,
    is_leap,
    nth_weekday,
    quarter,
    week_start,
)

DAYS = [date(2023, 11, 1) + timedelta(days=n) for n in range(130)]
NEW_YEAR = DAYS[50:66]
HOLIDAYS = [date(2023, 12, 25), date(2023, 12, 26), date(2023, 12, 30), date(2024, 1, 1)]


def calendars():
    for weekend in [(5, 6), (4, 5), ()]:
        worked = [day for day in DAYS if day.weekday() not in weekend and day not in HOLIDAYS]
        yield Calendar(HOLIDAYS, weekend), worked


class DatesTest(unittest.TestCase):
    def test_leap_years(self):
        for year in range(1796, 2405):
            self.assertEqual(is_leap(year), calendar.isleap(year), year)

    def test_months(self):
        for year, month in product((1900, 2000, 2023, 2024), range(1, 13)):
            self.assertEqual(days_in_month(year, month), calendar.monthrange(year, month)[1])
            self.assertEqual(quarter(date(year, month, 9)), int("111222333444"[month - 1]))

    def test_week_start(self):
        for day, first in product(NEW_YEAR, range(7)):
            start = week_start(day, first)
            self.assertEqual(start.weekday(), first)
            self.assertIn((day - start).days, range(7))

    def test_add_months(self):
        months = list(product(range(2022, 2026), range(1, 13)))
        for at, step, day in product((12 + 6, 23, 24), range(-14, 15), (1, 29, 31)):
            year, month = months[at + step]
            expected = date(year, month, min(day, calendar.monthrange(year, month)[1]))
            self.assertEqual(add_months(date(*months[at], day), step), expected)

    def test_nth_weekday(self):
        for (year, month), weekday in product([(2023, 11), (2024, 1), (2024, 2)], range(7)):
            days = [d for d in DAYS if d.month == month and d.weekday() == weekday]
            for index, day in enumerate(days):
                self.assertEqual(nth_weekday(year, month, weekday, index + 1), day)
                self.assertEqual(nth_weekday(year, month, weekday, index - len(days)), day)
            for n in (0, len(days) + 1, -len(days) - 1):
                self.assertRaises(ValueError, nth_weekday, year, month, weekday, n)

    def test_age(self):
        for day in DAYS:
            self.assertEqual(age(date(1990, 12, 15), day), 33 if day >= date(2023, 12, 15) else 32)
        self.assertEqual(age(date(2000, 2, 29), date(2023, 2, 28)), 22)
        self.assertEqual(age(date(2000, 2, 29), date(2023, 3, 1)), 23)
        self.assertEqual(age(date(2000, 2, 29), date(2024, 2, 29)), 24)


class CalendarTest(unittest.TestCase):
    def test_rolling(self):
        for (office, worked), day in product(calendars(), NEW_YEAR):
            after = min(d for d in worked if d >= day)
            before = max(d for d in worked if d <= day)
            self.assertEqual(office.is_workday(day), day in worked)
            self.assertEqual(office.following(day), after)
            self.assertEqual(office.preceding(day), before)
            self.assertEqual(office.settle(day), after if after.month == day.month else before)

    def test_settle_stays_in_the_month(self):
        for month, day, expected in [(3, 30, 29), (6, 29, 28), (6, 1, 3), (9, 28, 30)]:
            self.assertEqual(Calendar().settle(date(2024, month, day)), date(2024, month, expected))

    def test_shift_and_overdue(self):
        for (office, worked), day in product(calendars(), NEW_YEAR):
            later = [d for d in worked if d > day]
            earlier = [d for d in worked if d < day]
            self.assertEqual(office.shift(day, 0), day)
            for n in (1, 2, 7):
                due = later[n - 1]
                self.assertEqual(office.shift(day, n), due)
                self.assertEqual(office.shift(day, -n), earlier[-n])
                self.assertFalse(office.is_overdue(day, n, due))
                self.assertTrue(office.is_overdue(day, n, due + timedelta(days=1)))

    def test_count(self):
        for (office, worked), start, end in product(calendars(), NEW_YEAR[::2], NEW_YEAR[::3]):
            expected = sum(d < end for d in worked) - sum(d < start for d in worked)
            self.assertEqual(office.count(start, end), expected)

    def test_months(self):
        for (office, worked), (year, month) in product(calendars(), [(2023, 12), (2024, 2)]):
            expected = tuple(d for d in worked if d.month == month)
            self.assertEqual(office.in_month(year, month), expected)
            self.assertEqual(office.payday(year, month), expected[-1])
            self.assertEqual(office.in_month(2030, month)[0].year, 2030)

    def test_added_holidays_take_effect(self):
        office = Calendar()
        for day in (date(2024, 1, 2), date(2024, 1, 31), date(2024, 2, 1)):
            before = office.in_month(2024, day.month)
            office.add_holiday(day)
            self.assertEqual(office.in_month(2024, day.month), tuple(d for d in before if d != day))

    def test_calendars_are_independent(self):
        shared = set(HOLIDAYS)
        one, two = Calendar(shared), Calendar(shared)
        one.add_holiday(date(2024, 1, 2))
        self.assertTrue(two.is_workday(date(2024, 1, 2)))
        self.assertEqual(shared, set(HOLIDAYS))

    def test_needs_a_working_day(self):
        self.assertRaises(ValueError, Calendar, (), range(7))
