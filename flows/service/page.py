"""A flow run's page in the UI: its log, and artifacts for progress, a table and the summary."""

import contextlib
import contextvars
import json
import logging
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
from prefect import get_client, get_run_logger
from prefect.client.schemas import filters
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.exceptions import PrefectException
from prefect.runtime import flow_run

from evoshard.errors import EvoshardError
from evoshard.progress import listening
from evoshard.redaction import Secrets
from evoshard.studies.progress import StudyListener

_REFRESH_SECONDS = 3
_LAST_REFRESH_SECONDS = 60
_STOPPING_SECONDS = 0.5
_MOST_ROWS = 500
# The page is only a view, so no run fails for its sake.
VIEW_ERRORS = (httpx.HTTPError, PrefectException, EvoshardError, OSError)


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

        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(keep_fresh,), daemon=True)
        thread.start()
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
            thread.join(patience)

    def _conclude(self, brief: str, headline: str, facts: dict[str, str]) -> str:
        """`brief` has to fit on the artifact's card."""
        return self._tell(
            "summary", brief, headline, [*facts.items(), ("Folder", str(self.folder))]
        )

    def _tell(self, key: str, brief: str, headline: str, facts: list[tuple[str, str]]) -> str:
        headline = self._secrets.hidden(headline)
        lines = [f"- **{name}:** {_literal(self._secrets.hidden(value))}" for name, value in facts]
        with contextlib.suppress(*VIEW_ERRORS):
            self._show(key, "markdown", "\n".join([_literal(headline), "", *lines]), brief)
        return headline

    def _list(self, key: str, rows: list[dict[str, str]], description: str) -> None:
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
    """A stop or a fault that we raise on purpose says all there is to say."""
    if record.exc_info and isinstance(record.exc_info[1], EvoshardError):
        record.exc_info = None
    return True


def _literal(text: str) -> str:
    """Users' text, such as an agent's command, is not Markdown."""
    return re.sub(r"[\\`*_\[\]<>&|~#!]", r"\\\g<0>", " ".join(text.split()))
