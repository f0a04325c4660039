"""What a flow run shows in Prefect's UI: its log, and artifacts for progress and results."""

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

from evoshard.comparing.models import Comparison
from evoshard.comparing.wording import cost_change, points, side
from evoshard.errors import EvoshardError, counted
from evoshard.progress import listening
from evoshard.redaction import Secrets
from evoshard.runs import wording
from evoshard.runs.folder import RunFolder
from evoshard.runs.status import read_status
from evoshard.runs.summary import Summary
from evoshard.studies.budget import Reserve
from evoshard.studies.models import StudyResult
from evoshard.studies.progress import Progress, StudyListener
from evoshard.trial.records import STATUSES

_REFRESH_SECONDS = 3
_LAST_REFRESH_SECONDS = 60
_STOPPING_SECONDS = 0.5
_MOST_ROWS = 500
# The page is only a view, so no run fails for its sake.
_VIEW_ERRORS = (httpx.HTTPError, PrefectException, EvoshardError, OSError)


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
                    with contextlib.suppress(*_VIEW_ERRORS):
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
        with contextlib.suppress(*_VIEW_ERRORS):
            self._show(key, "markdown", "\n".join([_literal(headline), "", *lines]), brief)
        return headline

    def _list(self, key: str, rows: list[dict[str, str]], description: str) -> None:
        if len(rows) > _MOST_ROWS:
            description += f"; the first {_MOST_ROWS} are listed"
        with contextlib.suppress(*_VIEW_ERRORS):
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


