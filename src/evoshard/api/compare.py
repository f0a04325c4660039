"""Whether one run is better than another."""

from pathlib import Path

from evoshard.comparing.folders import compare_folders
from evoshard.comparing.models import Comparison
from evoshard.files.text import StrPath


def compare(base: StrPath, new: StrPath) -> Comparison:
    """Pair two folders on the instances that both have, and judge the new one against the base."""
    return compare_folders(Path(base), Path(new))
