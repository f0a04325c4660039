"""Harbor tasks as a suite. The agent works in a Machine, and the tests run there or in another."""

import dataclasses
import io
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from weakref import WeakKeyDictionary

from evoshard.errors import Fault, Refused, listing
from evoshard.files.stored import Stored, digest
from evoshard.progress import listener
from evoshard.redaction import Secrets, is_secret
from evoshard.sandboxes.base import (
    CHORE_SECONDS,
    Completed,
    Machine,
    MachineSetup,
    Sandbox,
    SandboxSpec,
)
from evoshard.sandboxes.specs import Services
from evoshard.suites.base import Suite, Verdict
from evoshard.suites.harbor import artifacts, compose, rewards, steps, variables
from evoshard.suites.harbor.task import HarborTask, read_task
from evoshard.suites.harbor.verifier import CLEAR, Tests, Verifier

_MOST_PROBLEMS = 20
_SOLUTION_LOG = "/logs/agent/oracle.txt"
# It prints the time at which it began. What we add from then on has another date in each trial.
_SET_UP = f"""\
printf -v began '%(%s)T' -1
{CLEAR}
mkdir -p /logs/agent /logs/artifacts && chmod 777 /logs/agent /logs/artifacts
for tool in base64 cat cp cut grep head sleep tr; do
    type $tool >/dev/null
done
echo "$began"
"""
_LOOK = "[ -d /tests ] && echo yes || echo no; compgen -c || true"


class _Start(Stored):
    """A machine as it was before the agent."""

    time: int
    workdir: str
    commands: frozenset[str]
    tests: bytes
    """An archive of its /tests."""


@dataclass
class _Trial:
    start: _Start
    tests: dict[str, bytes | None]
    """By step. They are packed at once, so that an edit on the host cannot cost a paid turn."""
    task: HarborTask
    step: HarborTask
    """The one in hand, or the task."""
    remarks: str = ""
    """On what could not be collected."""


