"""The commands that plan, run and follow trials."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

from evoshard.agents import in_memory
from evoshard.agents.job import Job
from evoshard.comparing.early_stopping import check_baseline, open_checked
from evoshard.comparing.folders import compare_folders
from evoshard.errors import Regression
from evoshard.files.text import StrPath
from evoshard.files.urls import located
from evoshard.flows.connection import Connection, despite_server_loss
from evoshard.progress import listener
from evoshard.runs.checking import CheckResult, plan_check
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.folder import RunFolder
from evoshard.runs.history import read_history
from evoshard.runs.opening import prepare_run, stored_config
from evoshard.runs.plan import Plan, make_plan
from evoshard.runs.preview import Preview, preview
from evoshard.runs.status import RunStatus, read_status
from evoshard.runs.summary import Summary
from evoshard.suites.ids import Ids, chosen, given_ids
from evoshard.suites.load import load_suite


class _Limits(TypedDict, total=False):
    workers: int | None
    timeout: float | None
    disk_budget: str | int | None


class CheckOptions(_Limits, total=False):
    """The settings that say how a patch is scored."""

    repeats: int | None
    sandbox: str | None
    image: str | None
    cpus: float | None
    memory: str | int | None
    network: bool | None
    keep_bytecode: bool | None


class RetryOptions(_Limits, total=False):
    """The settings that may change when a run is retried. `timeout` may only rise."""

    retries: int | None
    retry_delay: float | None
    rescore_timeouts: bool | None
    max_cost: float | None
    max_streak: int | None
    scheduler: str | None
    only_shard: int | None


class RunOptions(CheckOptions, RetryOptions, total=False):
    """The fields of RunConfig. None leaves one as it is."""

    tasks: str | Path | None
    agent: str | Path | Callable[[Job], object] | None
    model: str | Path | None
    out: StrPath | None
    split: str | None
    ids: Ids | None
    sample: int | None
    shards: int | None
    history: StrPath | None
    agent_timeout: float | None
    cache: bool | None
    baseline: StrPath | None
    until_decided: bool | None
    margin: float | None
    fail_if_worse: bool | None


def shard(
    tasks: StrPath,
    shards: int,
    out: StrPath,
    *,
    ids: Ids | None = None,
    history: StrPath | None = None,
    split: str | None = None,
) -> Plan:
    """Split tasks into shards, and write their id lists and `plan.json` to a new folder."""
    instances = chosen(load_suite(os.fspath(tasks), split), ids)
    plan = make_plan(instances, shards, read_history(located(history)) if history else None)
    plan.write(located(out))
    return plan


def run(config: RunConfig | StrPath | None = None, **options: Unpack[RunOptions]) -> Summary:
    """Benchmark an agent, or resume. `config` may be a YAML file; the options win over it.

    Raises WorkRemains if a shard failed, and with `fail_if_worse`, Regression.
    """
    return _benchmark(run_config(config, options), None)


def dry_run(config: RunConfig | StrPath | None = None, **options: Unpack[RunOptions]) -> Preview:
    """Check all that `run` would need, and tell what it would take. Nothing is stored.

    A model is asked one short question, to try its key.
    """
    prepared = prepare_run(run_config(config, options))
    prepared.notices += check_baseline(prepared)
    return preview(prepared)


def prepare(config: RunConfig | StrPath | None = None, **options: Unpack[RunOptions]) -> Plan:
    """Check a run and store it with its inputs, for `retry` to run elsewhere. No trial starts."""
    prepared = open_checked(run_config(config, options))
    for notice in prepared.notices:
        listener().notice(notice)
    folder = prepared.folder
    started = folder.started_shards()
    if prepared.manifest != folder.manifest or any(each not in started for each in prepared.shards):
        with prepared.working():  # It stores what has changed, such as more repeats or a new cap.
            pass
    return folder.manifest.plan


def retry(folder: StrPath, **options: Unpack[RetryOptions]) -> Summary:
    """Run only the unfinished trials of a run's folder. Raises WorkRemains if a shard failed."""
    return _benchmark(stored_config(RunFolder(located(folder)), dict(options)), dict(options))


def run_config(config: RunConfig | StrPath | None, options: Mapping[str, Any]) -> RunConfig:
    if callable(agent := options.get("agent")):
        options = {**options, "agent": in_memory.register(agent)}
    return load_config(Path(config) if isinstance(config, str | os.PathLike) else config, options)


def _benchmark(config: RunConfig, changes: dict[str, Any] | None) -> Summary:
    """A run, or with `changes` a retry."""
    connection = Connection()
    # Before Prefect is imported, so that bad input is refused at once.
    run = open_checked(config, retry=changes is not None)
    for notice in run.notices:
        listener().notice(notice)
    from evoshard.flows import benchmark as flows
    from evoshard.tasks.benchmark import already_open

    def call() -> Summary:
        return flows.benchmark(config) if changes is None else flows.retry(config.out, changes)

    def stored() -> Summary | None:
        # If the flow never started, the summary is still that of an earlier, smaller run.
        is_current = run.has_begun or not any(map(run.pending, run.shards))
        return run.folder.summary() if is_current else None

    with connection.ready(), already_open(run):
        summary = despite_server_loss(call, stored)
    # Of shards that share a folder, the last one to end is judged, on the results of all.
    is_part = config.only_shard is not None and not run.folder.is_finished()
    if config.fail_if_worse and config.baseline and not is_part:
        found = summary.decision or compare_folders(config.baseline, config.out)
        if found.verdict == "worse":
            raise Regression(found.sentence, summary)
    return summary


def check(
    tasks: StrPath,
    *,
    ids: Ids | None = None,
    split: str | None = None,
    out: StrPath | None = None,
    **options: Unpack[CheckOptions],
) -> CheckResult:
    """Score each task's gold patch and a patch with no fix. `out` keeps the two runs."""
    connection = Connection()
    with tempfile.TemporaryDirectory(prefix="evoshard-") as scratch:
        given = {"tasks": os.fspath(tasks), "ids": given_ids(ids), "split": split, **options}
        runs = plan_check(given, located(out or scratch))
        from evoshard.flows.benchmark import check as check_flow

        with connection.ready():
            return despite_server_loss(lambda: check_flow(runs), lambda: None)


def status(folder: StrPath) -> RunStatus:
    """Count the trials that are finished so far, also while the run goes on."""
    return read_status(RunFolder(located(folder)))
