"""Images and rows in FeatureBench's shape, for the tests and for benchmarks/featurebench.py."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from evoshard.data import DEMO
from evoshard.files.stored import digest

SITE = "/opt/miniconda3/envs/testbed/lib/python3.9/site-packages"
# FeatureBench passes --timeout to pytest, and level 2 builds a wheel.
TOOLS = ("pytest==7.4.4", "pytest-timeout==2.1.0", "setuptools==68.0.0", "wheel==0.41.3")
SETUP = (
    "from setuptools import setup, find_packages\n"
    'setup(name="agent_code", version="0.1", packages=find_packages())\n'
)
SETTINGS = {
    "test_cmd": "pytest -rA --tb=short --color=no",
    "timeout_run": 600,
    "timeout_one": 60,
    "docker_specs": {
        "run_args": {"cuda_visible_num": None, "shm_size": None, "cap_add": []},
        # With this, `pip install .` needs no network.
        "custom_docker_args": ["-e PIP_NO_BUILD_ISOLATION=0", "-ee PIP_NO_INDEX=1"],
    },
}

_FINISH = f"""
rm -rf {SITE}/{{setuptools,wheel}}*
cp -r /in/tools/. {SITE}
printf '#!/bin/sh\\nexec python -m pytest "$@"\\n' >{SITE}/../../../bin/pytest
printf '#!/bin/sh\\nexec python -m pip "$@"\\n' >{SITE}/../../../bin/pip
chmod +x {SITE}/../../../bin/{{pytest,pip}}
mkdir -p /opt/miniconda3/etc/profile.d
cp /opt/miniconda3/bin/activate /opt/miniconda3/etc/profile.d/conda.sh
cp -r /testbed/ /root/my_repo/
echo 'source /opt/miniconda3/etc/profile.d/conda.sh && conda activate testbed' >~/.bashrc
# Leave the tools' bytecode, which each container would otherwise compile anew.
source ~/.bashrc; cd /tmp
python -c 'import setuptools, wheel.bdist_wheel, pip._internal.commands.install'
pytest -q -p no:cacheprovider --collect-only /tmp || true
"""


def run(*command, cwd=None, stdin=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, input=stdin, capture_output=True)
    assert done.returncode == 0, (command, done.stdout[-800:], done.stderr[-800:])
    return done.stdout.decode()


def build_image(parent, name, script="", project=None, tools=TOOLS):
    """Finish an image as FeatureBench does. `project` is at /in/project while `script` runs."""
    files = sorted(path for path in project.rglob("*.py")) if project else []
    content = [(str(path.relative_to(project)), path.read_bytes()) for path in files]
    image = f"rebuilt/featurebench-{name}:{digest(parent, script, _FINISH, content, tools)[:8]}"
    if run("docker", "images", "-q", image):
        return image
    with tempfile.TemporaryDirectory() as given:
        if project:
            shutil.copytree(project, Path(given, "project"), ignore=shutil.ignore_patterns(".git"))
        wanted = ["--no-deps", "--only-binary=:all:", "--python-version=3.9", *tools]
        run(sys.executable, "-m", "pip", "install", "-q", "--target", f"{given}/tools", *wanted)
        options = ["--network=none", "-v", f"{given}:/in:ro"]
        box = run("docker", "create", *options, parent, "bash", "-ec", script + _FINISH).strip()
        try:
            run("docker", "start", "-a", box)
            run("docker", "commit", "-c", 'CMD ["bash"]', "-c", "WORKDIR /testbed", box, image)
        finally:
            run("docker", "rm", "-f", box)
    return image


def git_diff(before, after):
    """What `git diff` prints for two sets of files, each a mapping from path to content."""
    with tempfile.TemporaryDirectory() as folder:
        run("git", "init", "-q", cwd=folder)
        trees = []
        for files in (before, after):
            run("git", "rm", "-rqf", "--ignore-unmatch", ".", cwd=folder)
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                data = content if isinstance(content, bytes) else content.encode()
                Path(folder, name).write_bytes(data)
            run("git", "add", "-Af", cwd=folder)
            trees.append(run("git", "write-tree", cwd=folder).strip())
        return run("git", "diff-tree", "-p", "-M", "--binary", *trees, cwd=folder)


def row(name, image, repo, hidden, *, patch="", test_patch, open_tests=(), **settings):
    """A row with FeatureBench's columns. With no `patch` it is of level 2."""
    return {
        "instance_id": f"{repo.replace('/', '__')}.0a1b2c3d.{name}.lv{1 if patch else 2}",
        "patch": patch,
        "test_patch": test_patch,
        "FAIL_TO_PASS": [hidden],
        "PASS_TO_PASS": list(open_tests),
        "image_name": image,
        "repo": repo,
        "base_commit": "0a1b2c3d" * 5,
        "problem_statement": "Put the missing feature back.",
        "repo_settings": json.dumps(SETTINGS | settings),
    }


