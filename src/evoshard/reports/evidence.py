"""Moved to `trial_files`."""

from evoshard.reports.trial_files import Unreadable
from evoshard.reports.trial_files import file_at as located

__all__ = ["Unreadable", "located"]
