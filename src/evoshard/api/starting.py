"""The commands for a first start: files to begin from, and schemas for an editor."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, Literal

import yaml

from evoshard.data import DEMO
from evoshard.errors import Refused, listing, suggestion
from evoshard.files.text import StrPath
from evoshard.files.urls import is_url

FileKind = Literal["run", "study", "agent", "workflow", "tasks", "serve"]

_STARTER = DEMO.parent / "starter"
_FIXES = DEMO.parent / "practice.yaml"
_NAMES = ("agent.yaml", "agent", "study.yaml", "editor.yaml", "editor")
_SCHEMAS: dict[str, FileKind] = {
    ".evoshard/agent.schema.json": "agent",
    ".evoshard/study.schema.json": "study",
}
_FIRST_COMMIT = 1_700_000_000  # Fixed times give everyone the same commits, and so the same tasks.


def init(folder: StrPath = ".", *, practice: bool = False) -> list[Path]:
    """Write an agent and a study that run as they are. Raises Refused rather than overwrite.

    With `practice`, also make a small git repository from which to mine tasks.
    """
    if is_url(folder):
        raise Refused("init writes files for you to edit, and this is a URL. Give a path.")
    home = Path(folder)
    paths = [home / name for name in (*_NAMES, *_SCHEMAS)]
    if practice:
        paths.append(home / "practice")
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise Refused(
            f"init overwrites nothing, and {listing(taken)} would be. "
            "Name a new folder: evoshard init DIR."
        )
    if practice and not shutil.which("git"):
        raise Refused("--practice needs git, which is not on your PATH. Install it.")
    (home / ".evoshard").mkdir(parents=True, exist_ok=True)
    for source in _STARTER.rglob("*.*"):
        if "__pycache__" not in source.parts:
            target = home / source.relative_to(_STARTER)
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, target)
    for name, kind in _SCHEMAS.items():
        (home / name).write_text(json.dumps(schema(kind), indent=2) + "\n")
    if practice:
        _make_repository(home / "practice")
    return paths


def schema(kind: FileKind) -> dict[str, Any]:
    """The JSON Schema of one kind of YAML file, with which an editor completes and checks it."""
    from evoshard.api.schemas import SCHEMAS

    if kind not in SCHEMAS:
        raise Refused(f"{kind}{suggestion(kind, SCHEMAS)} has no schema. Give {listing(SCHEMAS)}.")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **SCHEMAS[kind]()}


def _make_repository(path: Path) -> None:
    stream = ""
    for day, (message, files) in enumerate(_history()):
        stream += "commit refs/heads/main\n"
        stream += f"committer evoshard <evoshard@localhost> {_FIRST_COMMIT + day * 86400} +0000\n"
        stream += f"data {len(message)}\n{message}\n"
        for name, text in files.items():
            stream += f"M 644 inline {name}\ndata {len(text)}\n{text}\n"
    path.mkdir()
    # In a git hook, GIT_DIR would send all this to the user's own repository.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    script = "git init -q && git fast-import --quiet && git checkout -qf main"
    subprocess.run(script, shell=True, cwd=path, env=env, input=stream.encode(), check=True)


def _history() -> list[tuple[str, dict[str, str]]]:
    """Each commit's message and files. All but the first mend one function, and add its test."""
    fixes = yaml.safe_load(_FIXES.read_bytes())
    bodies = {signature: wrong for signature, wrong, _, _ in fixes}

    def code() -> str:
        return "\n\n".join(f"def {head}:\n    return {body}\n" for head, body in bodies.items())

    tests = "import unittest\n\nimport shop\n\n\nclass Shop(unittest.TestCase):\n"
    tests += "    def test_import(self):\n        self.assertTrue(shop.total)\n"
    first = {"shop.py": code(), "test_shop.py": tests, ".gitignore": "__pycache__/\n"}
    commits = [("Open the shop\n", first)]
    for signature, _, right, calls in fixes:
        name = signature.partition("(")[0]
        bodies[signature] = right
        tests += f"\n    def test_{name}(self):\n"
        for arguments, result in calls.items():
            tests += f"        self.assertEqual(shop.{name}({arguments}), {result!r})\n"
        arguments, result = next(iter(calls.items()))
        message = (
            f"Correct {name}\n\nIt should work like this:\n\n"
            f"    >>> import shop\n    >>> shop.{name}({arguments})\n    {result!r}\n"
        )
        commits.append((message, {"shop.py": code(), "test_shop.py": tests}))
    return commits
