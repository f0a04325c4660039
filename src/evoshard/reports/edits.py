"""A study's edits, each with its reason, its diff and what it was seen to do."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evoshard.comparing.wording import points
from evoshard.errors import counted
from evoshard.reports.candidates import CandidateView
from evoshard.reports.trimming import fair_share, trimmed
from evoshard.search.files import diff
from evoshard.search.history import effect, mean
from evoshard.search.models import Evaluation, SearchState
from evoshard.search.proposal import Rejection

_ROOM = 2_000_000
"""Characters, for all diffs of a page but the champion's own."""
_LINE_KINDS = {
    "file": r"(--- |\+\+\+ )([ab]/|/dev/null)",
    "hunk": "@@",
    "added": r"\+",
    "removed": "-",
}

Diff = list[tuple[str, str]]
"""Runs of lines, each with its kind."""


class EditView(NamedTuple):
    """What made a candidate of its parent."""

    child: CandidateView
    parents: str
    diff: Diff
    effect: str
    tone: str
    """Gained, lost or same, by the tasks that it won and lost."""
    flags: str


class Rejected(NamedTuple):
    rejection: Rejection
    parent: str
    diff: Diff


def edits_of(
    candidates: Sequence[CandidateView], search: SearchState, full: bool
) -> tuple[list[EditView], list[Rejected]]:
    """Those that ran, and those that were rejected before that."""
    by_key = {each.individual.behaviour: each for each in candidates}
    pairs = [(candidates[each.parent], each) for each in candidates if each.parent is not None]
    texts = [diff(parent.individual.files, child.individual.files) for parent, child in pairs]
    sizes = [*map(len, texts), *(len(each.diff) for each in search.rejected)]
    most = None if full else fair_share(sizes, _ROOM)
    edits = []
    for (parent, child), text in zip(pairs, texts, strict=True):
        other = by_key.get(child.individual.merged_with or "")
        before, after = ([*each.trials, *each.pruning] for each in (parent, child))
        flags = Counter(flag for each in after for flag in each.flags)
        edits.append(
            EditView(
                child,
                " and ".join(each.name for each in (parent, other) if each),
                coloured(trimmed(text, most)),
                *_measured(before, after),
                ", ".join(f"{flag} in {counted(n, 'trial')}" for flag, n in flags.items()),
            )
        )
    return edits, [
        Rejected(each, _name(by_key, each.parent), coloured(trimmed(each.diff, most)))
        for each in search.rejected
    ]


def coloured(text: str) -> Diff:
    def kind(line: str) -> str:
        return next((name for name, start in _LINE_KINDS.items() if re.match(start, line)), "")

    lines = re.findall(r"[^\n]*\n|[^\n]+", text.replace("\r", "\N{SYMBOL FOR CARRIAGE RETURN}"))
    return [(name, "".join(run)) for name, run in itertools.groupby(lines, kind)]


def _name(by_key: Mapping[str, CandidateView], key: str) -> str:
    return by_key[key].name if key in by_key else ""


def _measured(before: Sequence[Evaluation], after: Sequence[Evaluation]) -> tuple[str, str]:
    """On the tasks that both have run, since tasks differ far more than candidates do."""
    found = effect(before, after)
    if not found.tasks:
        return "no task in common with its parent" if after else "not run", "same"
    told = (
        f"{points(found.difference)} points: {found.gained} gained and {found.lost} lost of "
        f"{counted(found.tasks, 'task')}"
    )
    shared = {each.instance_id for each in before} & {each.instance_id for each in after}
    costs = [
        mean(mean(each.cost_usd for each in side if each.instance_id == task) for task in shared)
        for side in (before, after)
        if all(each.cost_usd is not None for each in side)
    ]
    if len(costs) == 2 and costs[0] and round(costs[1] / costs[0], 2) != 1:
        told += f", at {costs[1] / costs[0]:.0%} of the cost"
    lead = found.gained - found.lost
    return told, "gained" if lead > 0 else "lost" if lead < 0 else "same"
