"""Fills a folder by way of micromamba, uv and npm, for this machine's platform or another."""

import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, cast

from uv import find_uv_bin

from evoshard.errors import Fault, Refused
from evoshard.files import archives
from evoshard.files.stored import digest
from evoshard.files.text import last_lines
from evoshard.installs.built import Lock, platform_of
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import MOUNTS
from evoshard.suites.tree import Tree

Platform = Literal["linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"]
HOST = cast(Platform, platform_of(platform.system(), platform.machine()))

_TARGETS = {  # As conda, uv and npm name each.
    "linux/amd64": ("linux-64", "x86_64-manylinux_2_28", "x64"),
    "linux/arm64": ("linux-aarch64", "aarch64-manylinux_2_28", "arm64"),
    "darwin/amd64": ("osx-64", "x86_64-apple-darwin", "x64"),
    "darwin/arm64": ("osx-arm64", "aarch64-apple-darwin", "arm64"),
}
_GLIBC = "2.28"
"""The newest that a package may ask for, whatever this machine has."""
_PYTHON = "python=3.12"
_STEP_SECONDS = 1800
_OUR_ENVIRONMENT = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX")
_ONLY_FOR_BUILDING = ("include", "conda-meta", "share/man", "share/doc", "lib/*.a")


def split_local(spec: str) -> tuple[Path | None, str]:
    """The path and the extras of a located spec that is a path."""
    found = re.fullmatch(r"(/.*?)(\[[^/]*\])?", spec)
    return (Path(found[1]), found[2] or "") if found else (None, "")


class PackageFile:
    """A wheel or a tarball, read once and offered as a Tree offers a folder."""

    def __init__(self, path: Path) -> None:
        try:
            self._packed = archives.of({path.name: path.read_bytes()})
        except OSError as error:
            raise Refused(f"install: {path} cannot be read ({error.strerror}). Check it.") from None
        self.digest = digest(self._packed)

    def archive(self) -> bytes:
        return self._packed


