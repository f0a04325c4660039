"""Children of an agent's files: a merge of two lineages if one is due, and else an edit."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol

from evoshard.errors import listing
from evoshard.search import file_evidence
from evoshard.search.files import Files, FileSpace, changed, diff, merged
from evoshard.search.history import Candidate, History, key_of
from evoshard.search.models import SearchState
from evoshard.search.proposal import Mutation, MutationSource, Proposal, Rejection, RejectionCause
from evoshard.search.selection import Standing, ranked
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.workflow import Workflow

_LONGEST_REASON, _LONGEST_DIFF = 600, 4000


class FileEdit(NamedTuple):
    """What an editor made of the files."""

    changes: dict[str, bytes | None]
    """New content by path, or None for a file that it removed. Frozen files may be among them."""
    reason: str = ""
    cost_usd: float | None = 0.0
    crash: str | None = None
    """Why it did not finish. Its changes then count for nothing."""


class Editor(Protocol):
    source: MutationSource

    def edit(self, number: int, files: Files, evidence: str) -> FileEdit:
        """Make the proposal of this number. Asked the same again, it answers at no further cost."""


class Flaw(NamedTuple):
    cause: RejectionCause
    detail: str


@dataclass(frozen=True)
class FileProposer:
    space: FileSpace
    editor: Editor
    check: Callable[[Files], Flaw | None] = lambda files: None
    """Whatever has to hold beyond the limits on size. It is asked only about new files."""
    merges: bool = True

    def propose(
        self,
        history: History,
        state: SearchState,
        standings: Sequence[Standing],
        load: file_evidence.Load,
        rng: random.Random,
    ) -> Proposal:
        """A child of the first of the state's parents, or the reason why there is none."""
        parent = history.candidates[history.numbers[state.parents[0]]]
        if self.merges and (merge := self._merge(history, state, standings, parent)):
            return merge
        cases = file_evidence.choose_cases(history, parent, rng)
        text = file_evidence.describe(history, parent, cases, state.rejected, load)
        old, workflow = parent.individual.files, parent.individual.workflow
        edit = self.editor.edit(state.proposals, old, text)
        reason = " ".join(edit.reason.split())
        reason = file_evidence.clipped(reason, _LONGEST_REASON).replace("\n", " ")
        new, flaw = self._applied(old, edit)
        if not flaw and key_of(workflow, new) in history.numbers:
            flaw = Flaw("duplicate", "")
        flaw = flaw or self.flaw(new)
        if flaw:
            rejection = _rejection(flaw, reason, diff(old, new))
            return Proposal(None, cost_usd=edit.cost_usd, rollouts=1, rejection=rejection)
        if frozen := self._frozen_in(edit):
            reason += f" (Its edits of {listing(frozen, 3)} were dropped.)"
        made = Mutation(
            operator="edit",
            node=listing(changed(old, new), 5),
            detail=reason.strip() or "No reason was given.",
            source=self.editor.source,
        )
        aimed_at = tuple(each.instance_id for each in cases)
        return Proposal(workflow, (made,), edit.cost_usd, rollouts=1, files=new, aimed_at=aimed_at)

    def flaw(self, files: Files) -> Flaw | None:
        """Why no rollout should be spent on these files."""
        if excess := self.space.excess({path: len(text.encode()) for path, text in files.items()}):
            return Flaw("too_large", f"{excess}.")
        folders = {str(folder) for path in files for folder in PurePosixPath(path).parents}
        if both := sorted(files.keys() & folders):
            return Flaw("invalid", f"{both[0]} is both a file and a folder.")
        return self.check(files)

    def _applied(self, old: Files, edit: FileEdit) -> tuple[dict[str, str], Flaw | None]:
        new = dict(old)
        if edit.crash is not None:
            return new, Flaw("crashed", edit.crash)
        for path, content in edit.changes.items():
            if not self.space.allows(path):
                continue
            # A plain diff can neither make nor remove an empty file.
            if content is None:
                new = {k: text for k, text in new.items() if k != path or not text}
            elif (text := as_text(content)) is None:
                return new, Flaw("invalid", f"{path} is not UTF-8 text.")
            else:
                new[path] = text or ("" if old.get(path) == "" else "\n")
        if new == old:
            frozen = self._frozen_in(edit)
            told = f"It edited only {listing(frozen, 3)}, outside evolve_files." if frozen else ""
            return new, Flaw("no_change", told)
        return new, None

    def _frozen_in(self, edit: FileEdit) -> list[str]:
        return sorted(path for path in edit.changes if not self.space.allows(path))

    def _merge(
        self, history: History, state: SearchState, standings: Sequence[Standing], ours: Candidate
    ) -> Proposal | None:
        """With the fittest of another lineage, if each has won tasks that the other has not."""
        own, line = ours.individual, ours.ancestors
        our_number = history.numbers[own.behaviour]
        fitness = {each.number: each.fitness for each in standings}
        failed = {each.merged_with for each in state.rejected if each.parent == own.behaviour}
        for standing in ranked(standings):
            theirs = history.candidates[standing.number]
            other, shared = theirs.individual, line & theirs.ancestors
            if not shared or max(shared) in (standing.number, our_number):
                continue  # They are unrelated, or one descends from the other.
            if other.behaviour in failed or standing.fitness <= fitness.get(max(shared), 0):
                continue
            if any({standing.number, our_number} <= each.ancestors for each in history.candidates):
                continue  # They have been merged.
            base = history.candidates[max(shared)]
            our_wins, their_wins = _wins(ours, base), _wins(theirs, base)
            if not (our_wins - their_wins and their_wins - our_wins):
                continue
            files = merged(base.individual.files, own.files, other.files)
            workflow = _changed_one(base.individual.workflow, own.workflow, other.workflow)
            if key_of(workflow, files) in history.numbers:
                continue
            reason = f"with the edits of {other.behaviour[:12]}, which wins on other tasks"
            if flaw := self.flaw(files):
                rejection = _rejection(flaw, reason, diff(own.files, files), other.behaviour)
                return Proposal(None, rejection=rejection)
            paths = listing(changed(own.files, files), 5) or "workflow"
            made = Mutation(operator="merge", node=paths, detail=reason, source="merge")
            won = [
                history.training[i] for i in sorted(their_wins - our_wins)[: file_evidence.CASES]
            ]
            return Proposal(
                workflow, (made,), files=files, merged_with=other.behaviour, aimed_at=tuple(won)
            )
        return None


def as_text(content: bytes) -> str | None:
    """None for a binary file. The text encodes to the same bytes again."""
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _wins(candidate: Candidate, base: Candidate) -> set[int]:
    before = base.scores()
    return {task for task, score in candidate.scores().items() if score > before.get(task, 1)}


def _changed_one(base: Workflow, ours: Workflow, theirs: Workflow) -> Workflow:
    return theirs if behaviour(ours) == behaviour(base) else ours


def _rejection(flaw: Flaw, reason: str, change: str, merged_with: str | None = None) -> Rejection:
    return Rejection(
        merged_with=merged_with,
        cause=flaw.cause,
        detail=flaw.detail,
        reason=reason,
        diff=file_evidence.clipped(change, _LONGEST_DIFF),
    )
