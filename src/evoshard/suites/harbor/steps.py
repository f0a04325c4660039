"""A task in steps: what is done between the agent's turns, and what their verdicts add up to."""

import shlex
import time
from collections.abc import Sequence

from evoshard.sandboxes.base import CHORE_SECONDS, Machine
from evoshard.suites.base import Verdict
from evoshard.suites.harbor import rewards
from evoshard.suites.harbor.settings import Healthcheck
from evoshard.suites.harbor.task import HarborTask
from evoshard.suites.harbor.verifier import CLEAR, CLEAR_TESTS

_SETUP = "setup.sh"
_CLEAR_LOGS = "rm -rf /logs/{agent,verifier}/{*,.[!.]*,..?*}\n"
# An agent writes the same scratch files in each turn.
_SHARE_SCRATCH = 'chmod -R a+rwX,a-t "$EVOSHARD_SCRATCH"\n'


def clear_after(machine: Machine, *, tests: bool, new_user: bool) -> None:
    """The next turn sees neither the logs of the last one, nor its tests and what they said."""
    script = CLEAR + _CLEAR_LOGS
    if tests:
        script += CLEAR_TESTS
    if new_user:
        script += _SHARE_SCRATCH
    with machine.as_root():
        machine.run(script, timeout=CHORE_SECONDS)


def set_up(machine: Machine, step: HarborTask, workdir: str) -> str | None:
    """Bring the step's files in, and run its set-up. Returns why the agent cannot start, if so."""
    assert step.step and step.step_files
    settings, files, check = step.settings, step.step_files, step.step.healthcheck
    machine.become(settings.agent.user)
    if (here := machine.run("true", timeout=CHORE_SECONDS)).exit_code != 0:
        return f"No command runs in the container: {here.cause}"
    if files.names:
        machine.upload(files.archive(), workdir)
    if _SETUP in files.names or check:
        machine.connect(*settings.network(settings.environment))
        with machine.sparing():
            if _SETUP in files.names:
                script = machine.activated(f"bash {shlex.quote(f'{workdir}/{_SETUP}')}")
                done = machine.run(script, timeout=settings.environment.build_timeout_sec)
                if done.exit_code != 0:
                    return f"Its {_SETUP} failed: {done.cause or f'status {done.exit_code}'}"
            if check and (cause := health_failure(machine, check)):
                return f"Its health check keeps failing: {cause}"
    machine.connect(*settings.network(settings.agent))
    return None


def health_failure(machine: Machine, check: Healthcheck) -> str | None:
    """Wait until the check passes. Returns the cause if it has used up its tries."""
    grace_ends, failures = time.monotonic() + check.start_period_sec, 0
    while True:
        is_starting = time.monotonic() < grace_ends
        done = machine.run(check.command, timeout=check.timeout_sec)
        if done.exit_code == 0:
            return None
        failures += not is_starting
        if not is_starting and failures >= check.retries:
            return done.cause or f"status {done.exit_code}"
        pause = check.start_interval_sec if is_starting else check.interval_sec
        machine.run(f"sleep {pause:f}", timeout=pause + CHORE_SECONDS)


def conclude(task: HarborTask, verdicts: Sequence[Verdict]) -> Verdict | None:
    """A step that gives no reward ends the trial at 0, as it does in a task without steps."""
    last, table = verdicts[-1], task.settings.steps[len(verdicts) - 1]
    is_cut_short = len(verdicts) < len(task.task_steps)
    if is_cut_short and last.rewards and not rewards.falls_short(last.rewards, table.min_reward):
        return None
    named = dict(zip((each.step_name for each in task.task_steps), verdicts, strict=False))
    told = [f"Steps: {', '.join(f'{name} {each.reward or 0:g}' for name, each in named.items())}."]
    if last.rewards:
        given = [each.rewards or {} for each in verdicts]
        total = rewards.over_steps(given, task.settings.multi_step_reward_strategy)
        if is_cut_short:
            told.append(f"{table.name} is below its min_reward, so no more were run.")
        if total.detail:
            told.append(total.detail)
    else:
        total = rewards.Reward(0, None)
        told.append(f"{table.name} gave no reward. {last.detail or ''}".strip())
    failed = "timeout" if last.status == "timeout" else "unresolved"
    return Verdict(
        status="resolved" if total.resolved else failed,
        reward=total.reward,
        rewards=total.rewards,
        detail=" ".join(told),
        forged_reward=any(each.forged_reward for each in verdicts),
        tests_ran=total.resolved or all(each.tests_ran is not False for each in verdicts),
        in_doubt=any(each.in_doubt for each in verdicts),
        out_of_memory=any(each.out_of_memory for each in verdicts),
        output_truncated=any(each.output_truncated for each in verdicts),
        load_per_core=last.load_per_core,
        score_seconds=sum(each.score_seconds or 0 for each in verdicts),
        test_seconds=sum(each.test_seconds or 0 for each in verdicts),
        log=b"".join(b"=== %b ===\n%b\n" % (n.encode(), each.log) for n, each in named.items()),
    )
