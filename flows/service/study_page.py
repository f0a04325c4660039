"""A study's page in the UI: its generations and its verdict."""

import contextlib
import json

from evoshard.errors import counted
from evoshard.flows.service.page import VIEW_ERRORS, FlowPage
from evoshard.studies.budget import Reserve
from evoshard.studies.models import StudyResult
from evoshard.studies.progress import Progress


class StudyPage(FlowPage):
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
        with contextlib.suppress(*VIEW_ERRORS):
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
