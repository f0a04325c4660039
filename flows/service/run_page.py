"""A benchmark's page in the UI: its shards, its summary and its comparison with a baseline."""

import json

from evoshard.comparing.models import Comparison
from evoshard.comparing.wording import cost_change, points, side
from evoshard.errors import counted
from evoshard.flows.service.page import FlowPage
from evoshard.runs import wording
from evoshard.runs.folder import RunFolder
from evoshard.runs.status import read_status
from evoshard.runs.summary import Summary
from evoshard.trial.records import STATUSES


class RunPage(FlowPage):
    """Reads the folder, so it also counts what other processes have finished."""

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
