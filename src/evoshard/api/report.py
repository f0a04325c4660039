"""The commands that show results."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from evoshard.api.arguments import one_or_more
from evoshard.errors import Refused
from evoshard.files.text import StrPath
from evoshard.files.urls import located
from evoshard.reports.lookup import TrialView, find_trial, identified
from evoshard.runs.folder import RunFolder
from evoshard.runs.revisiting import agent_output, open_shell
from evoshard.trial.records import Trial
from evoshard.trial.table import schema

if TYPE_CHECKING:
    import pandas as pd


def records(folder: StrPath) -> "pd.DataFrame":
    """The trials of a run, a merge or an import, one a row. Of an unfinished run, those so far."""
    import pyarrow as pa

    return pa.Table.from_batches(RunFolder(located(folder)).batches(), schema()).to_pandas()


def show(folder: StrPath, instance_id: str, *, repeat: int | None = None) -> TrialView:
    """One trial of a run, by default its first repeat. Raises WorkRemains if it is not finished."""
    if not RunFolder(located(folder)).root.exists() and os.path.isdir(instance_id):  # noqa: PTH112
        raise Refused(f"{instance_id} is a folder, and {folder} is not. Give the folder first.")
    return find_trial(RunFolder(located(folder)), instance_id, repeat)


def follow(folder: StrPath, instance_id: str, *, repeat: int = 0) -> Iterator[bytes]:
    """The lines that a trial's agent has printed, and those that it prints until it ends."""
    stored = RunFolder(located(folder))
    return agent_output(stored, Trial(identified(stored, instance_id), repeat))


def shell(
    folder: StrPath, instance_id: str, *, repeat: int | None = None, tasks: str | None = None
) -> int:
    """Open bash in a fresh sandbox with a trial's patch applied. Returns its exit status."""
    record = show(folder, instance_id, repeat=repeat).record
    return open_shell(RunFolder(located(folder)), record, tasks)


def report(
    folder: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    baseline: StrPath | None = None,
    full: bool = False,
) -> Path:
    """Write a run, a study, or a run's comparison with `baseline`, as one HTML file.

    Several runs, or a folder that holds runs, give their ranking, their trend and a grid of tasks.
    Long patches, logs and trajectories are shortened so that the page stays quick, unless `full`.
    """
    from evoshard.reports.writing import write_report

    folders = [located(each) for each in one_or_more(folder)]
    write_report(folders, located(out), None if baseline is None else located(baseline), full)
    return located(out)
