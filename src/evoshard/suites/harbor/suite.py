"""Harbor tasks as a suite: each is prepared, worked on and verified in one Machine."""

import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from weakref import WeakKeyDictionary

from evoshard.errors import Fault, Refused, listing
from evoshard.progress import listener
from evoshard.sandboxes.base import (
    CHORE_SECONDS,
    Completed,
    Machine,
    MachineSetup,
    Sandbox,
    SandboxSpec,
)
from evoshard.suites.base import Suite, Verdict
from evoshard.suites.harbor import rewards, variables
from evoshard.suites.harbor.settings import Healthcheck
from evoshard.suites.harbor.task import HarborTask, read_task
from evoshard.suites.harbor.verifier import CLEAR, Tests, Verifier

_MOST_PROBLEMS = 20
_SOLUTION_LOG = "/logs/agent/oracle.txt"
_SET_UP = f"""\
{CLEAR}
mkdir -p /logs/agent /logs/artifacts && chmod 777 /logs/agent /logs/artifacts
for tool in base64 cat cp cut grep head sleep tr; do
    type $tool >/dev/null
done
"""
_LOOK = "[ -d /tests ] && echo yes || echo no; compgen -c || true"


class Harbor(Suite[HarborTask]):
    grader = "Harbor verifier 1"
    _told_of_scale = False

    def __init__(self, name: str, folders: Sequence[Path]) -> None:
        super().__init__(name)
        self._folders = folders
        self._packed: WeakKeyDictionary[Sandbox, Tests] = WeakKeyDictionary()
        """The tests of each trial in hand, so that an edit on the host cannot cost a paid turn."""

    def load(self) -> list[HarborTask]:
        tasks, problems = [], list[str]()
        for folder in self._folders:
            try:
                tasks.append(read_task(folder))
            except Refused as refusal:
                problems += refusal.problems
            except OSError as error:
                problems.append(f"{folder} cannot be read ({error}). Check its files.")
            if len(problems) >= _MOST_PROBLEMS:
                break
        if problems:
            raise Refused(*problems[:_MOST_PROBLEMS])
        self.answer_paths = {each.root for task in tasks for each in (task.tests, task.solution)}
        return tasks

    def remarks(self, instance: HarborTask) -> list[str]:
        remarks = [
            f"task.toml has {key}, which is no setting and is passed over, as in Harbor."
            for key in instance.settings.unknown_keys()
        ]
        folders = instance.environment, instance.tests, instance.solution
        is_converted = instance.tests.is_converted or instance.solution.is_converted
        if crlf := [f"{f.root.name}/{n}" for f in folders for n in f.left_crlf(is_converted)]:
            remarks.append(
                f"Windows line ends (CRLF) are left as they are in {listing(crlf, 3)}. If a "
                "checkout made them, check the task out with core.autocrlf=false."
            )
        return remarks + [
            f"your {name} is not passed on, since {variables.ALLOWED} does not name it."
            for name in instance.settings.variables_asked_for()
            if name in os.environ and not variables.is_given(name)
        ]

    def obstacle(self, instance: HarborTask, sandbox: type[Sandbox]) -> str | None:
        if instance.unsupported:
            return (
                f"evoshard does not run {listing(instance.unsupported)}. Leave them out with --ids."
            )
        if not sandbox.has_machines:
            return "Harbor tasks need a container. Use --sandbox docker."
        return variables.lack(instance.settings.environment.env, instance.settings.verifier.env)

    def sandbox_spec(self, instance: HarborTask, spec: SandboxSpec) -> SandboxSpec:
        settings = instance.settings
        environment = settings.environment
        phases = environment, settings.agent, settings.verifier
        return dataclasses.replace(
            spec,
            network=spec.network and any(map(settings.is_online, phases)),
            cpus=spec.cpus or environment.cpus,
            memory_bytes=spec.memory_bytes or (environment.memory_mb or 0) << 20 or None,
            setup=MachineSetup(
                user=settings.agent.user,
                env=variables.resolved(environment.env),
                online=settings.is_online(environment),
            ),
        )

    def prepare(self, instance: HarborTask, sandbox: Sandbox) -> None:
        """Whatever could keep the tests from running is met here, before the agent is paid."""
        assert isinstance(sandbox, Machine)
        settings = instance.settings
        archive, env = instance.tests.archive(), variables.resolved(settings.verifier.env)
        sandbox.chore("make the task's log folders", _SET_UP)
        for user in {settings.agent.user, settings.verifier.user}:
            with sandbox.acting_as(user):
                here = sandbox.run("pwd", timeout=CHORE_SECONDS)
            if here.exit_code != 0:
                who = user or "the image's user"
                raise Fault(f"No command of {instance.id} can run as {who}: {here.cause}")
        if instance.environment.names and "Dockerfile" not in instance.environment.names:
            sandbox.upload(instance.environment.archive(), here.text.strip())
        if check := settings.environment.healthcheck:
            self._await_health(instance, sandbox, check)
        sandbox.spare_processes()
        has_tests, *commands = (
            sandbox.chore("look at the image", _LOOK).decode(errors="replace").split()
        )
        is_workdir = PurePosixPath(here.text.strip()).is_relative_to("/tests")
        self._packed[sandbox] = Tests(
            archive=archive,
            user=settings.verifier.user,
            env=env,
            online=settings.is_online(settings.verifier),
            commands=frozenset(commands),
            is_workdir=is_workdir,
            restore=sandbox.save("/tests") if has_tests == "yes" and not is_workdir else None,
        )
        sandbox.connect(instance.agent_is_online)

    def solve(self, instance: HarborTask, sandbox: Sandbox, timeout: float) -> Completed:
        env = {"DEBIAN_FRONTEND": "noninteractive"} | variables.resolved(
            instance.settings.solution.env
        )
        sandbox.upload(instance.solution.archive(), "/solution")
        command = f"/solution/solve.sh >{_SOLUTION_LOG} 2>&1"
        done = sandbox.run(command, timeout=timeout, env=env)
        log = sandbox.run(f"cat {_SOLUTION_LOG}", timeout=CHORE_SECONDS)
        return dataclasses.replace(done, output=log.output)

    def verify(self, instance: HarborTask, sandbox: Sandbox, timeout: float) -> Verdict:
        assert isinstance(sandbox, Machine)
        packed = self._packed.pop(sandbox)
        tests = Verifier(sandbox, packed).verify(timeout)
        if tests.timed_out:
            return Verdict.of(tests)
        if tests.wrecked:
            return Verdict.of(tests, detail="The agent left its container unfit to run the tests.")
        found = rewards.grade(tests.files)
        if rewards.OFF_SCALE in (found.detail or "") and not self._told_of_scale:
            self._told_of_scale = True
            listener().notice(f"{instance.id}: {found.detail} Have its tests write one that is.")
        return Verdict.of(
            tests,
            found.resolved,
            forged_reward=tests.forged,
            tests_ran=tests.ran(packed.commands),
            **found._asdict(),
        )

    def _await_health(self, instance: HarborTask, machine: Machine, check: Healthcheck) -> None:
        grace_ends, failures = time.monotonic() + check.start_period_sec, 0
        with machine.acting_as(""):
            while True:
                is_starting = time.monotonic() < grace_ends
                done = machine.run(check.command, timeout=check.timeout_sec)
                if done.exit_code == 0:
                    return
                failures += not is_starting
                if not is_starting and failures >= check.retries:
                    cause = done.cause or f"status {done.exit_code}"
                    raise Fault(f"The health check of {instance.id} keeps failing: {cause}")
                pause = check.start_interval_sec if is_starting else check.interval_sec
                machine.run(f"sleep {pause:f}", timeout=pause + CHORE_SECONDS)
