"""From what the user gives as `--tasks` to a suite."""

import os
from pathlib import Path

from evoshard import plugins
from evoshard.errors import EvoshardError, Refused, suggestion
from evoshard.files import rows
from evoshard.redaction import raised
from evoshard.suites import git_source, hub
from evoshard.suites.base import Source, Suite
from evoshard.suites.columns import COLUMNS
from evoshard.suites.custom import CustomSuite, task_files
from evoshard.suites.families.detection import table_suite
from evoshard.suites.harbor.suite import Harbor
from evoshard.suites.harbor.task import task_folders

_YAML = (".yaml", ".yml")
_NAMES = ("demo", *hub.ALIASES)
_CHOICES = (
    f"{', '.join(_NAMES)}, a hub data set (OWNER/NAME@REVISION), a Parquet, JSON or JSONL file, "
    "Harbor task folders, a folder with a tasks.yaml, a git URL, or module:Class"
)


def is_path(tasks: str, folder: Path = Path()) -> bool:
    """Whether `tasks` is a path from `folder`. Our names win over one; write `./demo` for that."""
    path = folder / tasks
    if tasks.lower() in _NAMES or git_source.is_git_url(tasks):
        return False
    if os.path.lexists(path) or path.suffix.lower() in rows.SUFFIXES + _YAML:
        return True
    if plugins.class_path("suites", tasks):
        return False
    # In a folder that exists, a name that does not is more likely a slip than a data set.
    is_hub_id = hub.has_form_of_id(tasks) and ("@" in tasks or not os.path.lexists(path.parent))
    return not is_hub_id and not hub.is_known(tasks)


def is_table(tasks: str) -> bool:
    """Whether `tasks` is one file that holds all there is to know of its instances."""
    path = Path(tasks)
    return is_path(tasks) and path.is_file() and path.suffix.lower() not in (*_YAML, ".toml")


def load_suite(tasks: str, split: str | None = None, *, resuming: Source | None = None) -> Suite:
    """`resuming` is the source that the work began with.

    Its commit holds if a branch has moved, and its digest if format 1 took that of the same tasks.
    """
    if is_path(tasks):
        suite = _suite_at(tasks, split, resuming)
    elif git_source.is_git_url(tasks):
        suite = _git_suite(git_source.address(tasks), split, resuming)
    elif hub.is_known(tasks) or not plugins.class_path("suites", tasks):
        suite = _hub_suite(hub.address(tasks, split), resuming)
    else:
        suite = _suite_of_class(tasks, split)
    if split and not suite.split:
        raise Refused(f"{tasks} has no splits; only hub data sets do. Leave out --split.")
    suite.instances  # noqa: B018 (Bad tasks are refused here.)
    if not resuming or suite.source.digest == resuming.digest:
        return suite
    if isinstance(suite, Harbor | CustomSuite):
        suite.accept_digest(resuming.digest)
    return suite


def _suite_of_class(tasks: str, split: str | None) -> Suite:
    try:
        suite: Suite = plugins.load_class("suites", tasks)(tasks, split)
        suite.source  # noqa: B018 (It reads all of each instance.)
    except EvoshardError:
        raise
    except Exception as error:  # The user's class can raise anything.
        raise Refused(f"{tasks} cannot list its tasks: {raised(error)}. Mend it.") from None
    return suite


def _suite_at(tasks: str, split: str | None, resuming: Source | None) -> Suite:
    path = Path(tasks)
    if not os.path.lexists(path):
        hint = suggestion(path.name.partition("@")[0], {*_NAMES} - {path.name.partition("@")[0]})
        raise Refused(f"{tasks} does not exist{hint}. For --tasks, give {_CHOICES}.")
    if is_table(tasks):
        suite = table_suite(tasks, rows.read_rows(path, COLUMNS))
        suite.answer_paths = {path.resolve()}
    elif path.suffix.lower() in _YAML and path.is_file():
        suite = CustomSuite(tasks, [path])
    elif folders := task_folders(path.parent if path.name == "task.toml" else path):
        # A run that began with only the tasks at the top goes on with those.
        is_all = path.name == "task.toml" or (resuming and resuming.size == len(folders))
        suite = Harbor(tasks, folders if is_all else task_folders(path, deep=True))
    elif files := task_files(path):
        suite = CustomSuite(tasks, files)
    elif any(path.glob("data/*.parquet")):
        suite = table_suite(tasks, hub.read_clone(tasks, split or "test"), split or "test")
        suite.answer_paths = {path.resolve() / "data"}
    elif folders := task_folders(path, deep=True):
        suite = Harbor(tasks, folders)
    else:
        raise Refused(
            f"{tasks} has no tasks.yaml or task.toml, nor has any folder in it. Give {_CHOICES}."
        )
    return suite


def _git_suite(wanted: git_source.Address, split: str | None, resuming: Source | None) -> Suite:
    fetched = git_source.fetch(wanted._replace(ref=_revision(wanted, resuming)))
    suite = _suite_at(str(fetched.path), split, resuming)
    suite.name, suite.revision, suite.ref = wanted.name, fetched.commit, wanted.ref
    suite.notices += fetched.notices
    return suite


def _hub_suite(wanted: hub.Address, resuming: Source | None) -> Suite:
    fetched = hub.fetch(wanted._replace(ref=_revision(wanted, resuming)))
    suite = table_suite(wanted.name, fetched.rows, wanted.split)
    suite.revision, suite.ref = fetched.commit, wanted.ref
    suite.notices = [fetched.notice] if fetched.notice else []
    return suite


def _revision(wanted: git_source.Address | hub.Address, resuming: Source | None) -> str:
    """The commit that the work began with, if it asked for the same; else what is asked for."""
    if resuming and (resuming.name, resuming.ref) == (wanted.name, wanted.ref):
        return resuming.revision or wanted.ref
    return wanted.ref
