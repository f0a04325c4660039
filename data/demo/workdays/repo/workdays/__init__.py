"""Calendar and business-day arithmetic."""

from .business import Calendar
from .dates import add_months, age, days_in_month, is_leap, nth_weekday, quarter, week_start

__all__ = [
    "Calendar",
    "add_months",
    "age",
    "days_in_month",
    "is_leap",
    "nth_weekday",
    "quarter",
    "week_start",
]
