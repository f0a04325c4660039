"""One Harbor task."""

import dataclasses
import functools
import os
import time
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from evoshard.errors import Fault, listing
from evoshard.files.stored import digest
from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Kind, MachineSetup, Sandbox, Spec
from evoshard.sandboxes.machine import Machine
from evoshard.suites.base import Grade
from evoshard.suites.harbor import rewards, variables
from evoshard.suites.harbor.folders import Folder
from evoshard.suites.harbor.settings import Healthcheck, Settings
from evoshard.suites.harbor.verifier import CLEAR, Tests, Verified, Verifier
from evoshard.suites.in_place import InPlace

_SOLUTION_LOG = "/logs/agent/oracle.txt"
_SET_UP = f"""\
{CLEAR}
mkdir -p /logs/agent /logs/artifacts && chmod 777 /logs/agent /logs/artifacts
for tool in base64 cat cp cut grep head sleep tr; do
    type $tool >/dev/null
done
"""


@dataclass(frozen=True, kw_only=True)
class HarborTask(InPlace):
    settings: Settings
    environment: Folder
    tests: Folder
    solution: Folder
    unsupported: tuple[str, ...]
    _packed: WeakKeyDictionary[Sandbox, Tests] = field(
        default_factory=WeakKeyDictionary, compare=False, repr=False
    )
    """The tests of each trial in hand, so that an edit on the host cannot cost a paid turn."""

    @functools.cached_property
    def fingerprint(self) -> str:
        folders = self.environment, self.tests, self.solution
        return digest(self.settings.behaviour(), [each.digest for each in folders])

    @property
    def grader(self) -> str:
        return "Harbor verifier 1"

    @property
    def group(self) -> tuple[str, ...]:
        return (self.image or "",)

    @property
    def has_gold(self) -> bool:
        return "solve.sh" in self.solution.names

    @property
    def secret_names(self) -> tuple[str, ...]:
        return tuple(filter(variables.is_given, self._asked_for))

    @property
    def remarks(self) -> list[str]:
        remarks = [
            f"task.toml has {key}, which is no setting and is passed over, as in Harbor."
            for key in self.settings.unknown_keys()
        ]
        return remarks + [
            f"your {name} is not passed on, since {variables.ALLOWED} does not name it."
            for name in self._asked_for
            if name in os.environ and not variables.is_given(name)
        ]

    def obstacle(self, sandbox: Kind) -> str | None:
        if self.unsupported:
            return f"evoshard does not run {listing(self.unsupported)}. Leave them out with --ids."
        if sandbox != "docker":
            return "Harbor tasks need a container. Use --sandbox docker."
        return variables.lack(self.settings.environment.env, self.settings.verifier.env)

    def fit(self, spec: Spec) -> Spec:
        settings = self.settings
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

    def prepare(self, sandbox: Sandbox) -> None:
        """Whatever could keep the tests from running is met here, before the agent is paid."""
        assert isinstance(sandbox, Machine)
        settings = self.settings
        self._packed[sandbox] = Tests(
            archive=self.tests.archive(),
            user=settings.verifier.user,
            env=variables.resolved(settings.verifier.env),
            online=settings.is_online(settings.verifier),
        )
        sandbox.chore("make the task's log folders", _SET_UP)
        for user in {settings.agent.user, settings.verifier.user}:
            with sandbox.acting_as(user):
                here = sandbox.run("pwd", timeout=CHORE_SECONDS)
            if here.exit_code != 0:
                who = user or "the image's user"
                raise Fault(f"No command of {self.id} can run as {who}: {here.cause}")
        if self.environment.names and "Dockerfile" not in self.environment.names:
            sandbox.upload(self.environment.archive(), here.text.strip())
        if check := settings.environment.healthcheck:
            self._await_health(sandbox, check)
        sandbox.connect(self.agent_is_online)

    def solve(self, machine: Machine, timeout: float) -> Completed:
        env = {"DEBIAN_FRONTEND": "noninteractive"} | variables.resolved(self.settings.solution.env)
        machine.chore("make room for the solution", "mkdir -p /solution")
        machine.upload(self.solution.archive(), "/solution")
        command = f"/solution/solve.sh >{_SOLUTION_LOG} 2>&1"
        done = machine.run(command, timeout=timeout, env=env)
        log = machine.run(f"cat {_SOLUTION_LOG}", timeout=CHORE_SECONDS)
        return dataclasses.replace(done, output=log.output)

    def test(self, sandbox: Sandbox, timeout: float) -> Completed:
        assert isinstance(sandbox, Machine)
        return Verifier(sandbox, self._packed.pop(sandbox)).verify(timeout)

    def grade(self, tests: Completed) -> Grade:
        assert isinstance(tests, Verified)
        if tests.wrecked:
            return Grade(False, detail="The agent left its container unfit to run the tests.")
        return dataclasses.replace(rewards.grade(tests.files), forged_reward=tests.forged)

    @property
    def _asked_for(self) -> list[str]:
        settings = self.settings
        tables = settings.environment, settings.verifier, settings.solution
        return variables.asked_for(*(each.env for each in tables))

    def _await_health(self, machine: Machine, check: Healthcheck) -> None:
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
                    raise Fault(f"The health check of {self.id} keeps failing: {cause}")
                pause = check.start_interval_sec if is_starting else check.interval_sec
                machine.run(f"sleep {pause:f}", timeout=pause + CHORE_SECONDS)
