import unittest
from datetime import date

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


def may(day):
    """A day of May 2024, which began on a Wednesday."""
    return date(2024, 5, day)


class DatesTest(unittest.TestCase):
    def test_leap_year(self):
        self.assertTrue(is_leap(2024))

    def test_common_year(self):
        self.assertFalse(is_leap(2023))

    def test_century(self):
        self.assertFalse(is_leap(1900))

    def test_february(self):
        self.assertEqual(days_in_month(2024, 2), 29)

    def test_april(self):
        self.assertEqual(days_in_month(2023, 4), 30)

    def test_quarter(self):
        self.assertEqual(quarter(may(5)), 2)

    def test_quarter_end(self):
        self.assertEqual(quarter(date(2024, 3, 31)), 1)

    def test_week_start(self):
        self.assertEqual(week_start(may(9)), may(6))

    def test_week_start_on_sunday(self):
        self.assertEqual(week_start(may(9), 6), may(5))

    def test_add_months(self):
        self.assertEqual(add_months(may(15), 2), date(2024, 7, 15))

    def test_add_months_clamps(self):
        self.assertEqual(add_months(may(31), 1), date(2024, 6, 30))

    def test_add_months_into_next_year(self):
        self.assertEqual(add_months(may(15), 8), date(2025, 1, 15))

    def test_second_monday(self):
        self.assertEqual(nth_weekday(2024, 5, 0, 2), may(13))

    def test_last_monday(self):
        self.assertEqual(nth_weekday(2024, 5, 0, -1), may(27))

    def test_no_fifth_monday(self):
        with self.assertRaises(ValueError):
            nth_weekday(2024, 5, 0, 5)

    def test_age_after_birthday(self):
        self.assertEqual(age(date(2000, 3, 1), may(10)), 24)

    def test_age_before_birthday(self):
        self.assertEqual(age(date(2000, 9, 1), may(10)), 23)

    def test_age_on_birthday(self):
        self.assertEqual(age(date(2000, 5, 10), may(10)), 24)


class CalendarTest(unittest.TestCase):
    def test_weekday(self):
        self.assertTrue(Calendar().is_workday(may(2)))

    def test_weekend(self):
        self.assertFalse(Calendar().is_workday(may(4)))

    def test_holiday(self):
        self.assertFalse(Calendar([may(1)]).is_workday(may(1)))

    def test_following(self):
        self.assertEqual(Calendar().following(may(4)), may(6))

    def test_preceding(self):
        self.assertEqual(Calendar().preceding(may(5)), may(3))

    def test_settle(self):
        self.assertEqual(Calendar().settle(may(11)), may(13))

    def test_settle_at_month_end(self):
        self.assertEqual(Calendar().settle(date(2024, 8, 31)), date(2024, 8, 30))

    def test_shift_over_weekend(self):
        self.assertEqual(Calendar().shift(may(2), 3), may(7))

    def test_shift_back(self):
        self.assertEqual(Calendar().shift(may(7), -2), may(3))

    def test_count(self):
        self.assertEqual(Calendar([may(8)]).count(may(6), may(13)), 4)

    def test_count_backwards(self):
        self.assertEqual(Calendar().count(may(9), may(6)), -3)

    def test_in_month(self):
        self.assertEqual(len(Calendar().in_month(2024, 5)), 23)

    def test_payday(self):
        self.assertEqual(Calendar().payday(2024, 6), date(2024, 6, 28))

    def test_overdue(self):
        self.assertTrue(Calendar().is_overdue(may(1), 5, may(20)))

    def test_not_yet_overdue(self):
        self.assertFalse(Calendar().is_overdue(may(1), 5, may(3)))
