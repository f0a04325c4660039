"""What `evolve` prints: its progress and its last words."""

import contextlib
import shlex
from collections.abc import Iterator

from rich import progress

from evoshard.cli import display
from evoshard.cli.display import say
from evoshard.progress import listening
from evoshard.studies import wording
from evoshard.studies.folder import StudyFolder
from evoshard.studies.models import StudyResult
from evoshard.studies.progress import Progress, StudyListener

_COLOURS = {"improved": "green", "inconclusive": "yellow", "worse": "red"}


class _Live(display.Notices, StudyListener):
    """A line for each generation and, on a terminal, a bar of the budget."""

    def __init__(self, bar: progress.Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("starting", total=None, spent="")
        self._shown: int | None = None
        self._auditing = False

    def watched(self, generation: int, holdout_score: float) -> None:
        say(f"generation {generation}: holdout {holdout_score:.1%}", aside=True)

    def progressed(self, progress: Progress) -> None:
        auditing, generations, spent = progress.auditing, progress.generations, progress.spent
        if self._shown is None:
            self._shown = len(generations)
            if progress.ledger.rollouts:
                say(f"Resuming in generation {len(generations)}, with {spent} spent.", aside=True)
        for each in generations[self._shown :]:
            say(
                f"generation {each.generation}: best training score {each.best_score:.1%} "
                f"(fitness {each.best_fitness:.3f}) of {each.candidates} candidates; {spent}",
                aside=True,
            )
        self._shown = len(generations)
        if auditing and not self._auditing:
            say("Auditing the champion against the seed, on the holdout.", aside=True)
        self._auditing = auditing
        best = f", best {generations[-1].best_score:.1%}" if generations else ""
        self._bar.update(
            self._task,
            description="audit" if auditing else f"generation {len(generations)}{best}",
            total=1,
            completed=progress.share,
            spent=spent,
        )


@contextlib.contextmanager
def live_progress() -> Iterator[None]:
    bar = display.live_bar(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[spent]}"),
        progress.TimeElapsedColumn(),
    )
    with bar, listening(_Live(bar)):
        yield


def show_result(result: StudyResult, folder: StudyFolder) -> None:
    for line in wording.search_lines(result):
        say(line)
    _show_champion(result)
    display.show(display.table_of(wording.score_rows(result)))
    if len(result.pareto_front) > 1:
        _show_front(result)
    for line in wording.audit_lines(result):
        say(line)
    if result.overfit:
        say(
            "Overfit flag: the holdout score is more than 15% below the training score. "
            "Chance alone often does that on small sets, so go by the verdict.",
            "yellow",
        )
    say(wording.verdict_line(result), f"bold {_COLOURS[result.verdict]}")
    best = folder.champion(result)
    patch = f"  Diff: {folder.best_diff}" if result.changed_files else ""
    say(f"Champion: {shlex.quote(str(best))}{patch}  Result: {folder.result_file}")


def _show_champion(result: StudyResult) -> None:
    if result.champion == result.seed:
        say("\nNo candidate beat the seed, so the seed is the champion.")
        return
    ending = " with these changes:" if result.mutations else "."
    say(f"\nThe champion is {wording.origin(result)}{ending}")
    for each in result.mutations:
        if each.operator != "drop":
            say(f"  {each.operator} {each.node}: {each.detail}")
    for title, edits in (
        ("Dropped before the audit, for earning nothing:", result.dropped),
        ("Kept untested, for lack of budget:", result.untested),
    ):
        if edits:
            say("\n  ".join([title, *edits]))


def _show_front(result: StudyResult) -> None:
    front = result.pareto_front[:8]
    has_own_scores = all(each.train_score is not None for each in front)
    has_estimates = any(each.train_score != each.estimated_score for each in front)
    is_priced = any(each.cost_usd for each in front)
    labels = {result.seed: " (seed)", result.champion: " (champion)"}
    rows = []
    for each in front:
        row = {"Pareto front": each.behaviour[:12] + labels.get(each.behaviour, "")}
        if has_own_scores:
            row["training"] = f"{each.train_score:.1%}"
        if has_estimates:
            row["estimated"] = f"{each.estimated_score:.1%}"
        row |= {"nodes": str(each.nodes), "rollouts": f"{each.rollouts:,}"}
        if is_priced:
            row["$ a rollout"] = wording.shown(each.cost_usd, ".3f")
        rows.append(row)
    display.show(display.table_of(rows))
    if has_estimates:
        say(wording.TWO_SCORES)
