"""What any flow run shows in Prefect's UI: its name, its log and its artifacts."""

import contextlib
import json
import logging
import re
import threading
import time
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.client.schemas import filters
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.exceptions import PrefectException
from prefect.runtime import flow_run

from evoshard.errors import EvoshardError
from evoshard.files.stored import digest, home
from evoshard.files.urls import is_url
from evoshard.flows.service.config import REPORTS_URL, publish
from evoshard.progress import listening
from evoshard.redaction import Secrets
from evoshard.reports.wording import one_line
from evoshard.reports.writing import write_report
from evoshard.store.files import File
from evoshard.studies.progress import StudyListener
from evoshard.threads import in_background

_REFRESH_SECONDS = 3
_LAST_REFRESH_SECONDS = 60
_STOPPING_SECONDS = 0.5
_MOST_ROWS = 500
_LONGEST_NAME = 40
# The page is only a view, so no run fails for its sake.
VIEW_ERRORS = (httpx.HTTPError, PrefectException, EvoshardError, OSError)


def name_flow_run(agent: str, tasks: str) -> None:
    """Rename the current flow run, as in "gold on lite, 2026-01-31 02:00 UTC"."""
    started = flow_run.scheduled_start_time.astimezone(UTC)
    name = f"{_short(agent)} on {_short(tasks)}, {started:%Y-%m-%d %H:%M} UTC"
    with contextlib.suppress(*VIEW_ERRORS), get_client(sync_client=True) as client:
        client.set_flow_run_name(UUID(flow_run.id), name)


def _short(name: str) -> str:
    """Drop the folders of a path, and the end of a long command."""
    name = Secrets().hidden(name).strip()
    name = name if ":" in name else Path(name).name or name
    return one_line(name, _LONGEST_NAME)


class FlowPage(StudyListener):
    """Each artifact is made once and then updated, also by a later attempt at the same run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._log, self._secrets, self._run_id = get_run_logger(), Secrets(), flow_run.id
        ours = filters.ArtifactFilterFlowRunId.model_validate({"any_": [self._run_id]})
        with get_client(sync_client=True) as client:
            found = client.read_artifacts(artifact_filter=filters.ArtifactFilter(flow_run_id=ours))
        self._ids = {each.key: each.id for each in found}
        self._shown: dict[str, object] = {}
        self._begun = threading.Event()
        self.was_begun = "progress" in self._ids
        """Whether an earlier attempt got as far as working."""

    def notice(self, message: str) -> None:
        self._log.warning(self._secrets.hidden(message))

    def refresh(self) -> None:
        """Bring progress and the table up to date."""

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        """Refresh from a thread, so that neither a trial nor a stop waits for the server."""
        self._log.info(f"Folder: {self.folder}")
        over = threading.Event()

        def keep_fresh() -> None:
            while True:
                is_last, began = over.is_set(), time.monotonic()
                if self._begun.is_set():
                    with contextlib.suppress(*VIEW_ERRORS):
                        self.refresh()
                if is_last:
                    return
                # A refresh reads every record, so a large run gets fewer of them.
                over.wait(max(_REFRESH_SECONDS, 20 * (time.monotonic() - began)))

        refreshing = in_background(keep_fresh)
        patience: float = _LAST_REFRESH_SECONDS
        # Two lines for each trial, saying that it finished, would bury the notices.
        tasks_log = logging.getLogger("prefect.task_runs")
        level = tasks_log.level
        tasks_log.setLevel(max(level, logging.WARNING))
        tasks_log.addFilter(_without_our_tracebacks)
        try:
            with listening(self):
                yield
        except BaseException as error:
            if not isinstance(error, Exception):
                patience = _STOPPING_SECONDS
            raise
        finally:
            tasks_log.setLevel(level)
            over.set()
            with contextlib.suppress(TimeoutError):
                if bug := refreshing.exception(patience):
                    self.notice(f"This page's progress was not kept up to date: {bug!r}")

    def _show_result(self, brief: str, headline: str, lines: list[str]) -> None:
        """Show the summary and link to the report. `brief` has to fit on the artifact's card."""
        link, stored = "", File(self.folder.absolute(), "report.html")
        lines = [*lines, f"Records: {stored.root}"]
        try:
            report = stored.path
            if is_url(self.folder):
                report = home() / "reports" / f"{digest(str(self.folder))[:24]}.html"
            write_report(self.folder, report, None, False)
            if is_url(self.folder):
                stored.write(report.read_bytes())
            if url := publish(report):
                link = f"[Open the report]({url})"
                self._show("report", "link", link, "charts, patches and logs")
            else:
                lines.append(f"Report: {stored} (set {REPORTS_URL} for a link)")
        except Exception as error:  # The run has its result, whatever becomes of the report.
            self.notice(f"There is no link to the report. {error}")
        self._show_text("summary", brief, headline, lines, link)

    def _show_text(
        self, key: str, brief: str, headline: str, lines: list[str], link: str = ""
    ) -> None:
        first, *rest = (_literal(self._secrets.hidden(each)) for each in [headline, *lines])
        text = "\n".join([f"**{first}**", "", *(f"- {each}" for each in rest), "", link])
        with contextlib.suppress(*VIEW_ERRORS):
            self._show(key, "markdown", text, brief)

    def _show_table(self, key: str, rows: list[dict[str, str]], description: str) -> None:
        if len(rows) > _MOST_ROWS:
            description += f"; the first {_MOST_ROWS} are listed"
        with contextlib.suppress(*VIEW_ERRORS):
            self._show(key, "table", json.dumps(rows[:_MOST_ROWS]), description)

    def _show(self, key: str, kind: str, data: Any, description: str) -> None:
        if self._shown.get(key) == (data, description):
            return
        with get_client(sync_client=True) as client:
            if key in self._ids:
                update = ArtifactUpdate(data=data, description=description)
                client.update_artifact(self._ids[key], update)
            else:
                new = {"key": key, "type": kind, "data": data, "description": description}
                artifact = ArtifactCreate.model_validate(new | {"flow_run_id": self._run_id})
                self._ids[key] = client.create_artifact(artifact).id
        self._shown[key] = data, description


def _without_our_tracebacks(record: logging.LogRecord) -> bool:
    """Log our own errors without a traceback, as their message gives the cause."""
    if record.exc_info and isinstance(record.exc_info[1], EvoshardError):
        record.exc_info = None
    return True


def _literal(text: str) -> str:
    """Escape users' text, such as an agent's command, for Markdown."""
    return re.sub(r"[\\`*_\[\]<>&|~#!]", r"\\\g<0>", " ".join(text.split()))
