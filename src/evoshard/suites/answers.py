"""The text of the solutions and the hidden tests of any suite's instances."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from evoshard.files.archives import unpack
from evoshard.files.diffs import file_changes
from evoshard.suites.base import Instance
from evoshard.suites.commits import CommitTree
from evoshard.suites.custom import CustomInstance
from evoshard.suites.featurebench.task import FeatureBenchInstance
from evoshard.suites.harbor.task import HarborTask
from evoshard.suites.swebench import SweBenchInstance
from evoshard.suites.tree import Tree

Part = Literal["gold_patch", "hidden_test"]

_LARGEST_FILE = 256 << 10
"""A larger one is data, and only its start is read."""


class Passage(NamedTuple):
    kind: Part
    text: str
    known: str = ""
    """What stood in its place before, which an agent can read."""


def answers_of(instances: Iterable[Instance]) -> Iterator[tuple[Instance, Passage]]:
    """For a user's own suite, they are the gold patch and all text in `data`."""
    read: set[object] = set()
    for instance in instances:
        found = [*_changes("gold_patch", instance.gold_patch or b"")]
        if isinstance(instance, SweBenchInstance):
            found += _changes("hidden_test", instance.row["test_patch"].encode(errors="replace"))
            found += (Passage("hidden_test", name) for name in instance.row["FAIL_TO_PASS"])
        elif isinstance(instance, FeatureBenchInstance):
            found += _changes("hidden_test", instance.test_patch, is_reversed=instance.level == 1)
        elif isinstance(instance, HarborTask):
            for part in instance.parts:
                found += _files("gold_patch", part.solution.archive())
                found += _files("hidden_test", part.tests.archive())
        elif isinstance(instance, CustomInstance) and (tests := instance.hidden_tests):
            repo = instance.files.root if isinstance(instance.files, Tree) else None
            if isinstance(tests, CommitTree) and isinstance(instance.files, CommitTree):
                found += _changed_tests(instance.files, tests)
            elif (id(tests), repo) not in read:
                read.add((id(tests), repo))
                found += _files("hidden_test", tests.archive(), repo)
        elif instance.data:
            text = json.dumps(dict(instance.data), ensure_ascii=False, default=_plain)
            found.append(Passage("hidden_test", text))
        yield from ((instance, passage) for passage in found)


def _changes(kind: Part, patch: bytes, *, is_reversed: bool = False) -> Iterator[Passage]:
    """Each file as the patch leaves it and as the patch shows it, and the lines that it gains."""
    for change in file_changes(patch):
        whole, new, old = (
            "\n".join(line[1:] for line in change.lines if not line.startswith(("@", "\\", *sign)))
            for sign in ("", "-", "+")
        )
        new, old = (old, new) if is_reversed else (new, old)
        gained = "\n".join(change.removed if is_reversed else change.added)
        yield from (Passage(kind, text, old) for text in dict.fromkeys([new, whole, gained]))


def _files(kind: Part, archive: bytes, repo: Path | None = None) -> Iterator[Passage]:
    """The text files. One may replace an earlier version in the `repo`."""
    for entry in unpack(archive):
        if entry.content and b"\0" not in entry.content:
            old = repo / entry.name if repo else None
            contents = entry.content, old.read_bytes() if old and old.is_file() else b""
            yield Passage(kind, *(c[:_LARGEST_FILE].decode(errors="replace") for c in contents))


def _changed_tests(start: CommitTree, tests: CommitTree) -> Iterator[Passage]:
    """A commit has all of the project's tests, and the agent can read those of the start."""
    earlier = dataclasses.replace(start, patterns=tests.patterns)
    before = {each.name: each.content for each in unpack(earlier.archive())}
    for entry in unpack(tests.archive()):
        contents = entry.content, before.get(entry.name, b"")
        if entry.content != contents[1] and b"\0" not in entry.content:
            texts = (each[:_LARGEST_FILE].decode(errors="replace") for each in contents)
            yield Passage("hidden_test", *texts)


def _plain(value: object) -> object:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
