"""The pages of a run and of a study in Prefect's UI."""

import contextlib
import json

from evoshard.comparing.models import Comparison
from evoshard.comparing.wording import changes, points, side
from evoshard.errors import counted
from evoshard.flows.service.flow_page import VIEW_ERRORS, FlowPage
from evoshard.runs import wording
from evoshard.runs.folder import RunFolder
from evoshard.runs.status import read_status
from evoshard.runs.summary import Summary
from evoshard.studies.folder import StudyFolder
from evoshard.studies.models import StudyResult
from evoshard.studies.progress import Progress
from evoshard.studies.wording import (
    audit_figures,
    cost_figures,
    early_stop,
    holdout_name,
    meaning,
    search_lines,
    shown,
)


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
        states = [each.state for each in status.shards]
        tally = ", ".join(f"{states.count(each)} {each}" for each in sorted(set(states)))
        self._show("shards", "table", json.dumps(status.shard_rows()), tally)

    def conclude(self, summary: Summary) -> str:
        """Show the summary, and return its headline and warnings."""
        facts = list(wording.facts(summary))
        seen = wording.seen_statuses(summary)
        counts = ", ".join("{status} {trials} ({share})".format(**row) for row in seen)
        if 1 < len(summary.by_repo) < summary.instances:
            told = f"{len(summary.by_repo):,} repositories"
            self._show_table("repositories", wording.repos(summary), told)
        score = f"resolved {summary.counts['resolved']:,} of {summary.total:,}"
        headline = wording.headline(summary)
        lines = [*(each.text for each in facts), f"Trials: {counts}."]
        self._show_result(f"{score}: {summary.resolve_rate:.1%}", headline, lines)
        return " ".join([f"{headline}.", *(each.text for each in facts if each.level != "info")])

    def compared(self, comparison: Comparison) -> str:
        """Show the comparison with the baseline, and return its headline."""
        lines = [
            *(f"Warning: {each}" for each in comparison.warnings),
            f"Baseline: {side(comparison.base, comparison.partial_credit)}",
            f"This run: {side(comparison.new, comparison.partial_credit)}",
            *(" ".join(each.split()) for each in changes(comparison)),
            *filter(None, [comparison.advice]),
        ]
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
            self._show_table(
                "flips", rows, f"{comparison.gained:,} gained, {comparison.lost:,} lost"
            )
        brief = f"{comparison.verdict}: {points(comparison.difference)} points"
        headline = f"Verdict: {comparison.verdict}. {comparison.sentence}"
        self._show_text("comparison", brief, headline, lines)
        doubts = len(comparison.warnings)
        return f"{headline} See {counted(doubts, 'warning')} in the log." if doubts else headline

    def not_compared(self, cause: str) -> str:
        self.notice(told := f"Not compared with a baseline. {cause}")
        self._show_text("comparison", "not compared", told, [])
        return told


class StudyPage(FlowPage):
    """A study's page: its generations and its verdict."""

    _progress: Progress

    def progressed(self, progress: Progress) -> None:
        self._progress = progress
        self._begun.set()

    def watched(self, generation: int, holdout_score: float) -> None:
        self._log.info(f"Generation {generation}: holdout {holdout_score:.1%}")

    def refresh(self) -> None:
        progress, generations = self._progress, self._progress.generations
        stage = "Audit" if progress.auditing else f"Generation {len(generations)}"
        self._show("progress", "progress", 100 * progress.share, f"{stage}, {progress.spent} spent")
        rows = [
            each.model_dump(include={"generation", "candidates"})
            | {"best score": f"{each.best_score:.1%}", "best fitness": f"{each.best_fitness:.3f}"}
            for each in generations
        ]
        if rows:
            self._show("generations", "table", json.dumps(rows), counted(len(rows), "generation"))

    def conclude(self, result: StudyResult) -> str:
        """Show the result, and return its headline."""
        with contextlib.suppress(*VIEW_ERRORS):
            spent = f"{counted(result.rollouts_spent, 'rollout')} spent"
            self._show("progress", "progress", 100.0, spent)
        headline = f"Verdict: {result.verdict}. On the holdout: {audit_figures(result)}"
        holdout, stored = holdout_name(result), StudyFolder(self.folder.absolute())
        lines = [
            meaning(result),
            *filter(None, [cost_figures(result), early_stop(result)]),
            f"Champion on training: {result.train_score:.1%}",
            f"Seed on training: {result.seed_train_score:.1%}",
            f"Champion on the {holdout}: {shown(result.holdout_score, '.1%')}",
            f"Seed on the {holdout}: {shown(result.seed_holdout_score, '.1%')}",
            f"Overfit flag: {'yes' if result.overfit else 'no'}",
            *search_lines(result),
            f"Champion: {stored.champion(result)}",
        ]
        self._show_result(result.verdict, headline, lines)
        return headline
