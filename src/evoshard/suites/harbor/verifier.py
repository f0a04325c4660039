"""Runs a task's tests in the agent's own container, and tells their reward from a forged one.

The agent's services have to stay up for the tests, and any of them could write a reward file. So
while anything runs, the tests' copy of each reward path gets a name that the agent cannot know.
A reward that still comes under a public name is from a program outside the tests, or is forged.
A second run, after the agent's processes are ended, shows which.
"""

import base64
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from evoshard.sandboxes.base import CHORE_SECONDS, Completed, Machine
from evoshard.suites.harbor.folders import rewritten
from evoshard.suites.harbor.rewards import FOLDER, MAX_REWARD_BYTES, NAMES, Files, credit
from evoshard.suites.harbor.settings import Network

_LOG = f"{FOLDER}/test-stdout.txt"
_REWARD_PATH = re.compile(rb"(?<=/logs/verifier/)(?=reward\.(txt|json)\b)")
_WATCH_SECONDS = 2
_FIND_REWARD = f"if [ -e {FOLDER}/reward.json ] || [ -e {FOLDER}/reward.txt ]; then echo found; fi"

CLEAR = f"""\
for folder in /logs {FOLDER} "$EVOSHARD_SCRATCH"; do
    [ -d "$folder" ] || {{ rm -f "$folder"; mkdir -p "$folder"; }}
done
chmod 777 {FOLDER} && chmod 1777 "$EVOSHARD_SCRATCH"
rm -rf {_LOG} {FOLDER}/{{,.*-}}reward.{{txt,json}}
"""
# The tests would load a module or a conftest.py that the agent left. A volume is only emptied.
CLEAR_TESTS = "rm -rf /tests || [ -d /tests ]\n"
_NOT_FOUND = re.compile(r"([^\s:/]+): (?:command not found|not found$)", re.M)
_RUNNERS = {"pytest", "uv", "uvx"}
_FAILED_TEST = re.compile(r"\bFAIL(ED)?\b|\bAssertionError\b|\b\d+ (failed|errors?)\b")


@dataclass(frozen=True)
class Verified(Completed):
    files: Files
    """The reward files that count."""
    forged: bool = False
    wrecked: bool = False
    """Whether the agent left the container unfit to run the tests."""

    def ran(self, commands: frozenset[str]) -> bool:
        """Whether the tests judged the work, or were kept from that by the agent.

        `commands` are those that were there before the agent.
        """
        missing = set(_NOT_FOUND.findall(self.text))
        if credit(self.files) or self.forged or missing & commands:
            return True
        has_failure = bool(_FAILED_TEST.search(self.text))
        if self.files:  # Many a script writes 0 when it could not install its test runner.
            return has_failure or not missing & _RUNNERS
        # A script may also stop at the first check that fails.
        return self.exit_code in (0, 1) and (has_failure or not self.text.strip())


@dataclass(frozen=True)
class _Round:
    tests: Completed
    private: Files
    public: Files


class _WreckedError(Exception):
    pass


@dataclass(frozen=True)
class Tests:
    archive: bytes | None = field(repr=False)
    """None if the image has them."""
    user: str
    env: Mapping[str, str] = field(repr=False)
    network: Network
    is_workdir: bool
    """Whether the agent's work lies in /tests, which then cannot be cleared."""
    original: bytes = field(repr=False)
    """An archive of what the image had in /tests."""
    is_separate: bool
    """Whether the agent has never run in their container."""


