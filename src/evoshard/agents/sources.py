"""Finds the code, files and variables on this machine that an agent depends on.

It runs nothing, and goes by what the source says: its imports, the files that it
names and the variables that it reads.
"""

import ast
import contextlib
import importlib.machinery
import importlib.metadata
import importlib.util
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.stored import digest
from evoshard.redaction import is_secret

_TEXTS = (".md", ".txt", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".jinja", ".j2", ".sh")
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".md", ".yaml", ".yml", ".toml")
_WRITES = re.compile(
    r"""["'][wax]b?\+?["']|(\.write|write_|dump|touch|mkdir|makedirs|FileHandler)\w*\("""
    r"|(?<![a-zA-Z])([Ll]og|LOG)(s|ging|ger|file)?(?![a-zA-Z])(?!.*\.read)"
)
_INPUT_NAME = re.compile(r"prompt|config|setting|instruction|system|template", re.I)
_PATH = r"[\w./~-]{2,200}"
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
    roots: dict[str, Path] = field(default_factory=dict)
    """Of a stored snapshot: the folder that each top-level module was imported from."""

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
        """The scripts and prompts that a command names, and on the host its program."""
        if on_host and (program := shutil.which(program_of(command))) and program[0] == "/":
            self._add_script(Path(program), on_host=True)
        self._scan_shell(command, [], on_host=on_host)
        if not on_host:
            self.variables.clear()

    def facts(self) -> dict[str, str]:
        """For an agent's identity: all but the code, whose copy may be what runs."""
        found = {f"file {name}": file_digest(path) for name, path in self.files.items()}
        for package in self.packages:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                found[f"package {package}"] = importlib.metadata.version(package)
        return found | settings_among(self.variables)

    def to_json(self, folder: Path) -> bytes:
        """All but the code, and last the folders that the code is imported from."""
        files = {name: os.path.relpath(path, folder) for name, path in self.files.items()}
        roots = {
            top_of(key): os.path.relpath(path.parents[key.count("/")], folder)
            for key, path in self.code.items()
        }
        return json.dumps(
            [files, sorted(self.packages), sorted(self.variables), roots], sort_keys=True
        ).encode()

    @classmethod
    def from_json(cls, text: bytes, folder: Path) -> "Sources":
        files, packages, variables, *later = json.loads(text)
        roots = {k: Path(os.path.normpath(folder / v)) for k, v in dict(*later).items()}
        paths = {k: Path(os.path.normpath(folder / v)) for k, v in files.items()}
        return cls({}, paths, set(packages), set(variables), roots)

    def _add_file(self, name: str, path: Path) -> bool:
        """Whether it is new. A second file of one name is told apart by its folders."""
        if os.path.realpath(path) in map(os.path.realpath, self.files.values()):
            return False
        for folder in reversed(path.parts[: -len(Path(name).parts)]):
            name = f"{folder}/{name}" if name in self.files else name
        self.files[name] = path
        return True

    def _add_script(self, path: Path, *, on_host: bool) -> None:
        if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on a long name.)
            return
        is_system = path.parts[1] in ("usr", "bin", "sbin") or path.name.startswith("python")
        is_program = os.access(path, os.X_OK) and not is_system
        if not (path.suffix in _SCRIPTS or is_program or is_input(path)):
            return
        if not (os.access(path, os.R_OK) and self._add_file(path.name, path)):
            return
        with path.open("rb") as file:
            first = file.readline(200)
        # Version managers keep their launchers in hidden folders, and read many variables.
        is_shell = re.match(rb"#!.*sh\b", first) and "/." not in str(path)
        if path.suffix == ".py" or re.match(rb"#!.*python", first):
            self._scan(path, path.resolve().parent)
        elif on_host and (path.suffix == ".sh" or is_shell):
            self._scan_shell(path.read_text(errors="replace"), [path.parent], on_host=True)

    def _scan_shell(self, text: str, folders: list[Path], *, on_host: bool) -> None:
        """A relative path or a `-m` module is sought in `folders`, and in those that it names."""
        words = re.findall(r"""(?<!> )(?<![^\s=(<'"])[^\s=;|&<>()'"]+""", text)
        paths = [Path(os.path.expandvars(os.path.expanduser(word))) for word in words]  # noqa: PTH111
        for path in filter(Path.is_absolute, paths):
            self._add_script(path, on_host=on_host)
        if not on_host:
            return
        self.variables.update(filter(os.environ.get, _SHELL_VARIABLE.findall(text)))
        folders = folders + [p for p in paths if p.is_absolute() and os.path.isdir(p)]  # noqa: PTH112
        # The start of a path may be computed, as in $(dirname $0)/helper.py.
        ends = re.findall(r"(?:\$\w+|[)}])[\"']?/([\w./-]+)", text)
        ends += [word for word in words if re.fullmatch(_PATH, word) and word[0] not in "/~"]
        for folder, end in itertools.product(folders, ends):
            is_wanted = end.endswith(_SCRIPTS) or end.startswith("./") or is_input(Path(end))
            if is_wanted and not re.search(rf">\s*\S*{re.escape(end)}", text):
                self._add_script(folder / end, on_host=True)
        for module in re.findall(r"\bpython[\d.]*(?: +-\w+)* +-m +([\w.]+)", text):
            for folder in [*folders, Path(sys.prefix)]:
                self.add_module(module, folder)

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
                elif re.fullmatch(_PATH, node.value) and not _is_written(line, text):
                    # A path may come in pieces, as in HERE / "planner" / "prompt.md".
                    joined = "/".join(re.findall(rf"""["']({_PATH})["']""", line))
                    for name in dict.fromkeys([node.value, joined or node.value]):
                        for named in _texts_named(name, path.parent, folder):
                            self._add_file(*named)


