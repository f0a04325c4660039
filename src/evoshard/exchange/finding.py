"""Finds the results in the files and folders that a user names, and indexes them by instance."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from evoshard.agents import mini_output
from evoshard.agents.predictions import Prediction, read_predictions
from evoshard.errors import Refused, counted, listing
from evoshard.exchange import atif, extras, logs, official, reports
from evoshard.exchange.extras import Extra, Extras
from evoshard.exchange.reports import Reported
from evoshard.files.rows import read_json
from evoshard.files.text import read_text
from evoshard.runs.folder import RunFolder
from evoshard.runs.manifest import Manifest
from evoshard.suites.base import Suite

MAX_DEPTH = 8
MAX_REPORT_BYTES = 16 << 20
CHOICES = (
    "a run report of the official harness or sb-cli, a folder of its logs, a leaderboard "
    "submission, mini-swe-agent's output folder with one of these, or for Harbor tasks a job"
)

# In a folder, any other predictions file may well be another run's.
_PREDICTIONS = (mini_output.PREDICTIONS, "all_preds.jsonl", "all_preds.json", "predictions.jsonl")
_LEADERBOARD = ("results.json", "per_instance_details.json")
_PATCH_KEY = re.compile(r'"model_patch\s*"', re.I)
_COMMON_NAMES = {official.PATCH, official.REPORT}

Value = TypeVar("Value")


class SourceIndex(dict[str, Value]):
    """What sources of one kind say, by instance id. Two of them may not speak of one instance."""

    def __init__(self, noun: str) -> None:
        super().__init__()
        self.noun = noun
        self.origins: dict[str, Path] = {}
        self.sources = 0
        self._duplicates: defaultdict[tuple[Path, Path], list[str]] = defaultdict(list)

    def add(self, found: Mapping[str, Value], origin: Path, *, may_agree: bool = False) -> None:
        self.sources += 1
        for instance_id, value in found.items():
            if instance_id not in self:
                self[instance_id], self.origins[instance_id] = value, origin
            elif not (may_agree and self[instance_id] == value):
                self._duplicates[self.origins[instance_id], origin].append(instance_id)

    def problems(self, due: set[str]) -> Iterator[str]:
        for (first, second), ids in self._duplicates.items():
            if twice := [each for each in ids if each in due]:
                yield (
                    f"{counted(len(twice), 'duplicate trial')} in {first} and {second}: "
                    f"{listing(twice)}. Name only the folders and files of one run, or give "
                    "whole runs of one agent with --as-repeats."
                )


class Sources:
    """The reports, logs, predictions and trajectories that were found for one repeat."""

    def __init__(self, paths: Sequence[Path], suite: Suite, due: Sequence[str]) -> None:
        self._suite, self._due = suite, due
        self.reports: SourceIndex[Reported] = SourceIndex("run report")
        self.results: SourceIndex[Reported] = SourceIndex("leaderboard result")
        self.details: SourceIndex[Reported] = SourceIndex("leaderboard table")
        self.logs: SourceIndex[dict[str, Path]] = SourceIndex("log folder")
        self.predictions: SourceIndex[Prediction] = SourceIndex("predictions file")
        self.trajectories: SourceIndex[Path] = SourceIndex("mini-swe-agent trajectory file")
        self.extras: SourceIndex[Extra] = SourceIndex("export")
        self.manifests: dict[str, Manifest] = {}
        """Those of the exports."""
        self._seen: set[Path] = set()
        for path in paths:
            before = self._count()
            is_new = not any(path.resolve().is_relative_to(each) for each in self._seen)
            self._add(path)
            if is_new and self._count() == before:
                raise Refused(f"{path} holds no results. Give {CHOICES}.")

    @property
    def verdicts(self) -> "list[SourceIndex[Any]]":
        return [self.reports, self.results, self.details, self.logs]

    @property
    def indexes(self) -> "list[SourceIndex[Any]]":
        return [*self.verdicts, self.predictions, self.trajectories, self.extras]

    def reports_of(self, instance_id: str) -> list[SourceIndex[Reported]]:
        """The kinds of report that have this instance, the most exact first."""
        return [each for each in (self.reports, self.results, self.details) if instance_id in each]

    def models(self, ids: Sequence[str]) -> set[str]:
        """The names that the sources give the agent of these instances."""
        names = {self.predictions[each].model for each in ids if each in self.predictions} - {""}
        folders = (self.logs.origins[each].resolve() for each in ids if each in self.logs)
        return names or {f.name for f in folders if f.parent.parent.name in official.RUNS_NAMES}

    def _count(self) -> int:
        return sum(index.sources for index in self.indexes)

    def _add(self, path: Path) -> None:
        if path.is_dir():
            if _is_evoshard_run(path):
                raise Refused(f"{path} holds evoshard's own records. Give it to `merge` as it is.")
            self._add_folder(path, 0)
        elif path.name.lower() in logs.FILES and path.exists() and not _is_run_report(path):
            self._add_folder(path.parent, MAX_DEPTH)
        elif path.name.lower().endswith(mini_output.TRAJECTORY):
            self._add_trajectory(path)
        elif path.suffix.lower() == ".parquet" or not self._add_report(path, read_text(path)):
            self._add_predictions(path)

    def _add_folder(self, folder: Path, depth: int) -> None:
        if not self._is_new(folder) or (depth and _is_evoshard_run(folder)):
            return
        try:
            entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
        except OSError as error:
            raise Refused(f"{folder} cannot be read: {error.strerror}. Check the path.") from None
        files = {each.name.lower(): each for each in entries if not each.is_dir()}
        own = {name: files[name] for name in logs.FILES if name in files}
        # `.` and `..` have no name, and a link may have a better one than its target.
        named = Path(os.path.abspath(folder))  # noqa: PTH100
        instance_id = self._id(named.name)
        # Any folder may hold a stray patch.diff, or a run report that is called report.json.
        if instance_id not in self._suite.instances and own.keys() <= _COMMON_NAMES:
            report = _text_if_small(own[official.REPORT]) if official.REPORT in own else ""
            own = own if '"patch_exists"' in report else {}
        if own:
            place = folder.parent if folder.name == named.name else named.parent
            self.logs.add({instance_id: own}, place)
        for name, path in files.items():
            if name.endswith(mini_output.TRAJECTORY):
                self._add_trajectory(path)
            elif not own:
                self._add_file(name, path)
        if depth < MAX_DEPTH and not own:
            for each in filter(Path.is_dir, entries):
                self._add_folder(each, depth + 1)

    def _add_file(self, name: str, path: Path) -> None:
        if name in _PREDICTIONS:
            self._add_predictions(path)
        elif name == extras.NAME:
            kept = Extras.load(path)
            self.manifests[str(path.parent)] = kept.manifest
            self.extras.add({each.record.instance_id: each for each in kept.trials}, path)
        elif name.endswith(".json") and path.parent.name not in (extras.TRAJECTORIES, atif.FOLDER):
            text = _text_if_small(path)
            if '"resolved_ids"' in text or (name in _LEADERBOARD and '"resolved"' in text):
                self._add_report(path, text)

    def _add_report(self, path: Path, text: str) -> bool:
        """Add a report of any kind. False if the file holds predictions instead."""
        # Inside a patch these quotes would be escaped.
        if _PATCH_KEY.search(text):
            return False
        if not self._is_new(path):
            return True
        content = read_json(path) if '"resolved' in text else None
        if content and reports.is_run_report(content):
            self.reports.add(reports.read_run_report(content, path), path)
        elif content and reports.is_results(content):
            self.results.add(reports.read_results(content, path, self._due), path)
        elif content and reports.is_details(content):
            self.details.add(reports.read_details(content, path), path)
        else:
            raise Refused(
                f"{path} is not a whole run report: it has no resolved_ids. Give {CHOICES}."
            )
        return True

    def _add_predictions(self, path: Path) -> None:
        if not self._is_new(path):
            return
        self.predictions.add(read_predictions(path), path, may_agree=True)
        if path.name == mini_output.PREDICTIONS:
            for trajectory in mini_output.trajectory_paths(path.parent).values():
                self._add_trajectory(trajectory)

    def _add_trajectory(self, path: Path) -> None:
        if self._is_new(path):
            place = path.parent
            instance_id = path.name[: -len(mini_output.TRAJECTORY)]
            self.trajectories.add(
                {instance_id: path}, place.parent if place.name == instance_id else place
            )

    def _id(self, name: str) -> str:
        return name if name in self._suite.instances else unquote(name)

    def _is_new(self, path: Path) -> bool:
        """A file may be named as itself and by its folder, and a link may lead in a circle."""
        count = len(self._seen)
        self._seen.add(path.resolve())
        return len(self._seen) > count


def _is_evoshard_run(folder: Path) -> bool:
    """The harness writes a run.json too."""
    return '"evoshard_version"' in _text_if_small(RunFolder(folder).manifest_file.path)


def _is_run_report(path: Path) -> bool:
    return path.suffix.lower() == ".json" and '"resolved_ids"' in _text_if_small(path)


def _text_if_small(path: Path) -> str:
    try:
        return read_text(path, MAX_REPORT_BYTES) if path.is_file() else ""
    except Refused:
        return ""
