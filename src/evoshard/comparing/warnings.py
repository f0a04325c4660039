"""The warnings and notes of a comparison: what besides the agents could explain a difference."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from evoshard.comparing.results import InstanceResult, Results
from evoshard.comparing.wording import points
from evoshard.errors import counted, listing
from evoshard.runs.manifest import facts, is_detail, unknowns
from evoshard.stats.paired import Conclusion, Pair, judge
from evoshard.stats.rates import Score

_MAY_DIFFER = ("agent", "agent configuration", "--repeats")
_MOST_CHANGES = 8
_NAMES = {"configuration": "limits", "harness version": "grader", "image digests": "images"}


class Selection(NamedTuple):
    """The finding that the paired tasks were chosen by the outcomes of `run`, which has more."""

    side: Literal["base", "new"]
    favours: str
    run: Results
    other: Results
    ids: Sequence[str]

    def sentence(self, difference: float) -> str:
        return (
            f"No verdict can be given: the {len(self.ids):,} paired tasks seem chosen by the "
            f"{self.favours} of {self.run.path}, which could by itself make a difference such as "
            f"this one of {points(difference)} points."
        )

    def warning(self) -> str:
        paired, rest = (
            statistics.fmean(self.run.by_id[each].score.rate for each in ids)
            for ids in (self.ids, self.run.by_id.keys() - self.ids)
        )
        return (
            f"{self.run.path} resolved {paired:.1%} of the paired tasks and {rest:.1%} of its "
            f"others. On tasks chosen for a run's {self.favours}, even the same agent does "
            f"{'better' if self.favours == 'failures' else 'worse'} the next time."
        )

    def advice(self) -> str:
        rest = counted(len(self.run.by_id) - len(self.ids), "task")
        return (
            f"Run the agent of {self.other.path} on the other {rest} too, or on a random sample of "
            f"all. To judge just these tasks, run the agent of {self.run.path} on them again, into "
            "a new folder, and compare with that."
        )


def find_selection(base: Results, new: Results, ids: Sequence[str]) -> Selection | None:
    paired = set(ids)
    for run, other in ((base, new), (new, base)):
        if favours := run.outcome_that_chose(paired):
            return Selection("base" if run is base else "new", favours, run, other, ids)
    return None


def warnings(
    base: Results, new: Results, ids: Sequence[str], verdict: Conclusion | Selection | None
) -> Iterator[str]:
    if base.path.resolve() == new.path.resolve():
        yield f"{new.path} is compared with itself."
    yield from (*unfinished(base), *unfinished(new), *conditions(base, new, ids))
    for run in (base, new):
        if untested := sum(run.by_id[each].untested for each in ids):
            yield (
                f"The tests of {counted(untested, 'trial')} of {run.path} never ran to their end, "
                "and count as not resolved. Score those patches again before you decide."
            )
    if isinstance(verdict, Selection):
        yield verdict.warning()
    elif verdict:
        yield from _other_verdicts(base, new, ids, verdict)


def notes(base: Results, new: Results, ids: Sequence[str]) -> Iterator[str]:
    before, after = ((run.manifest.agent and run.manifest.agent.facts) or {} for run in (base, new))
    # An install can have hundreds of packages, which must not bury a change of model.
    names = sorted((name for name in before if name in after), key=is_detail)
    changed = [
        f"{name} ({before[name]}, then {after[name]})"
        for name in names
        if before[name] != after[name] and not name.startswith("file ")
    ]
    if changed:
        more = f"; and {len(changed) - _MOST_CHANGES:,} more" if changed[_MOST_CHANGES:] else ""
        yield f"The agents differ in {'; '.join(changed[:_MOST_CHANGES])}{more}."
    for run in (base, new):
        if own := sorted(run.by_id.keys() - ids):
            tasks = counted(len(own), "task")
            yield f"Left out: {tasks} that only {run.path} has ({listing(own, 3)})."
    manifests = (base.manifest, new.manifest)
    missing = {*unknowns(manifests), *base.manifest.unchecked, *new.manifest.unchecked}
    if unknown := [name for fact, name in _NAMES.items() if fact in missing]:
        yield f"Not compared, as an import does not record it: {listing(unknown)}."


def unfinished(run: Results) -> Iterator[str]:
    if not run.finished and not run.stopping:
        yield (
            f"{run.path} is unfinished. Quick trials end first, and looking again and again "
            "finds differences that are not there, so wait for its end before you decide."
        )


def conditions(base: Results, new: Results, ids: Sequence[str]) -> Iterator[str]:
    """Each way in which the tasks, limits, grader or images of two runs differ."""
    before, after = facts(base.manifest), facts(new.manifest)
    for label, old in before.items():
        may_differ = label in _MAY_DIFFER or label.startswith("agent's")
        if not may_differ and (now := after.get(label)) and now.key != old.key:
            name = f"setting {label}" if label.startswith("--") else _NAMES.get(label, label)
            yield f"The {name} differs: {old.shown} in {base.path}; {now.shown} in {new.path}."
    if changed := [each for each in ids if _other_image(base.by_id[each], new.by_id[each])]:
        yield (
            f"Between {base.path} and {new.path}, the image differs for "
            f"{counted(len(changed), 'task')}: {listing(changed, 5)}."
        )


def _other_image(base: InstanceResult, new: InstanceResult) -> bool:
    if base.digests and new.digests:
        return base.digests != new.digests
    return bool(base.images and new.images) and base.images != new.images


def _other_verdicts(
    base: Results, new: Results, ids: Sequence[str], verdict: Conclusion
) -> Iterator[str]:
    """Warn if counting errors as passes, or flagged passes as failures, changes the verdict."""

    def recounted(errors_of: Results | None = None, *, unflagged: bool = False) -> Conclusion:
        def score(run: Results, instance_id: str) -> Score:
            own = run.by_id[instance_id]
            passes = own.resolved + own.errors * (run is errors_of) - own.flagged * unflagged
            return Score(passes, own.trials)

        return judge(Counter(Pair(score(base, each), score(new, each)) for each in ids)).verdict

    for run in (base, new):
        errors = sum(run.by_id[each].errors for each in ids)
        if errors and (other := recounted(errors_of=run)) != verdict:
            remedy = "Score those patches again: an imported error may also be a bad patch."
            if run.manifest.kind == "run":
                remedy = f"Run `evoshard retry {run.path}`."
            yield (
                f"Errors could change the verdict: with the {counted(errors, 'error')} of "
                f"{run.path} counted as resolved, it is {other}. {remedy}"
            )
    flagged = [sum(run.by_id[each].flagged for each in ids) for run in (base, new)]
    if any(flagged) and (other := recounted(unflagged=True)) != verdict:
        yield (
            f"Flagged trials could change the verdict: with no flagged pass counted "
            f"({flagged[0]:,} in {base.path}, {flagged[1]:,} in {new.path}), it is {other}. "
            "Read their patches."
        )
