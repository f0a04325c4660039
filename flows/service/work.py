"""What the deployed flows do with their forms: find a folder, run, compare, end in a state."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from prefect import State
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun, FailedRun
from prefect.states import Cancelled, Completed, Failed

from evoshard.comparing.early_stopping import check_baseline
from evoshard.comparing.folders import compare_folders
from evoshard.errors import EvoshardError, Refused
from evoshard.files.text import anchored
from evoshard.flows.benchmark import complete
from evoshard.flows.service.baseline import Baseline, stopping_early
from evoshard.flows.service.config import LABEL, runs_folder, workdir
from evoshard.flows.service.flow_page import FlowPage
from evoshard.flows.service.pages import RunPage
from evoshard.flows.service.stopping import STOPPED, has_own_process, stoppable
from evoshard.redaction import Secrets
from evoshard.runs.config import RunConfig
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import prepare_run, store_run
from evoshard.runs.wording import agent_failure
from evoshard.store.files import File
from evoshard.tasks.benchmark import already_open, shard

SomePage = TypeVar("SomePage", bound=FlowPage)


def measure(
    page: RunPage,
    config: RunConfig,
    baseline: Baseline | None,
    stopping: dict[str, Any] | None = None,
    *,
    retry: bool = False,
) -> str:
    """Run a benchmark, and return the message of its state. Raises if that state is Failed."""
    with page.live():
        run = prepare_run(config, retry=retry)
        if baseline:
            baseline.check(run)
        if stopping:
            run.config = config = stopping_early(run, baseline, stopping)
        run.notices += check_baseline(run)
        with already_open(store_run(run)):
            summary = complete(shard(config, retry=retry))
    headline = page.conclude(summary)
    if agent_failure(summary):
        raise EvoshardError(headline)
    if config.only_shard is not None and not RunFolder(page.folder).is_finished():
        return f"Shard {config.only_shard}: {headline}"  # The last one to end is compared.
    if not baseline and config.baseline:
        baseline = Baseline(config.baseline, config.fail_if_worse)
    if not baseline:
        return headline
    told, passed = _compare(page, config, baseline)
    if baseline.fail_if_worse and not passed:
        raise EvoshardError(f"{headline} {told}")
    return f"{headline} {told}"


def _compare(page: RunPage, config: RunConfig, baseline: Baseline) -> tuple[str, bool]:
    """Show the comparison. Returns its headline, and whether the run passes `fail_if_worse`."""
    try:
        base = (config.until_decided and config.baseline) or baseline.folder_for(page.folder)
        comparison = compare_folders(base, page.folder) if base else None
    except Exception as error:  # Whatever it is, the run has its result, and its page must say so.
        return page.not_compared(str(error)), False
    if not comparison:
        return page.not_compared("No earlier run with this label has finished."), True
    return page.compared(comparison), comparison.verdict != "worse"


def path_in(field: str) -> Path:
    """The path or URL that a field of a form holds."""
    return anchored(Path(), field.strip())


def final_state(work: Callable[[], str]) -> State[Any]:
    """Do the work in the working folder. Our own errors become a Failed state with no traceback."""
    # A worker starts each attempt in a new temporary folder.
    folder = workdir(Path.home() / "evoshard")
    folder.mkdir(parents=True, exist_ok=True)
    if has_own_process():
        logging.getLogger("prefect.flow_runs").addFilter(_as_plain_error)
    try:
        with contextlib.chdir(folder), stoppable():
            return Completed(message=Secrets().hidden(work()))
    except EvoshardError as error:
        return Failed(message=Secrets().hidden(str(error)))
    except KeyboardInterrupt:
        return Cancelled(message=STOPPED)


def _as_plain_error(record: logging.LogRecord) -> bool:
    """Prefect logs a state that is not Completed as an "unexpected exception", with a traceback."""
    if record.exc_info and isinstance(record.exc_info[1], FailedRun | CancelledRun):
        record.msg, record.args, record.exc_info = str(record.exc_info[1]), (), None
    return True


def open_page(kind: type[SomePage], out: str, label: str) -> SomePage:
    """The page of a folder that is this flow run's alone, and the same when it is retried."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    run = context.flow_run
    if not LABEL.fullmatch(label := label.strip() or "run"):
        raise Refused(f"The label {label!r:.80} cannot name a folder. Use a-z, 0-9 and dashes.")
    name = f"{label}-{run.expected_start_time:%Y%m%d-%H%M}-{run.id.hex[-8:]}"
    page = kind(path_in(out) if out.strip() else runs_folder() / name)
    if page.was_begun and not File(page.folder).exists():
        raise Refused(
            f"This run's folder is not at {page.folder.absolute()}, so all of it would be paid "
            "for again. Put the folder there, or start a new run."
        )
    return page


def latest_unfinished() -> Path | None:
    """The latest run that has no result, and no process at work on it."""
    runs = RunFolder.inside(runs_folder())
    for folder in sorted(runs, key=lambda run: -run.manifest_file.modified()):
        is_over = folder.is_finished() or folder.decision_file.exists()
        if not is_over and not any(map(folder.is_busy, folder.started_shards())):
            return folder.path
    return None