class Harbor(Suite[HarborTask]):
    grader = "Harbor verifier 1"
    _told_of_scale = False

    def __init__(self, name: str, folders: Sequence[Path]) -> None:
        super().__init__(name)
        self._folders, self._not_in_digest = folders, set[str]()
        self._trials: WeakKeyDictionary[Sandbox, _Trial] = WeakKeyDictionary()

    def load(self) -> list[HarborTask]:
        tasks, problems = [], list[str]()
        names = Counter(folder.name for folder in self._folders)
        root = os.path.commonpath([each.parent for each in self._folders] or [Path()])
        for folder in self._folders:
            try:
                longer = folder.relative_to(root).as_posix() if names[folder.name] > 1 else ""
                tasks.append(read_task(folder, longer))
            except Refused as refusal:
                problems += refusal.problems
            except OSError as error:
                problems.append(f"{folder} cannot be read ({error}). Check its files.")
            if len(problems) >= _MOST_PROBLEMS:
                break
        if problems:
            raise Refused(*problems[:_MOST_PROBLEMS])
        self.answer_paths = {
            each.root
            for task in tasks
            for part in task.parts
            for each in (part.tests, part.solution)
        }
        return tasks

    def accept_digest(self, stored: str) -> None:
        """Take on a run's digest, if an earlier version of evoshard gave that to these tasks."""
        tasks = self.instances.values()
        if stored in (digest(sorted(e.earlier(former=f) for e in tasks)) for f in (False, True)):
            self.source = self.source.model_copy(update={"digest": stored})
            self._not_in_digest = {
                e.id for e in tasks if e.fingerprint != e.earlier(former=False).content
            }

    def remarks(self, instance: HarborTask) -> list[str]:
        remarks = super().remarks(instance) + [
            f"task.toml has {key}, which is no setting and is passed over, as in Harbor."
            for key in instance.settings.unknown_keys()
        ]
        folders = {
            each.root: each
            for part in instance.parts
            for each in (part.environment, part.tests, part.solution)
        }.values()
        is_converted = any(each.is_converted for each in folders)
        if crlf := [f"{f.root.name}/{n}" for f in folders for n in f.left_crlf(is_converted)]:
            remarks.append(
                f"Windows line ends (CRLF) are left as they are in {listing(crlf, 3)}. If a "
                "checkout made them, check the task out with core.autocrlf=false."
            )
        if any(each.has_allow_list for each in instance.parts):
            remarks.append("its allowed hosts are reached only by programs that use $HTTPS_PROXY.")
        in_compose = {name for e in instance.parts if e.compose for name in e.compose.asked}
        for name in instance.variables_asked_for():
            if name in os.environ and not variables.is_given(name):
                remarks.append(
                    f"your {name} is not passed on, since {variables.ALLOWED} does not name it."
                )
            elif name in in_compose and is_secret(name) and not variables.is_given(name):
                remarks.append(f"it runs without {name}. {variables.asking(compose.FILE, [name])}")
        return remarks

    def obstacle(self, instance: HarborTask, sandbox: type[Sandbox]) -> str | None:
        if instance.unsupported:
            return (
                f"evoshard does not run {listing(instance.unsupported)}. Leave them out with --ids."
            )
        if instance.id in self._not_in_digest:
            return "they use settings that this run did not begin with. Give another --out."
        if not sandbox.has_machines:
            return "Harbor tasks need a container. Use --sandbox docker."
        if needed := {name for e in instance.parts if e.compose for name in e.compose.needed}:
            return variables.asking(compose.FILE, needed)
        if any(each.services for each in instance.parts):
            from evoshard.sandboxes.compose import MISSING, command

            if not command():
                return MISSING
        return variables.lack(*instance.variables())

    def sandbox_spec(self, instance: HarborTask, spec: SandboxSpec) -> SandboxSpec:
        settings = instance.settings
        environment = settings.environment
        main = instance.compose.main if instance.compose else {}
        memory = main.get("mem_limit") or (environment.memory_mb or 0) << 20 or None
        return dataclasses.replace(
            spec,
            network=spec.network and any(any(each) for each in settings.networks()),
            cpus=spec.cpus or main.get("cpus") or environment.cpus,
            memory_bytes=spec.memory_bytes or memory,
            setup=MachineSetup(
                user=settings.agent.user,
                env=main.get("environment", {}) | variables.resolved(environment.env),
                online=settings.is_online(environment),
                services=instance.services,
            ),
        )

    def verdict_key(self, instance: HarborTask) -> object:
        """Where the artifacts go, and its variables, such as the name of a judge's model."""
        return instance.collect, {name: os.environ[name] for name in instance.secret_names}

    def prepare(self, instance: HarborTask, sandbox: Sandbox) -> None:
        """Whatever could keep the tests from running is met here, before the agent is paid."""
        assert isinstance(sandbox, Machine)
        settings, tests = instance.settings, _packed_tests(instance)
        began = int(sandbox.chore("make the task's log folders", _SET_UP).split()[-1])
        users = {settings.agent.user}
        for each in instance.task_steps or [instance]:
            users.add(each.settings.agent.user)
            if not each.separate_verifier:
                users.add(each.settings.verifier.user)
        for user in users:
            with sandbox.acting_as(user):
                here = sandbox.run("pwd", timeout=CHORE_SECONDS)
            if here.exit_code != 0:
                who = user or "the image's user"
                raise Fault(f"No command of {instance.id} can run as {who}: {here.cause}")
        workdir = here.text.strip()
        if instance.sends_environment:
            sandbox.upload(instance.environment.archive(), workdir)
        sandbox.spare_processes()
        if check := settings.environment.healthcheck:
            with sandbox.sparing(), sandbox.acting_as(""):
                sandbox.connect(*settings.network(settings.environment))
                cause = steps.health_failure(sandbox, check)
                sandbox.connect(sandbox.online)
            if cause:
                raise Fault(f"The health check of {instance.id} keeps failing: {cause}")
        has_tests, *commands = (
            sandbox.chore("look at the image", _LOOK).decode(errors="replace").split()
        )
        original = io.BytesIO()
        if has_tests == "yes" and tests.get("") and not _is_in_tests(workdir):
            sandbox.copy_out("/tests", original.write)
        start = _Start(
            time=began, workdir=workdir, commands=frozenset(commands), tests=original.getvalue()
        )
        self._trials[sandbox] = _Trial(start, tests, instance, instance)
        if not instance.task_steps:
            sandbox.connect(*settings.network(settings.agent))

    def remember_machine(self, sandbox: Sandbox) -> bytes:
        return self._trials[sandbox].start.model_dump_json().encode()

    def resume_machine(self, instance: HarborTask, sandbox: Sandbox, remembered: bytes) -> None:
        assert isinstance(sandbox, Machine) and sandbox.spec.setup and sandbox.spec.setup.kept
        if not sandbox.spec.setup.kept.image:  # A reward there may be from the tests themselves.
            with sandbox.as_root():
                sandbox.run(CLEAR, timeout=CHORE_SECONDS)
        start = _Start.model_validate_json(remembered)
        self._trials[sandbox] = _Trial(start, _packed_tests(instance), instance, instance)

    def prepare_step(self, step: HarborTask, sandbox: Sandbox) -> Verdict | None:
        assert isinstance(sandbox, Machine)
        trial = self._trials[sandbox]
        names = [each.step_name for each in trial.task.task_steps]
        before = trial.task.task_steps[: names.index(step.step_name)]
        trial.step, workdir = step, trial.start.workdir
        if before:
            steps.clear_after(
                sandbox,
                tests=before[-1].in_place and not _is_in_tests(workdir),
                new_user=before[-1].settings.agent.user != step.settings.agent.user,
            )
        cause = steps.set_up(sandbox, step, workdir)
        if cause and not before:
            raise Fault(f"The step {step.step_name} of {step.id} cannot start. {cause}")
        return Verdict(status="unresolved", reward=0, detail=cause) if cause else None

    def conclude_steps(self, instance: HarborTask, verdicts: Sequence[Verdict]) -> Verdict | None:
        return steps.conclude(instance, verdicts)

    def solve(self, instance: HarborTask, sandbox: Sandbox, timeout: float) -> Completed:
        if not (step := self._trials[sandbox].step).has_gold:
            return Completed(0, b"This step has no solution.", False, 0)
        env = {"DEBIAN_FRONTEND": "noninteractive"} | variables.resolved(
            instance.settings.solution.env
        )
        sandbox.upload(step.solution.archive(), "/solution")
        command = f"/solution/solve.sh >{_SOLUTION_LOG} 2>&1"
        done = sandbox.run(command, timeout=timeout, env=env)
        log = sandbox.run(f"cat {_SOLUTION_LOG}", timeout=CHORE_SECONDS)
        return dataclasses.replace(done, output=log.output)

    def collect_files(self, instance: HarborTask, sandbox: Sandbox, secrets: Secrets) -> bytes:
        assert isinstance(sandbox, Machine)
        settings, trial = instance.settings, self._trials[sandbox]
        hooks = settings.verifier.collect
        if hooks:
            sandbox.connect(*settings.network(settings.environment))
        else:
            sandbox.connect(sandbox.online)
        is_last = instance.step_name == (trial.task.task_steps or [instance])[-1].step_name
        collection = artifacts.Collection(sandbox, trial.start.time, secrets)
        return collection.take(settings.artifacts, hooks, is_last=is_last)

    def put_files(self, instance: HarborTask, sandbox: Sandbox, files: bytes) -> None:
        assert isinstance(sandbox, Machine)
        self._trials[sandbox].remarks = artifacts.put_in(
            sandbox, instance.settings.artifacts, files
        )

    def verify(self, instance: HarborTask, sandbox: Sandbox, timeout: float) -> Verdict:
        assert isinstance(sandbox, Machine)
        settings, trial = instance.settings, self._trials[sandbox]
        remarks = [trial.remarks]
        if hooks := settings.verifier.collect:
            sandbox.connect(*settings.network(settings.environment))
            remarks += artifacts.run_hooks(
                sandbox, sorted(hooks, key=lambda each: each.service != Services.MAIN)
            )
        given = Tests(
            archive=trial.tests[instance.step_name],
            user=settings.verifier.user,
            env=variables.resolved(settings.verifier.env),
            network=settings.network(settings.verifier),
            is_workdir=_is_in_tests(trial.start.workdir),
            original=trial.start.tests,
            is_separate=instance.is_verifier,
        )
        tests = Verifier(sandbox, given).verify(timeout)
        if tests.timed_out:
            return Verdict.of(tests)
        if tests.wrecked:
            return Verdict.of(tests, detail="The agent left its container unfit to run the tests.")
        found = rewards.grade(tests.files)
        if rewards.OFF_SCALE in (found.detail or "") and not self._told_of_scale:
            self._told_of_scale = True
            listener().notice(f"{instance.id}: {found.detail} Have its tests write one that is.")
        verdict = Verdict.of(
            tests,
            found.resolved,
            forged_reward=tests.forged,
            tests_ran=tests.ran(trial.start.commands),
            **found._asdict(),
        )
        remark = " ".join(filter(None, remarks))
        return verdict.noting(remark) if remark and not verdict.resolved else verdict


def _packed_tests(task: HarborTask) -> dict[str, bytes | None]:
    return {each.step_name: each.packed_tests() for each in task.task_steps or [task]}


def _is_in_tests(workdir: str) -> bool:
    return PurePosixPath(workdir).is_relative_to("/tests")
