"""The wheel, as a user outside the checkout gets it."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, doc_blocks

pytestmark = pytest.mark.xdist_group("wheel")  # So that it is built once.

PLACES = {"src/evoshard": "", "flows": "flows", "tasks": "tasks", "data": "data"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of a source distribution, from a copy with nothing left from earlier builds."""
    copy = tmp_path_factory.mktemp("build") / "evoshard"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")
    for name in PLACES:
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=litter)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", copy], check=True)
    return next(copy.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    """The programs of a new virtual environment that has the wheel and its dependencies alone."""
    venv = wheel.parents[2] / "venv"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    pins = ["--constraint", ROOT / "constraints.txt"]
    subprocess.run([*uv, "pip", "install", "--python", venv, *pins, wheel], check=True)
    return venv / "bin"


def test_the_wheel_holds_every_file_of_the_tree(wheel):
    in_tree = {
        str(Path("evoshard", inside, path.relative_to(ROOT / name)))
        for name, inside in PLACES.items()
        for path in (ROOT / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("evoshard/")} == in_tree


@pytest.mark.timeout(600)
def test_the_tutorial_prints_what_it_shows_with_no_key_server_or_network(installed, tmp_path):
    """Each line of a `text` block, but for `...`, is in the output of the commands before it.

    The agent's files seed the order of `--until-decided`, so an edit to them moves that figure.
    """
    env = {
        "PATH": f"{installed}:{os.defpath}",
        "HOME": str(tmp_path),
        "HTTP_PROXY": "http://127.0.0.1:1",
        "HTTPS_PROXY": "http://127.0.0.1:1",
    }
    (tmp_path / "work").mkdir()
    shown = 0
    for language, text in doc_blocks(ROOT / "docs/tutorial.md"):
        if language == "sh":
            script = ["bash", "-ec", f"exec 2>&1\n{text}"]
            done = subprocess.run(script, cwd="work", env=env, stdout=subprocess.PIPE, text=True)
            assert done.returncode == 0, text + done.stdout
            assert not re.search("Traceback|Warning|Flow run", done.stdout), done.stdout
        elif language == "text":
            shown += 1
            for piece in re.split(r"\n|\.\.\.", text):
                assert " ".join(piece.split()) in " ".join(done.stdout.split()), done.stdout
    assert shown >= 5
