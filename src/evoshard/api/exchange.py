"""The commands that join results, and carry them in and out."""

import os
from collections.abc import Sequence
from pathlib import Path

from evoshard.files.text import StrPath
from evoshard.runs import importing
from evoshard.runs.merge import merge_folders
from evoshard.runs.summary import Summary
from evoshard.suites.ids import chosen, read_ids
from evoshard.suites.load import load_suite


def merge(
    folders: Sequence[StrPath],
    out: StrPath,
    *,
    tasks: StrPath | None = None,
    ids: StrPath | None = None,
    split: str | None = None,
) -> Summary:
    """Join folders into a new one. `tasks` and `ids` say what is due, or else their plans."""
    expected = None
    if tasks:
        suite = load_suite(os.fspath(tasks), split)
        expected = [instance.id for instance in chosen(suite, Path(ids) if ids else None)]
    elif ids:
        expected = read_ids(Path(ids))
    return merge_folders([Path(folder) for folder in folders], Path(out), expected)


def import_results(
    report: StrPath,
    tasks: StrPath,
    out: StrPath,
    *,
    name: str | None = None,
    split: str | None = None,
) -> Summary:
    """Turn a run report of the official harness into a new folder of records."""
    suite = load_suite(os.fspath(tasks), split)
    return importing.import_report(Path(report), suite, Path(out), name)
