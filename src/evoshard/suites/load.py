"""From what the user gives as `--tasks` to a suite."""

import re
from pathlib import Path

from evoshard.data import DEMO
from evoshard.errors import Refused, suggestion
from evoshard.files import rows
from evoshard.suites.base import Suite
from evoshard.suites.custom import custom_suite, task_files
from evoshard.suites.swebench import swebench_suite

ALIASES = {"verified": "SWE-bench/SWE-bench_Verified", "lite": "SWE-bench/SWE-bench_Lite"}
_YAML = (".yaml", ".yml")
_CHOICES = "demo, verified, lite, a hub data set, a Parquet, JSON or JSONL file, or a task folder"


def is_path(tasks: str, folder: Path = Path()) -> bool:
    """Whether `tasks` is a path from `folder`. Our names win over one; write `./demo` for that."""
    path = folder / tasks
    is_hub_id = (
        re.fullmatch(r"\w[\w.-]*/[\w.-]+", tasks)
        and path.suffix.lower() not in rows.SUFFIXES + _YAML
        and not path.parent.exists()
    )
    return not is_hub_id and tasks.lower() not in ("demo", *ALIASES)


def is_table(tasks: str) -> bool:
    """Whether `tasks` is one file that holds all there is to know of its instances."""
    path = Path(tasks)
    return is_path(tasks) and path.is_file() and path.suffix.lower() not in _YAML


def load_suite(tasks: str, split: str | None = None) -> Suite:
    path = Path(tasks)
    if tasks.lower() == "demo":
        suite = custom_suite("demo", task_files(DEMO))
    elif not is_path(tasks):
        return _data_set(ALIASES.get(tasks.lower(), tasks), split)
    elif is_table(tasks):
        suite = swebench_suite(tasks, rows.read_rows(path))
        suite.answer_paths = {path.resolve()}
    elif path.is_file():
        suite = custom_suite(tasks, [path])
    elif files := task_files(path):
        suite = custom_suite(tasks, files)
    elif any(path.glob("data/*.parquet")):
        return _data_set(tasks, split)
    elif path.is_dir():
        raise Refused(f"{tasks} has no tasks.yaml, nor has any folder in it. Give {_CHOICES}.")
    else:
        hint = suggestion(path.name, ["demo", *ALIASES])
        raise Refused(f"{tasks} does not exist{hint}. For --tasks, give {_CHOICES}.")
    if split:
        raise Refused(f"{tasks} has no splits; only hub data sets do. Leave out --split.")
    return suite


def _data_set(name: str, split: str | None) -> Suite:
    """Load a hub data set, or a local clone of one."""
    import datasets

    split = split or "test"
    datasets.disable_progress_bars()
    try:
        table = datasets.load_dataset(name, split=split).to_list()
    except Exception as error:  # Its errors have no common base.
        raise Refused(
            f"The data set {name} (split {split}) cannot be loaded: {error} Check the name, the "
            "split and the network, or download its Parquet file and give that as --tasks."
        ) from None
    return swebench_suite(
        name, (rows.Row(f"row {n}", row) for n, row in enumerate(table, 1)), split
    )
