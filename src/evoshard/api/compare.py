"""Whether one run is better than another, and the ranking of many."""

from collections.abc import Iterable

from evoshard.api.arguments import one_or_more
from evoshard.comparing.folders import compare_folders
from evoshard.comparing.models import Comparison, Ranking
from evoshard.comparing.ranking import rank_folders
from evoshard.files.text import StrPath
from evoshard.files.urls import located


def compare(base: StrPath, new: StrPath) -> Comparison:
    """Pair two folders on the instances that both have, and judge the new one against the base."""
    return compare_folders(located(base), located(new))


def rank(folders: StrPath | Iterable[StrPath]) -> Ranking:
    """Rank runs on the tasks that all have, and say which of them cannot be told apart."""
    return rank_folders([located(each) for each in one_or_more(folders)])
