"""Semantic versions and version ranges."""

from .ranges import Range, best_match, outdated
from .version import Version, compare, parse

__all__ = ["Range", "Version", "best_match", "compare", "outdated", "parse"]