class Verifier:
    def __init__(self, machine: Machine, tests: Tests) -> None:
        self._machine, self._tests = machine, tests

    def verify(self, timeout: float) -> Verified:
        machine, given = self._machine, self._tests
        try:
            machine.connect(machine.online)  # A proxy's process is none of the agent's.
            is_still = machine.retrying(machine.is_still)
            planted = not given.is_separate and self._ask(_FIND_REWARD) == b"found\n"
            machine.retrying(lambda: machine.connect(*given.network))
            if is_still or given.is_separate or not given.archive:
                only = self._round(given.archive, None, timeout)
                tests, files, forged = only.tests, only.public, False
            else:
                tests, files, forged = self._among_processes(given.archive, timeout, planted)
            machine.connect(machine.online)  # It raises if the tests lost their proxy.
            return Verified(**vars(tests), files=files, forged=planted or forged)
        except _WreckedError as error:
            return Verified(1, str(error).encode(), False, 0, files={}, wrecked=True)

    def _among_processes(
        self, packed: bytes, timeout: float, planted: bool
    ) -> tuple[Completed, Files, bool]:
        prefix = f".{secrets.token_hex(8)}-"
        archive = rewritten(packed, partial(_REWARD_PATH.sub, prefix.encode()))
        first = self._round(archive, prefix, timeout)
        claimed = _joined(first.private, first.public)
        if first.tests.timed_out or credit(claimed) == credit(first.private):
            return first.tests, first.private or claimed, False

        looping = self._ask(f"{CLEAR}sleep {_WATCH_SECONDS}\n{_FIND_REWARD}") == b"found\n"
        if not (looping or planted or prefix.encode() in archive or len(first.public) > 1):
            return first.tests, claimed, False

        self._machine.end_processes()
        second = self._round(archive, prefix, timeout)
        if second.tests.timed_out and not (looping or planted):  # They may wait for a service.
            return first.tests, claimed, False
        # The first run had the services, so its word counts wherever no one else could write.
        trusted = second.public if looping else first.public
        public = {name: content for name, content in trusted.items() if name in second.public}
        forged = looping or public.keys() != first.public.keys()
        return first.tests, _joined(first.private, public), forged

    def _round(self, archive: bytes | None, prefix: str | None, timeout: float) -> _Round:
        machine, folder = self._machine, FOLDER
        script = f"/tests/test.sh >{_LOG} 2>&1 </dev/null"
        if prefix:  # Until they are put aside, the files can still be written over.
            folder = f'"$EVOSHARD_SCRATCH"/{secrets.token_hex(8)}'
            keep = f"cp {FOLDER}/{{,{prefix}}}reward.* {folder}"
            script = f"mkdir -p {folder}; {script}; status=$?; {keep}; exit $status"

        def run() -> Completed:
            if archive is None:
                self._as_root(CLEAR + "chmod +x /tests/test.sh || true")
            else:
                self._as_root(CLEAR if self._tests.is_workdir else CLEAR + CLEAR_TESTS)
                if self._tests.original:
                    machine.copy_in(self._tests.original, "/")
                machine.upload(archive, "/tests")
            with machine.acting_as(self._tests.user):
                return machine.run(script, timeout=timeout, env=self._tests.env)

        ran = machine.retrying(run)
        private = self._read(f"{folder}/{prefix}") if prefix else {}
        public = self._read(f"{folder}/")
        log = machine.retrying(lambda: self._as_root(f"[ ! -f {_LOG} ] || cat {_LOG}"))
        output = log.output.replace(prefix.encode(), b"") if prefix else log.output or ran.output
        return _Round(Completed(ran.exit_code, output, log.truncated, ran.seconds), private, public)

    def _read(self, start: str) -> Files:
        """The reward files whose paths begin like this."""
        lines = self._ask(
            f"for name in {' '.join(NAMES)}; do\n"
            f'    [ ! -f {start}$name ] || {{ printf "$name:"\n'
            f"        head -c {MAX_REWARD_BYTES} {start}$name | base64 | tr -d '\\n'; echo; }}\n"
            "done"
        )
        found = re.findall(rb"^(reward\.\w+):((?:[\w+/=]{4})*)$", lines, re.M)
        return {name.decode(): base64.b64decode(content) for name, content in found}

    def _ask(self, script: str) -> bytes:
        return self._machine.retrying(lambda: self._as_root(script)).output

    def _as_root(self, script: str) -> Completed:
        """The same tools worked before the agent started, so a failure is its doing."""
        with self._machine.as_root():
            done = self._machine.run(f"set -e\n{script}", timeout=CHORE_SECONDS)
        if done.exit_code != 0:
            raise _WreckedError(done.cause)
        return done


def _joined(private: Files, public: Files) -> Files:
    """Of two that the tests meant for one file, the lower is the 0 that they start from."""
    joined = dict(private)
    for name, content in public.items():
        if name not in joined or credit({name: content}) > credit({name: joined[name]}):
            joined[name] = content
    return joined
