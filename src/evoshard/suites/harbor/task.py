"""A Harbor task, as its folder describes it."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evoshard.errors import Refused
from evoshard.files.archives import pack
from evoshard.files.stored import digest
from evoshard.files.text import MAX_FILE_BYTES, MAX_SETTINGS_BYTES, read_text, size
from evoshard.sandboxes.base import Recipe
from evoshard.sandboxes.specs import Services
from evoshard.store.layout import is_results_folder
from evoshard.suites.base import Identity, Instance
from evoshard.suites.harbor import artifacts, compose, variables
from evoshard.suites.harbor.compose import ComposeFile
from evoshard.suites.harbor.folders import Folder
from evoshard.suites.harbor.settings import Settings, StepTable

# A canary marks the text so that it stays out of training data, and is not for the agent.
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.I)


@dataclass(frozen=True, kw_only=True)
class HarborTask(Instance):
    """A task, one of its steps, or the container of a separate verifier."""

    settings: Settings
    environment: Folder
    """Defines its container."""
    compose: ComposeFile | None
    tests: Folder
    solution: Folder
    unsupported: tuple[str, ...]
    task_steps: tuple["HarborTask", ...] = ()
    separate_verifier: "HarborTask | None" = None
    is_verifier: bool = False
    step: StepTable | None = None
    step_files: Folder | None = None
    """They go into the work folder before the step."""
    shared_tests: Folder | None = None
    """For a step, those of its task, which lie under its own."""

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of what makes it this task."""
        folders = [self.environment, self.tests, self.solution, self.step_files, self.shared_tests]
        folders += list(self.compose.folders.values())[1:] if self.compose else []
        digests = [each.digest for each in folders if each]
        for part in filter(None, [*self.task_steps, self.separate_verifier]):
            digests.append(digest(part.statement, part.fingerprint))
        return digest(self.settings.behaviour(), digests)

    def earlier(self, *, former: bool) -> Identity:
        """Its part in the digest of a run that began when steps and services were not read.

        With `former`, as format 1 took it.
        """
        folders = self.environment, self.tests, self.solution
        digests = [(each.former() if former else each).digest for each in folders]
        image = self.settings.environment.docker_image
        if not image and "Dockerfile" in self.environment.names:
            image = Recipe.PREFIX + self.environment.digest[:24]
        statement = "" if self.task_steps else self.statement
        content = digest(self.settings.behaviour()[:6], digests)
        return Identity(self.id, statement, b"", image, content)

    @property
    def parts(self) -> list["HarborTask"]:
        """Itself, its steps and their verifiers."""
        inner = filter(None, [*self.task_steps, self.separate_verifier])
        return [self, *(each for part in inner for each in part.parts)]

    @property
    def group(self) -> tuple[str, ...]:
        return (self.image or "",)

    @property
    def has_gold(self) -> bool:
        """As in Harbor, a step that has no solution is one in which nothing is done."""
        return any("solve.sh" in each.solution.names for each in self.task_steps or [self])

    @property
    def has_tests_built_in(self) -> bool:
        return self.is_verifier and self.tests is self.environment

    @property
    def sends_environment(self) -> bool:
        """Whether that folder defines no image, and is copied into the work folder."""
        names = self.environment.names
        is_data = bool(names) and names.isdisjoint({"Dockerfile", compose.FILE})
        return is_data and not self.has_tests_built_in

    @property
    def services(self) -> Services | None:
        if not self.compose or self.compose.is_plain:
            return None
        return Services(
            file=self.compose.path,
            document=self.compose.document,
            files=self.compose.files,
            seconds=self.settings.environment.build_timeout_sec,
            has_limits=not all(each.online for each in self.settings.networks()),
        )

    def packed_tests(self) -> bytes | None:
        """None unless they are copied into its own container."""
        if self.separate_verifier or self.has_tests_built_in:
            return None
        folders = filter(None, [self.shared_tests, self.tests])
        return pack({entry.name: entry for each in folders for entry in each.entries()}.values())

    def variables(self) -> list[Mapping[str, str]]:
        """The tables whose variables a trial needs, whoever its agent is."""
        found: list[Mapping[str, str]] = []
        for settings in (each.settings for each in self.parts):
            found += [settings.environment.env, settings.verifier.env]
            found += (variables.in_headers(e.headers) for e in settings.environment.mcp_servers)
        return found

    def variables_asked_for(self) -> list[str]:
        names = set(variables.asked_for(*self.variables(), self.settings.solution.env))
        return sorted(names.union(*(each.compose.asked for each in self.parts if each.compose)))


