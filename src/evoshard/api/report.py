"""The commands that show results."""

from pathlib import Path

from evoshard.files.text import StrPath
from evoshard.reports.lookup import TrialView, find_trial
from evoshard.runs.folder import RunFolder


def show(folder: StrPath, instance_id: str, *, repeat: int | None = None) -> TrialView:
    """One trial of a run, by default its first repeat. Raises WorkRemains if it is not finished."""
    return find_trial(RunFolder(Path(folder)), instance_id, repeat)


def report(
    folder: StrPath, out: StrPath, *, baseline: StrPath | None = None, full: bool = False
) -> Path:
    """Write a run, a study, or a run's comparison with `baseline`, as one HTML file.

    Long patches, logs and trajectories are shortened so that the page stays quick, unless `full`.
    """
    from evoshard.reports.writing import write_report

    write_report(Path(folder), Path(out), None if baseline is None else Path(baseline), full)
    return Path(out)
