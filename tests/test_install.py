"""The wheel, as a user outside the checkout gets it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, records, start, write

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


def test_the_wheel_holds_every_file_of_the_tree(wheel):
    in_tree = {
        str(Path("evoshard", inside, path.relative_to(ROOT / name)))
        for name, inside in PLACES.items()
        for path in (ROOT / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("evoshard/")} == in_tree


def test_the_installed_wheel_runs_the_demo_quietly_with_no_server(wheel, tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel]
    subprocess.run(install, check=True)
    ids = write("ids.txt", "ledger-spare-cents\nroutes-too-many-hops\n")
    flags = ["--tasks", "demo", "--agent", "gold", "--ids", ids, "--out", "o"]
    process = start(
        "run",
        *flags,
        without=["PREFECT_", "DO_NOT"],
        PYTHONPATH=str(site),
        PREFECT_HOME=str(tmp_path / "prefect"),
        HTTP_PROXY="http://127.0.0.1:1",
    )
    out, err = process.communicate()
    assert err.splitlines() == ["1/2 trials, 1 resolved", "2/2 trials, 2 resolved"]
    assert "gold resolved 2 of 2 on demo" in out
    assert len(records("o")) == 2
