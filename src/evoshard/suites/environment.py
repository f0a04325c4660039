"""What `setup` and `dockerfile` make: an image, or a folder for the local sandbox.

Commits with the same dependency files share one. It is built from the commit at which those files
last changed, so it holds nothing that is later than any task that uses it.
"""

import functools
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from evoshard.errors import BuildFailed
from evoshard.files import archives, atomic
from evoshard.files.stored import digest, home
from evoshard.files.text import last_lines
from evoshard.progress import listener
from evoshard.sandboxes.base import ACTIVATE, Recipe
from evoshard.sandboxes.local import LocalSandbox
from evoshard.suites.base import COMMIT_INDEX
from evoshard.suites.commands import strictly
from evoshard.suites.commits import CommitTree
from evoshard.suites.tree import Tree

BUILD_SECONDS = 3600.0
_COPY = "/tmp/evoshard-code"

DEPENDENCY_FILES = (
    *("*requirements*.txt", "*requirements*.in", "requirements/*", "constraints*.txt", "Pipfile"),
    *("pyproject.toml", "setup.py", "setup.cfg", "environment.y*ml", "*.lock", "*-lock.*"),
    *("package.json", "go.mod", "go.sum", "Cargo.toml", "Gemfile", "*.gemspec", "composer.json"),
    *("pom.xml", "*.gradle", "*.gradle.kts", "*.versions.toml", "build.sbt", "*.csproj", "mix.exs"),
    *("cpanfile", "Makefile.PL", "conanfile.*", "vcpkg.json", "Package.swift", "pubspec.yaml"),
)
_READ_BY = {"make": "[Mm]akefile", "cmake": "CMakeLists.txt", "meson": "meson.build"}

# An image may hold another version of the code, even a later one.
REMOVE_OLD_CODE = """\
if [ -e .git ]; then git -c safe.directory='*' ls-files -z | xargs -0 rm -rf --; rm -rf .git; fi
"""
TRACK_FILES = f"git init -q --template=\ngit update-index --add -z --stdin\n{COMMIT_INDEX}"
"""Bash that commits the files that standard input lists, and no others."""

# What setup makes is dated far back, so that a build tool never takes it for newer than the code.
_SET_UP = f"""\
set -eo pipefail
{REMOVE_OLD_CODE}cp -PR "$1/." .
(cd "$1" && find . ! -type d -print0) | {{
{TRACK_FILES}}}
rm -rf "$1"
git clean -ffdq
bash -c "$2"
find . -type f -exec touch -t 200101010000 {{}} +
"""


def last_change_of_dependencies(code: CommitTree, commands: str) -> CommitTree:
    """The code at that commit. Files that the commands name count as dependency files too."""
    named = set(re.findall(r"\w[\w.-]*", commands))
    named |= {file for program, file in _READ_BY.items() if program in named}
    paths = [f":(glob)**/{name}" for name in (*DEPENDENCY_FILES, *named)]
    walk = functools.partial(code.repository.text, "rev-list", "--first-parent", code.commit.hash)
    found = (walk("-1", "--", *paths) or walk("--max-parents=0")).strip()
    return CommitTree(code.repository, code.repository.commits([found])[found])


@dataclass(frozen=True)
class Environment:
    files: Tree | CommitTree | None
    """The code that it is built from."""
    dockerfile: str | None
    """Its text, or `FROM` the task's image. None if there is no image to build."""
    setup: str | None
    workdir: str

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.files and self.files.digest, self.dockerfile, self.setup, self.workdir)

    @functools.cached_property
    def recipe(self) -> Recipe | None:
        if not self.dockerfile:
            return None
        folder = home() / "environments" / f"image-{self.digest[:24]}"

        def before_build() -> None:
            self._announce()
            atomic.fill_cache(folder, self._write_context)

        return Recipe(folder, self.digest, BUILD_SECONDS, before_build)

    def _write_context(self, folder: Path) -> None:
        """Write the files that the image is built from."""
        files = {"Dockerfile": f"{self.dockerfile}\n"}
        if self.setup:
            script = ACTIVATE + strictly(self.setup)
            run = _bash(_SET_UP, _COPY, script) if self.files else _bash(script)
            files[".evoshard-setup"] = f'rm "$0"; {run}'
            files["Dockerfile"] += (
                f"USER root\nWORKDIR {self.workdir}\nCOPY . {_COPY}/\n"
                f'RUN ["bash", "{_COPY}/.evoshard-setup"]\n'
            )
        self._unpack(folder)
        (folder / ".dockerignore").unlink(missing_ok=True)
        for name, text in files.items():
            atomic.write(folder / name, text.encode())  # It does not follow a link.

    def _announce(self) -> None:
        commit = self.files.commit.hash[:10] if isinstance(self.files, CommitTree) else None
        listener().notice(f"Building an environment{f' from {commit}' if commit else ''}.")

    def _unpack(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if self.files:
            archives.extract(self.files.archive(), folder)

    def enter(self, sandbox: LocalSandbox) -> Path:
        """Give a local sandbox what setup made, after running that if no one has yet.

        Returns the folder that setup ran in.
        """
        key = digest(self.digest, sandbox.environment(""))[:24]
        folder = (home() / "environments" / f"local-{key}").absolute()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not (folder / "done").exists():
                self._set_up(folder, sandbox)
        sandbox.use_virtualenv(folder / "venv")
        sandbox.chore("copy what setup made", f"cp -pPR {shlex.quote(str(folder))}/repo/. .")
        return (folder / "repo").resolve()

    def _set_up(self, folder: Path, sandbox: LocalSandbox) -> None:
        self._announce()
        shutil.rmtree(folder, ignore_errors=True)
        self._unpack(folder / "code")
        # Else pip would install into the environment that the user works in.
        venv = shlex.quote(str(folder / "venv"))
        sandbox.chore("make a virtualenv", f"python -m venv {venv}")
        script = f". {venv}/bin/activate\n{strictly(self.setup or '')}"
        work = folder / "repo"
        work.mkdir()
        command = f"cd {shlex.quote(str(work))} && {_bash(_SET_UP, folder / 'code', script)}"
        done = sandbox.run(command, timeout=BUILD_SECONDS)
        if done.exit_code != 0:
            how = "timed out" if done.timed_out else f"exited with status {done.exit_code}"
            raise BuildFailed(f"The setup command {how}.\n{last_lines(done.text)}".strip())
        (folder / "done").touch()


def _bash(script: str, *arguments: object) -> str:
    return shlex.join(["bash", "-c", script, "bash", *map(str, arguments)])