def task_folders(path: Path, *, deep: bool = False) -> list[Path]:
    """The folder itself if it is a task, else the tasks in it. Empty if there are none.

    With `deep` they may lie at any depth, but not in a task or in a hidden folder.
    """
    if (path / "task.toml").is_file():
        return [path]
    found = {each.parent for each in path.glob("*/task.toml")}
    # One that has lost its task.toml has to be named, and not dropped from the count.
    found |= {each.parent for each in path.glob("*/instruction.md") if found}
    for folder in set(path.glob("*/")) - found if deep else ():
        if not (folder.name.startswith(".") or folder.is_symlink() or is_results_folder(folder)):
            found.update(task_folders(folder, deep=True))
    return sorted(each for each in found if not _is_template(each))


def _is_template(folder: Path) -> bool:
    """A repository may hold the pattern from which its tasks are made."""
    has_statement = (folder / "instruction.md").exists() or (folder / "steps").exists()
    return "template" in folder.name.lower() and not has_statement


def read_task(folder: Path, instance_id: str = "") -> HarborTask:
    settings, root = Settings.read(folder / "task.toml"), folder.resolve()
    tests, solution = (Folder(root / name, ignoring=True) for name in ("tests", "solution"))
    servers = settings.environment.mcp_servers
    task = HarborTask(
        id=instance_id or (root.name if folder.name in ("", "..") else folder.name),
        repo=str(settings.metadata.get("category") or "harbor"),
        place=str(folder),
        collect="sandbox",
        difficulty=str(settings.metadata.get("difficulty") or ""),
        statement="",
        mcp_servers=tuple(
            each
            if variables.lack(variables.in_headers(each.headers))
            else each.model_copy(update={"headers": variables.resolved_headers(each.headers)})
            for each in servers
        ),
        settings=settings,
        environment=Folder(root / "environment", ignoring=False),
        compose=None,
        tests=tests,
        solution=solution,
        unsupported=(),
    )
    task = _with_container(task)
    if steps := tuple(_step(task, each) for each in settings.steps):
        task = dataclasses.replace(
            task,
            task_steps=steps,
            statement="\n\n".join(each.statement for each in steps),
            agent_timeout=max(each.agent_timeout or 0 for each in steps) or None,
            test_timeout=max(each.test_timeout or 0 for each in steps),
            agent_is_online=all(each.agent_is_online for each in steps),
        )
    else:
        task = _with_turn(task, folder)
    task = dataclasses.replace(
        task,
        unsupported=tuple(dict.fromkeys(name for part in task.parts for name in part.unsupported)),
        secret_names=tuple(filter(variables.is_given, task.variables_asked_for())),
    )
    if not task.unsupported:
        for part in task.parts:
            _check(part, root)
    task.fingerprint  # noqa: B018 (From here on, a change to its files is noticed.)
    return task


def _with_container(task: HarborTask) -> HarborTask:
    """With all that follows from its `environment` and the table for that."""
    table, folder = task.settings.environment, task.environment
    image, recipe, file = table.docker_image, None, None
    unsupported, networks = task.settings.unsupported(), task.settings.networks()
    if (folder.root / compose.FILE).is_file():
        file = ComposeFile(folder, Path(task.place).resolve(), table)
        image, recipe = file.main["image"], file.images.get(file.main["image"])
        unsupported += file.unsupported
        has_own = any("networks" in each for each in file.document["services"].values())
        if has_own and (len(networks) > 1 or any(each.hosts for each in networks)):
            unsupported.append("Compose's networks with an allow-list or with changing modes")
    elif not image and (folder.root / "Dockerfile").is_file():
        recipe = Recipe(folder.root, folder.digest, table.build_timeout_sec, folder.check)
        image = recipe.image
    return dataclasses.replace(
        task,
        image=image or None,
        recipe=recipe,
        workdir=table.workdir,
        compose=file,
        side_images=file.images if file else {},
        has_allow_list=any(each.hosts for each in networks),
        unsupported=tuple(unsupported),
    )


