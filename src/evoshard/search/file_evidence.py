"""What a proposer reads before it edits an agent's files. All of it is from training trials."""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence

from evoshard.errors import counted
from evoshard.search.files import diff
from evoshard.search.history import Candidate, History, effect, mean
from evoshard.search.models import Evaluation
from evoshard.search.proposal import Failure, Rejection

CASES = 3
"""Tasks whose trials are shown in full."""
EDITS_LISTED, REJECTIONS_LISTED = 15, 5
# In characters, for each trial that is shown.
_STATEMENT, _STEPS, _STEP, _PATCH, _LOG, _DIFF = 3000, 7000, 2500, 2500, 3500, 800

_OUR_TAGS = re.compile(r"<(?=/?(?:case|trial|edit|reason|agent-file|delete-file)\b)", re.I)
_REJECTED = {
    "crashed": "Not run: the editor crashed",
    "no_change": "Not run: it changed no file that may change",
    "duplicate": "Not run: the same files had been tried",
    "too_large": "Rejected for its size",
    "invalid": "Rejected as broken",
    "flagged": "Rejected: it quoted a task's id, solution or hidden tests",
}

Load = Callable[[Evaluation], Failure]
"""Gives all that was stored of a trial, whether it failed or not."""


def choose_cases(history: History, parent: Candidate, rng: random.Random) -> list[Evaluation]:
    """Failed trials on different tasks, or passed ones where none failed.

    A task is the likelier the worse the parent does on it, and the fewer edits it has prompted.
    """
    prompted = Counter(task for each in history.candidates for task in each.individual.aimed_at)
    scores = parent.scores()
    worst = {i: min(reversed(own), key=lambda e: e.score) for i, own in parent.trials.items()}
    failing = [i for i in sorted(scores) if scores[i] < 1]

    def wait(task: int) -> float:
        weight = (1 - scores[task] or 1) / (1 + prompted[history.training[task]])
        return rng.expovariate(weight**2)

    return [worst[i] for i in sorted(failing or sorted(scores), key=wait)[:CASES]]


def describe(
    history: History,
    parent: Candidate,
    cases: Sequence[Evaluation],
    rejected: Sequence[Rejection],
    load: Load,
) -> str:
    """How the parent has done, some of its trials in full, and what has been tried."""
    sections = {
        "How the agent has done with these files": _summary(parent),
        "Trials": "\n\n".join(_cases(history, parent, cases, load)),
        "Edits that were already tried": "\n".join(_tried(history, parent, rejected)),
    }
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items() if text)


def clipped(text: str, most: int) -> str:
    """Keep the start and the end, where a task is set and where it fails."""
    if len(text) > most:
        mark = "\n[...]\n"
        start = (most - len(mark)) // 3
        text = text[:start] + mark + text[len(text) - (most - len(mark) - start) :]
    return text.encode(errors="replace").decode()


def _quoted(text: str, most: int) -> str:
    """Quoted text must not pass for our own frame, or for an answer if it is echoed."""
    return _OUR_TAGS.sub("[", clipped(text.strip(), most))


def _summary(parent: Candidate) -> str:
    trials = parent.evaluations
    causes = Counter(each.cause or "failed" for each in trials if each.score < 1)
    lines = [
        f"It passed {len(trials) - causes.total()} of {counted(len(trials), 'trial')}, "
        f"on {counted(len(parent.trials), 'task')}.",
        *(f"- {count} {_quoted(cause, 200)}" for cause, count in causes.most_common(10)),
    ]
    if parent.cost > 0:
        lines.append(f"A trial costs ${parent.cost:.3g} on average.")
    return "\n".join(lines)


def _cases(
    history: History, parent: Candidate, cases: Sequence[Evaluation], load: Load
) -> list[str]:
    """Each failure stands beside a pass of the same task, where any candidate has had one."""

    def shown(trial: Evaluation, beside: str = "") -> str:
        own = load(trial)
        return (
            f"<case>\nTask {trial.instance_id}:\n{_quoted(own.statement, _STATEMENT)}\n\n"
            f"{_trial(trial, own, parent, parent)}{beside}\n</case>"
        )

    texts, has_pass = [], False
    for case in cases:
        task, beside = history.training.index(case.instance_id), ""
        passes = (
            (each, owner)
            for owner in (parent, *reversed(history.candidates))
            for each in owner.trials.get(task, ())
            if each.score > case.score
        )
        if better := next(passes, None):
            trial, owner = better
            beside = "\n" + _trial(trial, load(trial), owner, parent)
        has_pass |= bool(better) or case.score == 1
        texts.append(shown(case, beside))
    if not has_pass:
        passed = [each for each in parent.evaluations if each.score == 1]
        texts += [shown(each) for each in passed[-1:]]
    return texts


def _trial(trial: Evaluation, own: Failure, owner: Candidate, parent: Candidate) -> str:
    messages = own.trajectory.messages if own.trajectory else ()
    # What comes before the first answer repeats the task and the instructions.
    first = next((n for n, each in enumerate(messages) if each.role == "assistant"), 0)
    steps = "\n".join(f"[{each.role}] {clipped(each.text, _STEP)}" for each in messages[first:])
    other = diff(parent.individual.files, owner.individual.files)
    parts = {
        "It ran with these changes to the files": _quoted(other, 2 * _DIFF),
        "Outcome": _quoted(own.outcome, _STEP),
        "Cost": f"${trial.cost_usd:.3g}" if trial.cost_usd else "",
        "What the agent did": _quoted(steps, _STEPS),
        "Its patch": _quoted(own.patch, _PATCH),
        "Test output": _quoted(own.log, _LOG) if trial.score < 1 else "",
    }
    body = "\n\n".join(f"{title}:\n{text}" for title, text in parts.items() if text)
    return f'<trial result="{"passed" if trial.score == 1 else "failed"}">\n{body}\n</trial>'


def _tried(history: History, parent: Candidate, rejected: Sequence[Rejection]) -> list[str]:
    entries = []
    edited = [
        (number, each, history.candidates[each.parent])
        for number, each in enumerate(history.candidates)
        if each.parent is not None and each.individual.origin == "mutant"
        if each.individual.files != history.candidates[each.parent].individual.files
    ]
    for number, child, before in edited[-EDITS_LISTED:]:
        found = effect(before.evaluations, child.evaluations)
        told = "Effect: not measured yet"
        if found.tasks:
            told = (
                f"Effect: better on {found.gained} and worse on {found.lost} of "
                f"{counted(found.tasks, 'task')}"
            )
        elif child.trials:
            told = f"Effect: it scored {mean(child.scores().values()):.0%}, on other tasks"
        if before.cost > 0 and child.cost > 0:
            told += f", at {child.cost / before.cost:.0%} of the cost"
        told += f". It is {'' if number in parent.ancestors else 'not '}in the current files."
        change = diff(before.individual.files, child.individual.files)
        entries.append(_entry(child.individual.mutations[0].detail, change, told))
    for each in rejected[-REJECTIONS_LISTED:]:
        # What a flagged edit quoted may be a holdout task's, so none of it is repeated.
        if each.cause == "flagged":
            entries.append(_entry("", "", f"{_REJECTED[each.cause]}."))
        else:
            told = f"{_REJECTED[each.cause]}. {_quoted(each.detail, _DIFF)}"
            entries.append(_entry(each.reason, each.diff, told))
    return entries


def _entry(reason: str, change: str, outcome: str) -> str:
    parts = (reason and f"Reason: {_quoted(reason, _DIFF)}", _quoted(change, _DIFF), outcome)
    return "<edit>\n" + "\n".join(filter(None, parts)) + "\n</edit>"
