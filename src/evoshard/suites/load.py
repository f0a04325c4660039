"""From what the user gives as `--tasks` to a suite."""

import os
from collections.abc import Sequence
from pathlib import Path

from evoshard.data import DEMO
from evoshard.errors import Refused, suggestion
from evoshard.files import rows
from evoshard.suites import hub
from evoshard.suites.base import Instance, Source, Suite
from evoshard.suites.columns import COLUMNS
from evoshard.suites.custom import custom_suite, task_files
from evoshard.suites.featurebench.task import featurebench_instance, is_featurebench
from evoshard.suites.harbor.load import harbor_suite, task_folders
from evoshard.suites.swebench import swebench_instance

_YAML = (".yaml", ".yml")
_NAMES = ("demo", *hub.ALIASES)
_CHOICES = (
    f"{', '.join(_NAMES)}, a hub data set (OWNER/NAME@REVISION), a Parquet, JSON or JSONL file, "
    "Harbor task folders, or a folder with a tasks.yaml"
)


def is_path(tasks: str, folder: Path = Path()) -> bool:
    """Whether `tasks` is a path from `folder`. Our names win over one; write `./demo` for that."""
    path = folder / tasks
    if tasks.lower() in _NAMES:
        return False
    if os.path.lexists(path) or path.suffix.lower() in rows.SUFFIXES + _YAML:
        return True
    # In a folder that exists, a name that does not is more likely a slip than a data set.
    is_hub_id = hub.has_form_of_id(tasks) and ("@" in tasks or not os.path.lexists(path.parent))
    return not is_hub_id and not hub.is_known(tasks)


def is_table(tasks: str) -> bool:
    """Whether `tasks` is one file that holds all there is to know of its instances."""
    path = Path(tasks)
    return is_path(tasks) and path.is_file() and path.suffix.lower() not in (*_YAML, ".toml")


def load_suite(tasks: str, split: str | None = None, *, resuming: Source | None = None) -> Suite:
    """`resuming` is the source that the work began with. Its commit holds if a branch has moved."""
    path = Path(tasks)
    if tasks.lower() == "demo":
        suite = custom_suite("demo", task_files(DEMO))
    elif not is_path(tasks):
        return _hub_suite(hub.address(tasks, split), resuming)
    elif not os.path.lexists(path):
        hint = suggestion(path.name.partition("@")[0], {*_NAMES} - {path.name.partition("@")[0]})
        raise Refused(f"{tasks} does not exist{hint}. For --tasks, give {_CHOICES}.")
    elif is_table(tasks):
        suite = _table_suite(tasks, rows.read_rows(path, COLUMNS))
        suite.answer_paths = {path.resolve()}
    elif path.suffix.lower() in _YAML and path.is_file():
        suite = custom_suite(tasks, [path])
    elif folders := task_folders(path.parent if path.name == "task.toml" else path):
        suite = harbor_suite(tasks, folders)
    elif files := task_files(path):
        suite = custom_suite(tasks, files)
    elif any(path.glob("data/*.parquet")):
        suite = _table_suite(tasks, hub.read_clone(tasks, split or "test"), split or "test")
        suite.answer_paths = {path.resolve() / "data"}
        return suite
    else:
        raise Refused(
            f"{tasks} has no tasks.yaml or task.toml, nor has any folder in it. Give {_CHOICES}."
        )
    if split:
        raise Refused(f"{tasks} has no splits; only hub data sets do. Leave out --split.")
    return suite


def _hub_suite(wanted: hub.Address, resuming: Source | None) -> Suite:
    is_same = resuming and (resuming.name, resuming.ref) == (wanted.name, wanted.ref)
    commit = resuming.revision if resuming and is_same else None
    fetched = hub.fetch(wanted._replace(ref=commit or wanted.ref))
    suite = _table_suite(wanted.name, fetched.rows, wanted.split)
    suite.revision, suite.ref = fetched.commit, wanted.ref
    suite.notices = [fetched.notice] if fetched.notice else []
    return suite


def _table_suite(name: str, table: Sequence[rows.Row], split: str | None = None) -> Suite:
    """The columns tell which benchmark the rows belong to."""
    kinds = {is_featurebench(row.fields): row.place for row in reversed(table)}
    if len(kinds) > 1:
        raise Refused(
            f"{name}: {kinds[True]} is a FeatureBench task, and {kinds[False]} is not. "
            "Keep each benchmark in a file of its own."
        )

    def placed(row: rows.Row) -> tuple[str, Instance]:
        place = f"{name}, {row.place}"
        read = featurebench_instance if True in kinds else swebench_instance
        return place, read(row.fields, place)

    return Suite(name, map(placed, table), split)
