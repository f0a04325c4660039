"""pyproject.toml names every package that the source imports, and constraints.txt pins it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def imported():
    for folder in ("src/evoshard", "flows", "tasks"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import):
                    yield from (each.name for each in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module


def test_every_imported_package_is_declared_and_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        names(each) for name, each in project["optional-dependencies"].items() if name != "dev"
    ]
    declared = names(project["dependencies"]).union(*extras)
    modules = {each.partition(".")[0] for each in imported()}
    modules -= {"evoshard", *sys.stdlib_module_names}
    owners = packages_distributions()
    assert "prefect" in modules
    assert {each for each in modules if not names(owners.get(each, [each])) & declared} == set()
    assert declared <= names((ROOT / "constraints.txt").read_text().split())
