"""A folder of mined tasks.

tasks.yaml      only ever added to, so that a person can edit it
NAME.git/       one copy of the history, for all tasks
gold/, tests/   each task's patch, and the tests that it requires
report.txt      why each candidate was dropped or flagged
candidates/     what has been decided, and the log of each candidate that was dropped
"""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from evoshard.errors import Refused
from evoshard.files import atomic
from evoshard.files.settings import read_yaml, typed
from evoshard.files.stored import FORMAT_VERSION, Stored
from evoshard.files.text import read_text
from evoshard.files.yaml_text import parse_yaml
from evoshard.mining.models import FLAGS, REASONS, CandidateCommit, MiningResult
from evoshard.store.files import File
from evoshard.suites.task_file import RequiredTests
from evoshard.suites.tree import MINED_MARK


class MiningManifest(Stored):
    name: str
    """The repository's, with which each id begins."""
    settings: dict[str, Any]
    """Those that decide which tasks are valid."""
    listed: tuple[str, ...] = ()
    """The ids that have been in tasks.yaml. One that a person took out stays out."""


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _yaml(content: object) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


class MinedFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._manifest = path, path / MINED_MARK
        self._records, self.tasks_file = self._manifest.parent, path / "tasks.yaml"

    @contextlib.contextmanager
    def opened(self, wanted: MiningManifest) -> Iterator[None]:
        """Hold the folder for this process. One in which nothing was decided is removed again."""
        if not self._manifest.exists() and atomic.is_taken(self.path):
            raise Refused(f"{self.path} holds something other than mined tasks. Use another --out.")
        was_there = self.path.exists()
        self._records.mkdir(parents=True, exist_ok=True)
        with File(self._records, "lock").lock(f"Another process is mining into {self.path}."):
            self.manifest = self._resumed(wanted)
            self.manifest.save(self._manifest, indent=2)
            try:
                yield
            finally:
                if not (self.tasks_file.exists() or any(self._records.glob("*-*.json"))):
                    self._clear()
                    shutil.rmtree(self._records, ignore_errors=True)
                    if not was_there and not atomic.is_taken(self.path):
                        self.path.rmdir()

    def _resumed(self, wanted: MiningManifest) -> MiningManifest:
        if not self._manifest.exists():
            return wanted
        self.manifest = stored = MiningManifest.load(self._manifest)
        if stored.settings == wanted.settings:
            return stored
        if all(each.dropped for each in self.candidates().values()):
            self._clear()
            return wanted
        raise Refused(
            *(
                f"{key} differs: it was {stored.settings.get(key)!r:.200}, and is {value!r:.200}."
                for key, value in wanted.settings.items()
                if stored.settings.get(key) != value
            ),
            f"{self.path} was mined otherwise. Give the same settings, or use another --out.",
        )

    def _clear(self) -> None:
        shutil.rmtree(self.history, ignore_errors=True)
        for path in (*self._records.glob("*-*.*"), self.dockerfile, self.report):
            path.unlink(missing_ok=True)

    @property
    def history(self) -> Path:
        return self.path / f"{self.manifest.name}.git"

    @property
    def dockerfile(self) -> Path:
        return self.path / "Dockerfile"

    @property
    def report(self) -> Path:
        return self.path / "report.txt"

    def candidates(self) -> dict[str, CandidateCommit]:
        """By commit. One whose record is damaged is validated again."""
        found = filter(None, map(CandidateCommit.load_if_whole, self._records.glob("*-*.json")))
        return {each.commit: each for each in found}

    def save(self, candidate: CandidateCommit, log: bytes = b"") -> None:
        if log:
            atomic.write(self._records / f"{candidate.id}.log", log)
        candidate.save(self._records / f"{candidate.id}.json", indent=2)

    def save_answer(self, name: str, gold: bytes, required: RequiredTests | None) -> None:
        atomic.write(self.path / f"gold/{name}.patch", gold)
        if required:
            lists = required.model_dump(mode="json", exclude_none=True)
            content = _yaml({"format_version": FORMAT_VERSION, **lists})
            atomic.write(self.path / f"tests/{name}.yaml", content.encode())

    def add_tasks(self, shared: dict[str, Any], tasks: Sequence[CandidateCommit]) -> int:
        """List those that have not been listed yet, and return their number."""
        text, content = "", {"format_version": FORMAT_VERSION, **shared}
        listed: set[str] = set()
        if self.tasks_file.exists():
            text, content = read_text(self.tasks_file), read_yaml(self.tasks_file)
            listed.update(self.manifest.listed)
        old = content.get("tasks") or []
        if not isinstance(old, list) or not all(isinstance(each, dict) for each in old):
            raise Refused(f"{self.tasks_file} has no list of tasks to add to. Mend or remove it.")
        listed.update(str(each.get("id")) for each in old)
        new = [_entry(each, shared) for each in tasks if each.id not in listed]
        if new:
            # Adding to the text keeps a person's comments, unless the file has another layout.
            content["tasks"], text = [*old, *new], text.removesuffix("\n") + "\n" + _yaml(new)
            try:
                is_sound = parse_yaml(text, self.tasks_file) == content
            except Refused:
                is_sound = False
            text = text if is_sound else _yaml(typed(content, exact=True))
            atomic.write(self.tasks_file, text.encode())
        everything = tuple(sorted(listed.union(each.id for each in tasks)))
        self.manifest = self.manifest.model_copy(update={"listed": everything})
        self.manifest.save(self._manifest, indent=2)
        return len(new)

    def write_report(self, result: MiningResult) -> None:
        def lines(each: CandidateCommit, *told: str) -> str:
            rows = [f"{each.id}  {each.date:%Y-%m-%d}  {each.subject}", *told]
            return "\n    ".join(" ".join(row.split())[:1000] for row in rows) + "\n"

        def why(each: CandidateCommit) -> Iterator[str]:
            assert each.dropped
            yield f"{each.dropped}: {REASONS[each.dropped]}. {each.detail}"
            if (log := self._records / f"{each.id}.log").exists():
                yield f"log: {log.relative_to(self.path)}"

        text = ["Dropped\n\n", *(lines(each, *why(each)) for each in result.dropped)]
        text.append("\nKept\n\n")
        for each in result.tasks:
            flags = (f"{flag}: {FLAGS[flag]}: {shown}" for flag, shown in each.flags.items())
            text.append(lines(each, each.detail, *flags))
        printable = "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in "".join(text))
        atomic.write(self.report, printable.encode())


def _entry(task: CandidateCommit, shared: dict[str, Any]) -> dict[str, str]:
    is_own = task.test_command != shared["test_command"]
    entry = {
        "id": task.id,
        "date": task.date.isoformat(),
        "commit": task.parent,
        "tests_commit": task.commit,
        "gold_patch": f"gold/{task.id}.patch",
        "required_tests": task.names_its_tests and f"tests/{task.id}.yaml",
        "test_command": is_own and task.test_command,
        "warning": "\n".join(f"{FLAGS[flag]}." for flag in task.flags),
        "statement": task.statement,
    }
    return {key: value for key, value in entry.items() if isinstance(value, str) and value}