class Installer:
    """Each step adds to `packages`, and to `programs` those of the packages that were named."""

    def __init__(
        self,
        folder: Path,
        work: Path,
        platform: Platform,
        sources: Mapping[Path, Tree | PackageFile],
        lock: Lock | None,
    ) -> None:
        self.packages: dict[str, str] = {}
        self.programs: list[Path] = []
        self.npm_lock = lock.npm_lock if lock else ""
        self._folder, self._env, self._work = folder, folder / "env", work
        self._platform, self._is_native = platform, platform == HOST
        self._sources, self._pins = sources, lock.packages if lock else {}
        self._log = folder.with_suffix(".log")
        self._log.write_bytes(b"")

    def conda(self, specs: Sequence[str], *, with_node: bool) -> None:
        named = {_name(spec.rpartition("::")[2]) for spec in specs}
        interpreters = [_PYTHON, "nodejs"] if with_node else [_PYTHON]
        needed = [each for each in interpreters if _name(each) not in named]
        self._run(
            *("micromamba", "create", "--yes", "--always-copy", "--no-pyc", "--prefix", self._env),
            # Where a package has its own path built in, that is the one in a container.
            *("--relocate-prefix", f"{MOUNTS}/{self._folder.name}/env"),
            *("--platform", _TARGETS[self._platform][0]),
            *("--override-channels", "--channel", "conda-forge"),
            *specs,
            *needed,
            *self._pinned("conda"),
            CONDA_OVERRIDE_GLIBC=_GLIBC,
            MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY="false",
        )
        for path in sorted(self._env.glob("conda-meta/*.json")):
            package = json.loads(path.read_bytes())
            self.packages[f"conda:{package['name']}"] = f"{package['version']}={package['build']}"
            if _name(package["name"]) in named - {"python", "nodejs"}:
                files = (self._env / name for name in package["files"])
                self.programs += [file for file in files if file.parent == self._env / "bin"]

    def pip(self, specs: Sequence[str]) -> None:
        if not specs:
            return
        requirements = [self._requirement(spec) for spec in specs]
        version = ".".join(self.packages["conda:python"].split(".")[:2])
        site = self._env / f"lib/python{version}/site-packages"
        pins = self._work / "constraints.txt"
        pins.write_text("\n".join(self._pinned("pip")))
        elsewhere = ("--target", site, "--python-version", version)
        self._run(
            *(find_uv_bin(), "pip", "install", "--python", self._python, "--link-mode", "copy"),
            *("--python-platform", _TARGETS[self._platform][1]),
            *(("--constraints", pins) if self._pins else ()),
            *(("--prefix", self._env) if self._is_native else elsewhere),
            *requirements,
        )
        named = set(map(_name, requirements))
        for package in importlib.metadata.distributions(path=[str(site)]):
            if (package.read_text("INSTALLER") or "").strip() != "uv":
                continue
            origin = json.loads(package.read_text("direct_url.json") or "{}")
            commit = origin.get("vcs_info", {}).get("commit_id", "")
            self.packages[f"pip:{_name(package.name)}"] = f"{package.version} {commit}".strip()
            if _name(package.name) in named or origin.get("url", "") in map(_url, specs):
                files = (Path(os.path.normpath(site / name)) for name in package.files or ())
                self.programs += [f for f in files if f.parent in (self._env / "bin", site / "bin")]

    def npm(self, specs: Sequence[str]) -> None:
        if not specs:
            return
        root, tools = self._folder / "npm", self._env / "bin"
        root.mkdir()
        npm: list[str | Path] = ["npm"]
        path = os.get_exec_path()
        if self._is_native:  # Else the install's own Node would not run here.
            npm, path = [tools / "node", tools / "npm"], [str(tools), *path]
        given = []
        for number, spec in enumerate(specs):
            if local := split_local(spec)[0]:  # By a relative path, so that the lock fits anywhere.
                copy = self._copy(local, root / "sources" / str(number))
                spec = f"./{copy.relative_to(root)}"
            given.append(spec)
        lock_file, manifest = root / "package-lock.json", {"name": "agent"}
        if self.npm_lock:
            lock_file.write_text(self.npm_lock)
            manifest = json.loads(self.npm_lock)["packages"][""]
        (root / "package.json").write_text(json.dumps(manifest))
        system, cpu = self._platform.partition("/")[0], _TARGETS[self._platform][2]
        self._run(
            *npm,
            *(["ci"] if self.npm_lock else ["install", *given]),
            *("--install-links", "--no-audit", "--no-fund", "--no-update-notifier"),
            *("--package-lock", "--omit-lockfile-registry-resolved"),
            *(f"--os={system}", f"--cpu={cpu}"),
            *(["--libc=glibc"] if system == "linux" else []),
            cwd=root,
            PATH=os.pathsep.join(path),
        )
        shutil.rmtree(root / "sources", ignore_errors=True)
        self.npm_lock = lock_file.read_text()
        locked = json.loads(self.npm_lock)["packages"]
        named = locked.pop("")["dependencies"]
        for place, package in locked.items():
            name = place.removeprefix("node_modules/")
            if (root / place).exists():  # The lock lists those of other platforms too.
                self.packages[f"npm:{name}"] = package.get("version", "")
            if name in named:
                self.programs += [root / "node_modules/.bin" / b for b in package.get("bin", ())]

    def ready(self, source: Path | None) -> None:
        if not source:
            return
        copy = self._copy(source, self._folder / "folder")
        files = (copy / "bin" if (copy / "bin").is_dir() else copy).iterdir()
        if not (found := [f for f in files if f.is_file() and f.stat().st_mode & 0o100]):
            raise Refused(
                f"install: folder: {source} has no program, in bin or at its top. "
                "Make one executable with chmod +x."
            )
        self.programs += found

    def finish(self) -> None:
        """Compile the Python files, which a read-only mount would have to do at every start."""
        for pattern in _ONLY_FOR_BUILDING:
            for path in self._env.glob(pattern):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        if self._is_native:
            compiling = ["-I", "-m", "compileall", "-qq", "-j0", "-x", "/(idlelib|tests)/"]
            # Packages ship files that are not meant to compile, so the status says nothing.
            subprocess.run(
                [self._python, *compiling, "-s", self._folder, self._env / "lib"],
                capture_output=True,
                check=False,
            )

    @property
    def _python(self) -> Path:
        return self._env / "bin/python" if self._is_native else Path(sys.executable)

    def _pinned(self, tool: str) -> list[str]:
        pins = (
            (*name.split(":", 1), version.partition(" ")[0]) for name, version in self._pins.items()
        )
        return [f"{name}=={version}" for kind, name, version in pins if kind == tool]

    def _requirement(self, spec: str) -> str:
        """A project is built in a copy, since what a build leaves behind would change its key."""
        path, extras = split_local(spec)
        if not path:
            return spec
        work = Path(tempfile.mkdtemp(dir=self._work))
        wheel = self._copy(path, work / "source")
        if wheel.suffix != ".whl":
            build = (find_uv_bin(), "build", "--wheel", "--python", self._python)
            # The copy has no history from which a version could be taken.
            version = {"SETUPTOOLS_SCM_PRETEND_VERSION": "0"} if path.is_dir() else {}
            self._run(*build, "--out-dir", work, wheel, cwd=self._work, **version)
            [wheel] = work.glob("*.whl")
        return f"{wheel.name.partition('-')[0]}{extras} @ {wheel.as_uri()}"

    def _copy(self, path: Path, target: Path) -> Path:
        """Exactly what the key was taken of. Returns the copy of the folder, or of the file."""
        try:
            packed = self._sources[path].archive()
        except Fault:
            raise Refused(f"install: {path} changed while it was read. Start again.") from None
        target.mkdir(parents=True, exist_ok=True)
        for entry in archives.unpack(packed):
            if entry.type == tarfile.DIRTYPE:
                (target / entry.name).mkdir(exist_ok=True)
            elif entry.type == tarfile.SYMTYPE:
                # What it leads to would be neither in the key nor in the sandbox.
                if not (real := Path(os.path.realpath(path / entry.name))).is_relative_to(path):
                    raise Refused(
                        f"install: {path / entry.name} is a link that leads out of {path}. "
                        "Put the file itself there, or remove the link."
                    )
                (target / entry.name).symlink_to(os.path.relpath(real, (path / entry.name).parent))
            else:
                (target / entry.name).write_bytes(entry.content)
                (target / entry.name).chmod(entry.mode)
        return target if path.is_dir() else target / path.name

    def _run(self, *command: str | Path, cwd: Path | None = None, **env: str) -> None:
        tool = "npm" if Path(command[0]).name == "node" else Path(command[0]).name
        inherited = {k: v for k, v in os.environ.items() if k not in _OUR_ENVIRONMENT}
        try:
            done = subprocess.run(
                command,
                cwd=cwd or self._work,
                env=inherited | {"NO_COLOR": "1"} | env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_STEP_SECONDS,
                check=False,
            )
            output, cause = done.stdout, "failed" if done.returncode else ""
        except subprocess.TimeoutExpired as late:
            output, cause = late.stdout or b"", f"took over {_STEP_SECONDS // 60} minutes"
        except FileNotFoundError:
            raise Refused(f"install: needs {tool}. Install it, and put it on the PATH.") from None
        text = Secrets().hidden(output.decode(errors="replace"))
        with self._log.open("a", encoding="utf-8") as log:
            log.write(text)
        if cause:
            raise Refused(
                f"install: {tool} {cause}. Correct the packages, and start again. "
                f"Its log, {self._log}, ends:\n{last_lines(text)}"
            )


def _name(spec: str) -> str:
    """A package's name, in the one spelling of all that mean it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", spec, maxsplit=1)[0]).lower()


def _url(spec: str) -> str:
    """The address of a requirement that is nothing but one, as an installed package records it."""
    return re.sub(r"^git\+|@[^/]*$|#.*", "", spec)