class WatchedFile:
    """One that the agent reads from this machine, so that it has to stay as it is now."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._first_stamp, self._first_digest = self._stamp(), file_digest(path)

    def check(self) -> None:
        if self._stamp() != self._first_stamp and file_digest(self._path) != self._first_digest:
            raise Refused(
                f"{self._path}, which the agent reads, changed during the run. "
                "Undo the change and resume, or start again with another --out."
            )

    def _stamp(self) -> tuple[int, int] | None:
        if not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size


def is_input(path: Path) -> bool:
    """Whether a text file looks like a prompt or settings, and not like something's output."""
    is_named_so = path.suffix in _TEXTS and _INPUT_NAME.search(path.name)
    return bool(is_named_so or path.suffix in (".jinja", ".j2", ".yaml", ".yml", ".toml"))


def _is_written(line: str, source: str) -> bool:
    """Whether the path on this line is written to, there or by the name that it is given."""
    if _WRITES.search(line):
        return True
    if not (assigned := re.match(r"\s*([\w.]+)\s*(?::[^=]*)?=", line)):
        return False
    name, mode = re.escape(assigned[1]), r"""(?:mode=)?["'][wax]"""
    return bool(re.search(rf"\b{name}\.(write|touch|open\({mode})|open\({name}, *{mode}", source))


def _texts_named(name: str, *folders: Path) -> Iterator[tuple[str, Path]]:
    """A text file of that name, or those in a folder of prompts or skills."""
    for path in (folder / os.path.expanduser(name) for folder in folders):  # noqa: PTH111
        is_collection = re.fullmatch(r"(prompt|skill|template|config)s?", path.name)
        for each in sorted(path.rglob("*")) if is_collection and path.is_dir() else [path]:
            if each.suffix in _TEXTS and each.is_file() and each.stat().st_size <= _LARGEST_TEXT:
                yield each.relative_to(path.parent).as_posix(), each


def top_of(key: str) -> str:
    """The top-level module of a file of code."""
    return key.partition("/")[0].removesuffix(".py")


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


def settings_among(variables: Iterable[str]) -> dict[str, str]:
    return variable_facts(name for name in variables if not _NO_SETTING.fullmatch(name))


def variable_facts(names: Iterable[str]) -> dict[str, str]:
    """A value may be private though it is no key, so only its digest is kept."""
    return {
        f"variable {name}": f"(digest {digest(os.environ[name])[:8]})"
        if name in os.environ
        else "unset"
        for name in names
        if not is_secret(name)
    }
