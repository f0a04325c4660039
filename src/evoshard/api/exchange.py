"""The commands that join results, and carry them in and out."""

import os
from collections.abc import Sequence
from pathlib import Path

from evoshard.api.arguments import one_or_more
from evoshard.exchange.exporting import Exported, export_folder
from evoshard.exchange.importing import import_into
from evoshard.files.text import StrPath
from evoshard.files.urls import located
from evoshard.runs.folder import RunFolder
from evoshard.runs.merge import merge_folders
from evoshard.runs.summary import Summary
from evoshard.suites.ids import Ids, chosen, listed_ids
from evoshard.suites.load import load_suite


def merge(
    folders: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    tasks: StrPath | None = None,
    ids: Ids | None = None,
    split: str | None = None,
) -> Summary:
    """Join folders into a new one. `tasks` and `ids` say what is due, or else their plans."""
    expected = None
    if tasks:
        suite = load_suite(os.fspath(tasks), split)
        expected = [instance.id for instance in chosen(suite, ids)]
    elif ids:
        expected = listed_ids(ids)
    return merge_folders([located(each) for each in one_or_more(folders)], located(out), expected)


def import_results(
    results: StrPath | Sequence[StrPath],
    tasks: StrPath,
    out: StrPath,
    *,
    name: str | None = None,
    ids: Ids | None = None,
    split: str | None = None,
    count_missing: bool = False,
    as_repeats: bool = False,
) -> Summary:
    """Turn reports, logs, predictions and trajectories of other tools into a folder of records.

    With `count_missing`, a task with no result is an empty patch. With `as_repeats`, each of
    `results` is a whole run of the same agent.
    """
    suite = load_suite(os.fspath(tasks), split)
    due = [instance.id for instance in chosen(suite, ids)] if ids else None
    return import_into(
        located(out),
        [Path(each) for each in one_or_more(results)],
        suite,
        due,
        name=name,
        count_missing=count_missing,
        as_repeats=as_repeats,
    )


def export(
    folder: StrPath,
    out: StrPath,
    *,
    leaderboard: bool = False,
    name: str | None = None,
    tasks: StrPath | None = None,
    split: str | None = None,
) -> Exported:
    """Write a finished folder as the official harness would, with a CSV; or as a submission.

    `tasks` lets each report list its tests, where the folder's own table is not at hand.
    """
    source = RunFolder(located(folder)).manifest.source
    suite = load_suite(os.fspath(tasks), split, resuming=source) if tasks else None
    return export_folder(located(folder), located(out), suite, name=name, leaderboard=leaderboard)