class RunPage(FlowPage):
    """A benchmark's page. It reads the folder, so it also counts other processes' trials."""

    _tenths = 0

    def begin(self, total: int, done: int, resolved: int) -> None:
        self._log.info(f"{counted(total - done, 'trial')} to run; {done:,} finished before.")
        self._tenths = 10 * done // total
        self._begun.set()

    def refresh(self) -> None:
        status = read_status(RunFolder(self.folder))
        errors = status.counts["error"]
        done = sum(status.counts.values()) - errors
        told = f"{done:,} of {counted(status.total, 'trial')} done, "
        told += f"{status.counts['resolved']:,} resolved"
        told += f", {counted(errors, 'error')} to retry" if errors else ""
        if (tenths := 10 * done // status.total) > self._tenths:
            self._tenths = tenths
            self._log.info(told)
        self._show("progress", "progress", 100 * done / status.total, told)
        seen = [name for name in STATUSES if status.counts[name] or name == "resolved"]
        rows = [
            {"shard": each.shard, "state": each.state, "trials": each.total}
            | {name: each.counts[name] for name in seen}
            for each in status.shards
        ]
        states = [each.state for each in status.shards]
        tally = ", ".join(f"{states.count(each)} {each}" for each in sorted(set(states)))
        self._show("shards", "table", json.dumps(rows), tally)

    def conclude(self, summary: Summary) -> str:
        """Show the summary, and return its headline."""
        facts: dict[str, str] = {name: f"{n:,}" for name, n in summary.counts.items() if n}
        if summary.partial_credit:
            facts["Mean reward, with partial credit"] = f"{summary.mean_reward:.1%}"
        facts |= wording.attempts(summary)
        if summary.flagged:
            kinds = ", ".join(f"{flag} {count:,}" for flag, count in summary.flag_counts.items())
            facts["Flagged"] = f"{kinds}; {summary.unflagged_rate:.1%} with no flagged pass counted"
        facts["Tasks"] = f"{summary.instances:,} of {summary.suite_size:,}"
        facts["Verdicts from the cache"] = f"{summary.cached_verdicts:,}"
        facts["Cost"] = wording.cost(summary) or "unknown"
        if summary.lost_cost_usd:
            facts["Lost to attempts cut short"] = f"${summary.lost_cost_usd:,.2f}"
        if len(summary.by_repo) > 1:
            told = f"{len(summary.by_repo):,} repositories"
            self._list("repositories", wording.repos(summary), told)
        low, high = summary.interval
        score = f"resolved {summary.counts['resolved']:,} of {summary.total:,}"
        return self._conclude(
            f"{score}: {summary.resolve_rate:.1%}",
            f"{summary.agent} {score} on {summary.tasks}: {summary.resolve_rate:.1%} "
            f"(95% interval {low:.1%} to {high:.1%})",
            facts,
        )

    def compared(self, comparison: Comparison) -> str:
        """Show the comparison with the baseline, and return its headline."""
        facts = [("Warning", each) for each in comparison.warnings]
        facts += [
            ("Baseline", side(comparison.base, comparison.partial_credit)),
            ("This run", side(comparison.new, comparison.partial_credit)),
            ("Tasks", f"{comparison.gained:,} gained, {comparison.lost:,} lost"),
            ("Cost", cost_change(comparison) or "unknown"),
        ]
        facts += [("Note", each) for each in comparison.notes]
        if comparison.advice:
            facts.append(("To settle it", comparison.advice))
        for warning in comparison.warnings:
            self.notice(warning)
        rows = [
            {
                "task": each.instance_id,
                "change": "gained" if each.difference > 0 else "lost",
                "baseline": f"{each.base_resolved}/{each.base_trials}",
                "this run": f"{each.new_resolved}/{each.new_trials}",
            }
            for each in sorted(comparison.flips, key=lambda each: each.difference)
        ]
        if rows:
            self._list("flips", rows, f"{comparison.gained:,} gained, {comparison.lost:,} lost")
        brief = f"{comparison.verdict}: {points(comparison.difference)} points"
        headline = f"Verdict: {comparison.verdict}. {comparison.sentence}"
        headline = self._tell("comparison", brief, headline, facts)
        doubts = len(comparison.warnings)
        return f"{headline} See {counted(doubts, 'warning')} in the log." if doubts else headline

    def not_compared(self, cause: str) -> str:
        self.notice(told := f"Not compared with a baseline. {cause}")
        return self._tell("comparison", "not compared", told, [])


class StudyPage(FlowPage):
    """A study's page: its generations and its verdict."""

    _progress: Progress

    def progressed(self, progress: Progress) -> None:
        self._progress = progress
        self._begun.set()

    def watched(self, generation: int, holdout_score: float) -> None:
        self._log.info(f"Generation {generation}: holdout {holdout_score:.1%}")

    def refresh(self) -> None:
        auditing, generations, ledger, budget = self._progress
        stage = "Audit" if auditing else f"Generation {len(generations)}"
        share = min(0.99, max(ledger.shares(budget, Reserve()).values()))
        told = f"{stage}, {counted(ledger.rollouts, 'rollout')} spent"
        self._show("progress", "progress", 100 * share, told)
        rows = [
            each.model_dump(include={"generation", "candidates"})
            | {"best score": f"{each.best_score:.1%}", "best fitness": f"{each.best_fitness:.3f}"}
            for each in generations
        ]
        if rows:
            self._show("generations", "table", json.dumps(rows), counted(len(rows), "generation"))

    def conclude(self, result: StudyResult) -> str:
        """Show the result, and return its headline."""
        with contextlib.suppress(*_VIEW_ERRORS):
            spent = f"{counted(result.rollouts_spent, 'rollout')} spent"
            self._show("progress", "progress", 100.0, spent)
        low, high = (100 * each for each in result.interval)
        facts = {
            "Champion on training": f"{result.train_score:.1%}",
            "Seed on training": f"{result.seed_train_score:.1%}",
            "Champion on the holdout": _known(result.holdout_score, "{:.1%}"),
            "Seed on the holdout": _known(result.seed_holdout_score, "{:.1%}"),
            "Overfit flag": "yes" if result.overfit else "no",
            "Stop reason": result.stop_reason,
            "Cost": _known(result.usd_spent, "${:,.2f}"),
        }
        return self._conclude(
            result.verdict,
            f"Verdict: {result.verdict}. {100 * result.difference:+.1f} points on the holdout "
            f"(95% interval {low:+.1f} to {high:+.1f}), p = {result.p_value:.2g}",
            facts,
        )


def _known(value: float | None, form: str) -> str:
    return "unknown" if value is None else form.format(value)
