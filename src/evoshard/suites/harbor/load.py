"""From Harbor task folders to a suite."""

from collections.abc import Sequence
from pathlib import Path

from evoshard.errors import Refused
from evoshard.suites.base import Suite


def task_folders(path: Path) -> list[Path]:
    """The folder itself if it is a task, else the tasks in it. Empty if there are none."""
    if (path / "task.toml").is_file():
        return [path]
    return sorted(each.parent for each in path.glob("*/task.toml"))


def harbor_suite(name: str, folders: Sequence[Path]) -> Suite:
    raise Refused(f"{name} holds Harbor tasks, which cannot be run yet.")
