"""A dry run: try what a run depends on, and tell what it would take."""

import math
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel

from evoshard.agents.command import Command
from evoshard.agents.job import total
from evoshard.agents.llm import PROBE, ChatModel, ModelAccess
from evoshard.agents.program import Program
from evoshard.errors import EvoshardError, Refused, counted
from evoshard.files.text import size
from evoshard.runs.folder import RunFolder
from evoshard.runs.run import Run
from evoshard.trial.lifecycle import TrialRunner
from evoshard.trial.records import StoredRollout, Trial

PUBLISHED_COST = (0.16, 1.75)
"""Dollars a task: the 10th and 90th percentile of 43 published runs on SWE-bench Verified."""
PUBLISHED_SECONDS = (200.0, 410.0)
"""The mean time a task of the two published runs that tell it."""


class Preview(BaseModel):
    """What a run would do. Estimates are ranges, from low to high."""

    agent: str
    tasks: int
    trials: int
    """Those that are left to run; with `until_decided`, the most that it could take."""
    finished: int
    workers: int
    images_to_fetch: int
    download_bytes: int | None
    free_bytes: int | None
    cost_usd: tuple[float, float] | None
    seconds: tuple[float, float] | None
    basis: str | None
    """What the estimates go by."""
    checked: list[str]
    notices: list[str]


def preview(run: Run) -> Preview:
    """Raises Refused for whatever would make the run fail. Its folder is not touched."""
    config, runtime, instances = run.config, run.runtime, run.runtime.suite.instances
    trials = run.all_pending()
    planned = sum(len(shard.ids) for shard in run.shards)
    notices, missing, download, free = list(run.notices), list[str](), None, None
    images = {trial: runtime.image_of(instances[trial.instance_id]) for trial in trials}
    if config.scheduler:
        notices.append("The workers' images, disks and programs cannot be checked from here.")
    else:
        missing, download = runtime.sandboxes.download_size(set(images.values()))
        free = runtime.sandboxes.free_bytes()
        if download and free is not None and download > free and not config.disk_budget:
            notices.append(
                f"The images need about {size(download)}, and {size(free)} is free. "
                "Give --disk-budget, so that each is removed after its use."
            )
    absent = set(missing)
    ready = None if config.scheduler else next((t for t in trials if images[t] not in absent), None)
    checked = _try_agents(run, ready, notices) if trials and run.agent.definition else []
    cost, seconds, basis = _per_trial(run)
    rounds = math.ceil(len(trials) / config.workers)
    if cost and config.max_cost and cost[0] * len(trials) > config.max_cost:
        notices.append(f"--max-cost {config.max_cost:g} is likely to stop it before the end.")
    return Preview(
        agent=run.agent.identity.name,
        tasks=planned,
        trials=len(trials),
        finished=planned * config.repeats - len(trials),
        workers=config.workers,
        images_to_fetch=len(missing),
        download_bytes=download,
        free_bytes=free,
        cost_usd=cost and (cost[0] * len(trials), cost[1] * len(trials)),
        seconds=seconds and (seconds[0] * rounds, seconds[1] * rounds),
        basis=basis,
        checked=checked,
        notices=notices,
    )


def _try_agents(run: Run, ready: Trial | None, notices: list[str]) -> list[str]:
    """Ask each model one short question, and look for each command's program where it runs."""
    agents: Sequence[object] = run.agent.model_agents
    checked = []
    models: list[ChatModel] = [each for each in agents if isinstance(each, ChatModel)]
    models += [each.upstream for each in agents if isinstance(each, Program) and each.served_model]
    for model in models:
        try:
            model.model_copy(update={"patience": 0}).complete([{"role": "user", "content": PROBE}])
        except Refused:
            raise
        except EvoshardError as error:
            notices.append(f"{model.model} did not answer just now: {error}")
        else:
            checked.append(f"{model.model} answers, so the key works")
    commands = [each for each in agents if isinstance(each, Command)]
    if ready:
        with run.runtime.working():
            for command in commands or [Command(command="true")]:
                _try_in_sandbox(run, command, ready)
        checked.append(f"a sandbox of {ready.instance_id} starts")
        if commands:
            checked.append(f"{counted(len(commands), 'command')} can start")
    elif commands:
        notices.append("No task's image is here yet, so no sandbox was started.")
        for command in commands:
            if command.on_host and not run.config.scheduler:
                _try_without_sandbox(command)
    return checked


def _try_without_sandbox(agent: Command) -> None:
    if agent.packages:  # Only a sandbox has the install's programs on its PATH.
        return
    check = agent.start_check(in_repository=False)
    done = subprocess.run(["bash", "-c", check], capture_output=True, errors="replace", check=False)
    if done.returncode:
        raise Refused(f"{agent.label} cannot start. {done.stderr.strip()} Correct the command.")


def _try_in_sandbox(run: Run, agent: Command, trial: Trial) -> None:
    """Set a trial up as for the agent, but run a check of its command in its place."""
    stand_in = agent.model_copy(update={"command": agent.start_check()})
    with tempfile.TemporaryDirectory() as folder:
        runner = TrialRunner(run.runtime.trial_configs(stand_in, Path(folder), [trial])[0])
        try:
            runner.roll_out()
        except EvoshardError as error:
            raise Refused(f"{trial.instance_id} cannot be set up: {error}") from None
        rollout = runner.files.rollout.load(StoredRollout)
    if rollout.agent_exit != "finished":
        raise Refused(f"{agent.label} cannot start. {rollout.detail} Correct the command.")


_Range = tuple[float, float] | None


def _per_trial(run: Run) -> tuple[_Range, _Range, str | None]:
    """Dollars and seconds, from the first of these runs that has trials, or from published runs."""
    config = run.config
    for path in (config.out, config.history, config.baseline):
        if path and (folder := RunFolder(path)).exists():
            records = [each for each in folder.all_records() if each.status != "error"]
            cost = _mean_range(each.cost_usd for each in records)
            seconds = _mean_range(total([r.agent_seconds, r.score_seconds]) for r in records)
            if cost or seconds:
                cost = (0, 0) if run.agent.is_free else cost
                return cost, seconds, f"the {counted(len(records), 'trial')} in {path}"
    if run.agent.is_free:
        return (0, 0), None, None
    cost = (0, 0) if all(map(_is_priced_at_0, run.agent.model_agents)) else PUBLISHED_COST
    return cost, PUBLISHED_SECONDS, "published runs of other agents on SWE-bench Verified"


def _is_priced_at_0(agent: object) -> bool:
    prices = agent.prices if isinstance(agent, ModelAccess) else None
    return prices is not None and not any(prices.model_dump().values())


def _mean_range(measured: Iterable[float | None]) -> _Range:
    """The mean, give or take two standard errors."""
    values: Sequence[float] = [each for each in measured if each is not None]
    if not values:
        return None
    mean = statistics.fmean(values)
    error = 2 * statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else mean
    return max(mean - error, 0), mean + error
