"""The commands that plan, run and follow trials."""

import functools
import os
import tempfile
from pathlib import Path
from typing import TypedDict, Unpack

from evoshard.files.text import StrPath
from evoshard.flows.connection import Connection, despite_server_loss
from evoshard.progress import listener
from evoshard.runs.checking import CheckResult, plan_check
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.folder import RunFolder
from evoshard.runs.history import read_history
from evoshard.runs.opening import open_run, stored_config
from evoshard.runs.plan import Plan, make_plan
from evoshard.runs.status import RunStatus, read_status
from evoshard.runs.summary import Summary
from evoshard.suites.ids import chosen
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


class RetryOptions(_Limits, total=False):
    """The settings that may change when a run is retried. `timeout` may only rise."""

    retries: int | None
    retry_delay: float | None
    rescore_timeouts: bool | None
    max_cost: float | None
    scheduler: str | None


class RunOptions(CheckOptions, RetryOptions, total=False):
    """The fields of RunConfig. None leaves one as it is."""

    tasks: str | Path | None
    agent: str | Path | None
    model: str | Path | None
    out: StrPath | None
    split: str | None
    ids: StrPath | None
    shards: int | None
    only_shard: int | None
    history: StrPath | None
    agent_timeout: float | None
    cache: bool | None


def shard(
    tasks: StrPath,
    shards: int,
    out: StrPath,
    *,
    ids: StrPath | None = None,
    history: StrPath | None = None,
    split: str | None = None,
) -> Plan:
    """Split tasks into shards, and write their id lists and `plan.json` to a new folder."""
    instances = chosen(load_suite(os.fspath(tasks), split), Path(ids) if ids else None)
    plan = make_plan(instances, shards, read_history(Path(history)) if history else None)
    plan.write(Path(out))
    return plan


def run(config: RunConfig | StrPath | None = None, **options: Unpack[RunOptions]) -> Summary:
    """Benchmark an agent, or resume. `config` may be a YAML file; the options win over it.

    Raises WorkRemains if a shard failed.
    """
    settings = load_config(
        Path(config) if isinstance(config, str | os.PathLike) else config, options
    )
    with Connection() as connection:
        _announce(settings, retry=False)
        from evoshard.flows.benchmark import benchmark

        with connection.ready():
            return despite_server_loss(lambda: benchmark(settings), RunFolder(settings.out).summary)


def retry(folder: StrPath, **options: Unpack[RetryOptions]) -> Summary:
    """Run only the unfinished trials of a run's folder. Raises WorkRemains if a shard failed."""
    settings = stored_config(RunFolder(Path(folder)), dict(options))
    with Connection() as connection:
        _announce(settings, retry=True)
        from evoshard.flows.benchmark import retry as retry_flow

        with connection.ready():
            call = functools.partial(retry_flow, Path(folder), dict(options))
            return despite_server_loss(call, RunFolder(settings.out).summary)


def check(
    tasks: StrPath,
    *,
    ids: StrPath | None = None,
    split: str | None = None,
    out: StrPath | None = None,
    **options: Unpack[CheckOptions],
) -> CheckResult:
    """Score each task's gold patch and a patch with no fix. `out` keeps the two runs."""
    with tempfile.TemporaryDirectory(prefix="evoshard-") as scratch, Connection() as connection:
        given = {"tasks": os.fspath(tasks), "ids": ids, "split": split, **options}
        runs = plan_check(given, Path(out or scratch))
        from evoshard.flows.benchmark import check as check_flow

        with connection.ready():
            return despite_server_loss(lambda: check_flow(runs), lambda: None)


def status(folder: StrPath) -> RunStatus:
    """Count the trials that are finished so far, also while the run goes on."""
    return read_status(RunFolder(Path(folder)))


def _announce(config: RunConfig, *, retry: bool) -> None:
    """Refuse, or say what the user should know, without waiting for Prefect."""
    for notice in open_run(config, retry=retry).notices:
        listener().notice(notice)
