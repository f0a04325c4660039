"""A Harbor task, as its folder describes it."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.stored import digest
from evoshard.files.text import read_text
from evoshard.sandboxes.base import Recipe
from evoshard.suites.base import Instance
from evoshard.suites.harbor import variables
from evoshard.suites.harbor.folders import MAX_UPLOAD_BYTES, Folder
from evoshard.suites.harbor.settings import Settings

MAX_INSTRUCTION_BYTES = 16 << 20
# A canary marks the text so that it stays out of training data, and is not for the agent.
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.I)
_UNSUPPORTED_FILES = {
    "environment/docker-compose.yaml": "compose services (docker-compose.yaml)",
    "trajectory.json": "an earlier conversation (trajectory.json)",
}


@dataclass(frozen=True, kw_only=True)
class HarborTask(Instance):
    settings: Settings
    environment: Folder
    tests: Folder
    solution: Folder
    unsupported: tuple[str, ...]

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.content()

    def content(self, *, former: bool = False) -> str:
        """A digest of what makes it this task. With `former`, as format 1 took it."""
        folders = self.environment, self.tests, self.solution
        digests = [(each.former() if former else each).digest for each in folders]
        return digest(self.settings.behaviour(), digests)

    @property
    def group(self) -> tuple[str, ...]:
        return (self.image or "",)

    @property
    def has_gold(self) -> bool:
        return "solve.sh" in self.solution.names


def task_folders(path: Path) -> list[Path]:
    """The folder itself if it is a task, else the tasks in it. Empty if there are none."""
    if (path / "task.toml").is_file():
        return [path]
    if not (found := {each.parent for each in path.glob("*/task.toml")}):
        return []
    # One that has lost its task.toml has to be named, and not dropped from the count.
    return sorted(found | {each.parent for each in path.glob("*/instruction.md")})


def read_task(folder: Path) -> HarborTask:
    settings = Settings.read(folder / "task.toml")
    unsupported = settings.unsupported()
    unsupported += [what for name, what in _UNSUPPORTED_FILES.items() if (folder / name).exists()]
    root = folder.resolve()
    environment = Folder(root / "environment", ignoring=False)
    tests, solution = (Folder(root / name, ignoring=True) for name in ("tests", "solution"))
    image, recipe = settings.environment.docker_image, None
    if not image and (environment.root / "Dockerfile").is_file():
        seconds = settings.environment.build_timeout_sec
        recipe = Recipe(environment.root, environment.digest, seconds, environment.check)
        image = recipe.image
    if not unsupported:
        _check(folder, image, tests)
        uploaded = [tests, solution] + [environment] * ("Dockerfile" not in environment.names)
        _check_uploads(root, uploaded)
    task = HarborTask(
        id=root.name if folder.name in ("", "..") else folder.name,
        repo=str(settings.metadata.get("category") or "harbor"),
        place=str(folder),
        collect="sandbox",
        secret_names=tuple(filter(variables.is_given, settings.variables_asked_for())),
        difficulty=str(settings.metadata.get("difficulty") or ""),
        statement="" if settings.steps else _instruction(folder / "instruction.md"),
        image=image or None,
        workdir=settings.environment.workdir,
        recipe=recipe,
        agent_timeout=settings.agent.timeout_sec,
        test_timeout=settings.verifier.timeout_sec,
        agent_is_online=settings.is_online(settings.agent),
        settings=settings,
        environment=environment,
        tests=tests,
        solution=solution,
        unsupported=tuple(unsupported),
    )
    task.fingerprint  # noqa: B018 (From here on, a change to its files is noticed.)
    return task


def _check(folder: Path, image: str, tests: Folder) -> None:
    if not image:
        raise Refused(
            f"{folder} has no environment/Dockerfile. Add one, or set docker_image under "
            "[environment] in its task.toml."
        )
    if "test.sh" not in tests.names:
        raise Refused(f"{folder} has no tests/test.sh, or its .harborignore hides it. Add one.")


def _check_uploads(root: Path, folders: Sequence[Folder]) -> None:
    for folder in folders:
        if not folder.root.resolve().is_relative_to(root):
            raise Refused(f"{folder.root} is a link that leaves its task. Put a copy in its place.")
        if folder.size > MAX_UPLOAD_BYTES:
            raise Refused(f"{folder.root} holds over 1 GiB. Put the large files in the image.")


def _instruction(path: Path) -> str:
    if not path.resolve().is_relative_to(path.parent.resolve()):
        raise Refused(f"{path} is a link that leaves its task. Put a copy in its place.")
    lines = read_text(path, MAX_INSTRUCTION_BYTES).split("\n")
    start = next((n for n, line in enumerate(lines) if not _CANARY.fullmatch(line.strip())), None)
    return "" if start is None else re.sub(r"\A\s*\n", "", "\n".join(lines[start:]))
