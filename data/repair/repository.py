"""Which files of a repository are its tests and which may be edited."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .source import Line, Source, Statement

MAX_FILES = 1000
MAX_BYTES = 20_000_000
MAX_PYTHON_BYTES = 500_000


class UnsupportedError(Exception):
    """The repository is not one that this tool can work on."""


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = _read(root)
        self.python = [path for path in self.files if path.endswith(".py")]
        if sum(len(self.files[path]) for path in self.python) > MAX_PYTHON_BYTES:
            raise UnsupportedError(f"it has over {MAX_PYTHON_BYTES:,} bytes of Python")
        self.tests = [
            path
            for path in self.python
            if Path(path).name.startswith("test") and b"unittest" in self.files[path]
        ]
        self.sources = {
            path: Source(path, self.files[path])
            for path in self.python
            if not _belongs_to_tests(Path(path))
        }

    def line(self, path: str, number: int) -> Line | None:
        """The editable statement that covers a physical line, if there is one."""
        source = self.sources.get(path)
        first = source.first_line.get(number) if source else None
        return Line(path, first) if first else None

    def statements(self) -> Iterator[tuple[Line, Statement]]:
        for path, source in self.sources.items():
            for number, statement in source.statements.items():
                yield Line(path, number), statement


def _belongs_to_tests(path: Path) -> bool:
    return any(
        part.startswith("test") or part.endswith(("_test", "_tests")) or part == "conftest"
        for part in path.with_suffix("").parts
    )


def _read(root: Path) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    size = 0
    for folder, children, names in os.walk(root):
        children[:] = [
            name
            for name in children
            if not name.startswith((".", "__pycache__"))
            and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        for name in names:
            path = Path(folder, name)
            # An edit made through a link could land outside the repository.
            if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
                continue
            size += path.stat().st_size
            if len(files) == MAX_FILES or size > MAX_BYTES:
                raise UnsupportedError(f"it has over {MAX_FILES:,} files or {MAX_BYTES:,} bytes")
            files[path.relative_to(root).as_posix()] = path.read_bytes()
    return dict(sorted(files.items()))
