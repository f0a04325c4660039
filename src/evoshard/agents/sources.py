"""Finds the code, files and variables on this machine that an agent depends on.

It runs nothing, and goes by what the source says: its imports, the files that it
names and the variables that it reads.
"""

import ast
import contextlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.stored import digest
from evoshard.redaction import is_secret

_TEXTS = (".md", ".txt", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".jinja", ".j2", ".sh")
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".md", ".yaml", ".yml", ".toml")
_WRITES = re.compile(r"""["'][wax]b?\+?["']|write|dump|touch|mkdir|makedirs|FileHandler|[Ll]og""")
_READS_VARIABLE = re.compile(r"""(?:environ(?:\.get)?[\[(]|getenv\()\s*["'](\w+)["']""")
_SHELL_VARIABLE = re.compile(r"\$\{?([A-Z][A-Z0-9_]*)")
# These say where the machine keeps things, or how to reach a service.
_NO_SETTING = re.compile(
    r"(EVOSHARD|XDG|PREFECT)_.*|HOME|PATH|(OLD)?PWD|TMPDIR|USER|SHELL|SHLVL|TERM|LANG|VIRTUAL_ENV"
    r"|.*_(URL|BASE|HOST|PORT|PROXY|ENDPOINT)",
    re.I,
)
_LARGEST_TEXT = 4 << 20


@dataclass
class Sources:
    code: dict[str, Path] = field(default_factory=dict)
    """Python files, by their path from the folder that they are imported from."""
    files: dict[str, Path] = field(default_factory=dict)
    """Other files, such as prompts, by the name that messages use."""
    packages: set[str] = field(default_factory=set)
    """Installed ones, which the code imports."""
    variables: set[str] = field(default_factory=set)

    def add_module(self, name: str, folder: Path, *, even_installed: bool = False) -> None:
        """A module with all of its package, and whatever they import that is not installed."""
        top = name.partition(".")[0]
        if top in (*sys.stdlib_module_names, "evoshard", "__main__", "") or top in self.packages:
            return
        if not (paths := locate(top, folder)):
            return
        if not even_installed and any("-packages" in part for part in paths[0].parts):
            self.packages.add(top)
            return
        for root in paths:
            for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
                if (key := path.relative_to(root.parent).as_posix()) not in self.code:
                    self.code[key] = path
                    self._scan(path, folder)

    def add_command(self, command: str, *, on_host: bool) -> None:
        """The scripts that a command names by their full path, and on the host its program."""
        words = re.findall(r"""(?<![<>])(?<![<>] )(?<![^\s=('"])[~/$][^\s;|&<>()'"]*""", command)
        paths = [Path(os.path.expandvars(os.path.expanduser(word))) for word in words]  # noqa: PTH111
        if on_host:
            self.variables.update(filter(os.environ.get, _SHELL_VARIABLE.findall(command)))
            paths += map(Path, filter(None, [shutil.which(program_of(command))]))
        for path in paths:
            if not (path.is_absolute() and os.path.isfile(path)):  # noqa: PTH113
                continue
            is_system = path.parts[1] in ("usr", "bin", "sbin") or path.name.startswith("python")
            if path.suffix in _SCRIPTS or (os.access(path, os.X_OK) and not is_system):
                self.files[path.name] = path
                if path.suffix == ".py":
                    self._scan(path, path.parent)
                elif path.suffix == ".sh" and on_host:
                    named = _SHELL_VARIABLE.findall(path.read_text(errors="replace"))
                    self.variables.update(filter(os.environ.get, named))
        if not on_host:
            self.variables.clear()

    def facts(self) -> dict[str, str]:
        """For an agent's identity: all but the code, whose copy may be what runs."""
        found = {f"file {name}": file_digest(path) for name, path in self.files.items()}
        for package in self.packages:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                found[f"package {package}"] = importlib.metadata.version(package)
        return found | variable_facts(n for n in self.variables if not _NO_SETTING.fullmatch(n))

    def watch(self, *, with_code: bool = False) -> Callable[[], None]:
        """Returns a check, which raises Refused once one of the files is no longer as it is now."""

        def stamp(path: Path) -> object:
            return path.exists() and (path.stat().st_mtime_ns, path.stat().st_size)

        paths = [*self.files.values(), *(self.code.values() if with_code else ())]
        before = {path: (stamp(path), file_digest(path)) for path in paths}

        def check() -> None:
            for path, (time, content) in before.items():
                if stamp(path) != time and file_digest(path) != content:
                    raise Refused(
                        f"{path}, which the agent reads, changed during the run. "
                        "Undo the change and resume, or start again with another --out."
                    )

        return check

    def to_json(self, folder: Path) -> bytes:
        """All but the code."""
        files = {name: os.path.relpath(path, folder) for name, path in self.files.items()}
        return json.dumps(
            [files, sorted(self.packages), sorted(self.variables)], sort_keys=True
        ).encode()

    @classmethod
    def from_json(cls, text: bytes, folder: Path) -> "Sources":
        files, packages, variables = json.loads(text)
        return cls({}, {k: folder / v for k, v in files.items()}, set(packages), set(variables))

    def _scan(self, path: Path, folder: Path) -> None:
        text = path.read_text(errors="replace")
        self.variables.update(_READS_VARIABLE.findall(text))
        try:
            tree = ast.parse(text)
        except (SyntaxError, ValueError):  # Importing it will say so.
            return
        lines = text.split("\n")
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add_module(alias.name, folder)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                self.add_module(node.module or "", folder)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                line = lines[node.lineno - 1]
                if "import_module(" in line:
                    self.add_module(node.value, folder)
                elif re.fullmatch(r"[\w./~-]{2,200}", node.value) and not _WRITES.search(line):
                    self.files.update(_texts_named(node.value, path.parent, folder))


def _texts_named(name: str, *folders: Path) -> Iterator[tuple[str, Path]]:
    """A text file of that name, or those in a folder of prompts or skills."""
    for path in (folder / os.path.expanduser(name) for folder in folders):  # noqa: PTH111
        is_collection = re.fullmatch(r"(prompt|skill|template|config)s?", path.name)
        for each in sorted(path.rglob("*")) if is_collection and path.is_dir() else [path]:
            if each.suffix in _TEXTS and each.is_file() and each.stat().st_size <= _LARGEST_TEXT:
                yield each.relative_to(path.parent).as_posix(), each


def locate(top: str, folder: Path) -> list[Path]:
    """The file, or the folders, of a top-level module. One in `folder` comes first."""
    spec = importlib.machinery.PathFinder.find_spec(top, [str(folder), *sys.path])
    with contextlib.suppress(ImportError, ValueError):
        spec = spec or importlib.util.find_spec(top)  # An editable install has its own finder.
    if spec and spec.submodule_search_locations:
        return [Path(each) for each in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec and spec.origin and spec.origin.endswith(".py") else []


def program_of(command: str) -> str:
    """The first word of a shell command, after any assignments."""
    match = re.match(r"\s*(?:\w+=\S*\s+|exec\s+|env\s+)*([\w./+-]+)(?=\s|;|$)", command)
    return match[1] if match else ""


def file_digest(path: Path) -> str:
    return digest(path.read_bytes())[:12] if path.is_file() else "missing"


def variable_facts(names: Iterable[str]) -> dict[str, str]:
    """A value may be private though it is no key, so only its digest is kept."""
    return {
        f"variable {name}": f"(digest {digest(os.environ[name])[:8]})"
        if name in os.environ
        else "unset"
        for name in names
        if not is_secret(name)
    }