class Ledger:
    """The demo's ledger as a FeatureBench project, with every leftover that we know of."""

    HIDDEN, OPEN = "tests/test_feature.py", "tests/test_version.py"
    _LEFTOVERS = f"""
    source ~/.bashrc; cp -r /in/project /testbed; cd /testbed
    echo /testbed >{SITE}/testbed.pth
    git init -q; git add -A; git commit -qm 'The whole project'; git gc -q
    python -m compileall -q .; python -m compileall -qb ledger/book.py
    mkdir -p build/lib dist /root/.cache/pip /opt/miniconda3/pkgs/ledger /srv/old
    cp -r ledger build/lib; cp -r ledger tests /srv/old; cp ledger/book.py ledger/book.py.orig
    for archive in dist/ledger.tar.gz /root/.cache/pip/1 /opt/miniconda3/pkgs/ledger/1; do
        tar -cf $archive ledger
    done
    """

    def __init__(self, folder):
        source = DEMO / "ledger"
        files = (path for path in (source / "repo").rglob("*.py"))
        self.files = {str(path.relative_to(source / "repo")): path.read_text() for path in files}
        self.files[self.HIDDEN] = (source / "hidden/hidden_tests/test_ledger.py").read_text()
        self.files[self.OPEN] = "import ledger\n\n\ndef test_book():\n    assert ledger.Book\n"
        self._folder = folder
        self._write()
        self.image = build_image("rebuilt/base", "ledger", self._LEFTOVERS, folder)

    def without(self, *fixes):
        """The project's files, with these fixes of the demo taken out."""
        for fix in fixes:
            patch = (DEMO / f"ledger/fixes/{fix}.patch").read_bytes()
            run("git", "apply", "-R", cwd=self._folder, stdin=patch)
        files = {name: (self._folder / name).read_text() for name in self.files}
        self._write()
        return files

    def level_1(self, *fixes, **settings):
        return row(
            "-".join(fixes),
            self.image,
            "demo/ledger",
            self.HIDDEN,
            patch=git_diff(self.files, self.without(*fixes)),
            test_patch=git_diff({self.HIDDEN: self.files[self.HIDDEN]}, {}),
            open_tests=[self.OPEN],
            **settings,
        )

    def level_2(self):
        test = self.files[self.HIDDEN]
        pointed = test.replace("from ledger import", "from agent_code import")
        patch = git_diff({self.HIDDEN: test}, {self.HIDDEN: pointed})
        return row("whole", self.image, "demo/ledger", self.HIDDEN, test_patch=patch)

    def package(self, *lacking):
        """An answer at level 2."""
        files = {
            name.replace("ledger/", "agent_code/"): text.replace("from ledger", "from agent_code")
            for name, text in self.without(*lacking).items()
            if name.startswith("ledger/")
        }
        return git_diff({}, files | {"setup.py": SETUP})

    def _write(self):
        for name, text in self.files.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(text)
