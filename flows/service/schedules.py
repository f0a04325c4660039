"""From the schedules of a config file to deployments, with every check made beforehand."""

import tempfile
import zoneinfo
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from prefect import Flow, schedules
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from evoshard.errors import Refused, listing, suggestion
from evoshard.files.settings import plain_keys, validated
from evoshard.files.text import anchored
from evoshard.flows import deployed
from evoshard.flows.service.baseline import PREVIOUS, Baseline
from evoshard.flows.service.config import Schedule
from evoshard.runs.config import RunConfig, load_config
from evoshard.runs.opening import open_run
from evoshard.studies.config import load_study
from evoshard.studies.opening import StudySetup
from evoshard.trial.config import Limit

TAG = "evoshard-schedule"
"""Marks a scheduled job's deployment, so that it is found again once it has left the file."""


def deployments(wanted: Mapping[str, Schedule], file: Path) -> list[RunnerDeployment]:
    """One for each flow, then one for each scheduled job. A job that could not run is refused."""
    flows: list[Flow[..., Any]] = [deployed.benchmark, deployed.retry, deployed.evolve]
    served = [_deployment(flow, flow.name, schedules=[]) for flow in flows]
    problems = []
    for name, schedule in wanted.items():
        try:
            served.append(_job(name, schedule, file.absolute()))
        except Refused as refusal:
            problems += [f"{file}: schedules.{name}: {each}" for each in refusal.problems]
    if problems:
        raise Refused(*problems)
    return served


def _deployment(flow: Flow[..., Any], name: str, **options: Any) -> RunnerDeployment:
    # A file's path would not be found once the package is installed.
    by_module = EntrypointType.MODULE_PATH
    return RunnerDeployment.from_flow(flow, name, entrypoint_type=by_module, **options)


def _job(name: str, schedule: Schedule, file: Path) -> RunnerDeployment:
    zones = zoneinfo.available_timezones()
    if schedule.timezone not in zones:
        hint = suggestion(schedule.timezone, sorted(zones))
        raise Refused(f"{schedule.timezone} is not a time zone{hint}. Write it like Europe/Paris.")
    try:
        cron = schedules.Cron(schedule.cron, timezone=schedule.timezone, slug=name)
    except ValueError:
        raise Refused(
            f"{schedule.cron!r:.80} is not a cron expression. "
            'Give minute, hour, day, month and weekday, like "0 2 * * *".'
        ) from None
    with tempfile.TemporaryDirectory(prefix="evoshard-") as scratch:
        parameters = _checked_parameters(schedule, file.parent, Path(scratch, name))
    flow: Flow[..., Any] = deployed.evolve if schedule.evolve else deployed.benchmark
    return _deployment(
        flow,
        f"{name} (scheduled)" if name == flow.name else name,
        schedules=[cron],
        parameters=parameters | {"label": name},
        description=f"The job {name} of {file.name}. Run starts it now, with its settings.",
        tags=[TAG],
    )


def _checked_parameters(schedule: Schedule, folder: Path, out: Path) -> dict[str, Any]:
    """Make all the checks of a real start, and return the values for the form."""
    if schedule.evolve:
        study = anchored(folder, schedule.evolve)
        StudySetup(load_study(study, {"out": out}))
        return {"study": str(study)}
    stopping: dict[str, Any] = {}
    if isinstance(schedule.benchmark, Path):
        config = load_config(anchored(folder, schedule.benchmark), {"out": out})
    else:
        keys = plain_keys(schedule.benchmark or {}, "benchmark")
        if "out" in keys:
            raise Refused("each scheduled run gets a folder of its own. Remove out.")
        if misplaced := sorted(keys.keys() & {"baseline", "fail_if_worse"}):
            raise Refused(f"put {listing(misplaced)} beside benchmark, not inside it.")
        stopping = {name: keys.pop(name) for name in ("until_decided", "margin") if name in keys}
        config = validated(RunConfig, keys | {"out": out}, "benchmark").with_paths_from(folder)
    if stopping:
        if not schedule.baseline:
            raise Refused("stopping early needs a run to compare with. Add a baseline.")
        checked = load_config(config, stopping | {"baseline": "any"})
        stopping = checked.model_dump(include=set(stopping))
    unset = {name for name in get_args(Limit) if not config.sets(name)}
    values = config.model_dump(
        mode="json", exclude={"out", "limits_given", *unset}, exclude_none=True
    )
    values |= stopping | ({"ids": ",".join(config.ids)} if isinstance(config.ids, tuple) else {})
    form = deployed.benchmark.parameters.properties
    if unknown := sorted(values.keys() - form.keys()):
        raise Refused(f"{listing(unknown)} cannot be scheduled. Remove it.")
    run = open_run(config)
    if baseline := Baseline.named(schedule.baseline, schedule.fail_if_worse, folder):
        # `previous` needs no check, as each scheduled run is named by its label.
        if baseline.path:
            baseline.check(run)
        values |= {"baseline": baseline.path or PREVIOUS, "fail_if_worse": baseline.fail_if_worse}
    return {k: str(v) if form[k]["type"] == "string" else v for k, v in values.items()}