def _step(task: HarborTask, table: StepTable) -> HarborTask:
    folder = Path(task.place, "steps", table.name)
    root = folder.resolve()
    solution = Folder(root / "solution", ignoring=True)
    step = dataclasses.replace(
        task,
        settings=task.settings.of_step(table),
        step=table,
        step_name=table.name,
        step_files=Folder(root / "workdir", ignoring=False),
        shared_tests=task.tests,
        tests=Folder(root / "tests", ignoring=True),
        solution=solution if solution.root.exists() else task.solution,
    )
    return _with_turn(step, folder, task.settings)


def _with_turn(task: HarborTask, folder: Path, whole: Settings | None = None) -> HarborTask:
    """With what the agent is told, and how its work is verified. `whole` are a step's task's."""
    settings = task.settings
    unsupported = task.unsupported
    if (folder / "trajectory.json").exists():
        unsupported += ("an earlier conversation (trajectory.json)",)
    task = dataclasses.replace(
        task,
        statement=_instruction(folder / "instruction.md"),
        agent_timeout=settings.agent.timeout_sec,
        test_timeout=settings.verifier.timeout_sec,
        agent_is_online=settings.is_online(settings.agent),
        unsupported=unsupported,
    )
    if not settings.verifier.is_separate:
        return task
    task = dataclasses.replace(
        task, collect=tuple(each.source for each in artifacts.wanted(settings.artifacts))
    )
    return dataclasses.replace(task, separate_verifier=_verifier(task, whole or settings))


def _verifier(task: HarborTask, whole: Settings) -> HarborTask:
    """Its image is the nearest that the tests have, which then holds them, or else the agent's."""
    choices = [(task.step.verifier.environment, task.tests)] if task.step else []
    choices.append((whole.verifier.environment, task.shared_tests or task.tests))
    settings = task.settings.of_verifier(whole.environment.docker_image)
    verifier = dataclasses.replace(task, settings=settings, is_verifier=True, step_files=None)
    for table, tests in choices:
        image = table.docker_image if table else ""
        if image or any((tests.root / name).is_file() for name in ("Dockerfile", compose.FILE)):
            context = Folder(tests.root, ignoring=False)
            settings = task.settings.of_verifier(image)
            verifier = dataclasses.replace(
                verifier, settings=settings, environment=context, tests=context, shared_tests=None
            )
            break
    verifier = _with_container(verifier)
    given = filter(
        variables.is_given, {*task.variables_asked_for(), *verifier.variables_asked_for()}
    )
    return dataclasses.replace(verifier, secret_names=tuple(sorted(given)))


def _check(task: HarborTask, root: Path) -> None:
    if not task.image:
        raise Refused(
            f"{task.place} has no environment/Dockerfile. Add one, or set docker_image under "
            "[environment] in its task.toml."
        )
    known = task.compose.document["services"] if task.compose else [Services.MAIN]
    named = [each.service for each in task.settings.verifier.collect]
    named += [each.service for each in task.settings.artifacts if task.separate_verifier]
    if unknown := [each for each in named if each not in known]:
        raise Refused(
            f"{task.place}/task.toml collects from the service {unknown[0]}, which "
            f"environment/{compose.FILE} does not have. Correct the name."
        )
    uploaded = [
        task.solution,
        task.step_files,
        task.environment if task.sends_environment else None,
    ]
    if not (task.task_steps or task.separate_verifier or task.has_tests_built_in):
        tests = [task.tests, task.shared_tests]
        uploaded += tests
        if not any("test.sh" in each.names for each in tests if each):
            owner = f"{task.place}/steps/{task.step_name}" if task.step else task.place
            raise Refused(f"{owner} has no tests/test.sh, or its .harborignore hides it. Add one.")
    _check_uploads(root, [each for each in uploaded if each])


def _check_uploads(root: Path, folders: Sequence[Folder]) -> None:
    for folder in folders:
        if not folder.root.resolve().is_relative_to(root):
            raise Refused(f"{folder.root} is a link that leaves its task. Put a copy in its place.")
        if folder.size > MAX_FILE_BYTES:
            raise Refused(
                f"{folder.root} holds over {size(MAX_FILE_BYTES)}. Put large files in the image."
            )


def _instruction(path: Path) -> str:
    if not path.resolve().is_relative_to(path.parent.resolve()):
        raise Refused(f"{path} is a link that leaves its task. Put a copy in its place.")
    lines = read_text(path, MAX_SETTINGS_BYTES).split("\n")
    start = next((n for n, line in enumerate(lines) if not _CANARY.fullmatch(line.strip())), None)
    return "" if start is None else re.sub(r"\A\s*\n", "", "\n".join(lines[start:]))
