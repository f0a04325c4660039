"""What else, besides the agents, could have made two runs differ."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from evoshard.comparing.results import InstanceResult, Results
from evoshard.errors import counted, listing
from evoshard.runs.manifest import facts, unknowns
from evoshard.stats.paired import Conclusion, Pair, judge
from evoshard.stats.rates import Score

_MAY_DIFFER = ("agent", "agent configuration", "--repeats")
_NAMES = {"configuration": "limits", "harness version": "grader", "image digests": "images"}


def warnings(base: Results, new: Results, ids: Sequence[str], verdict: Conclusion) -> Iterator[str]:
    if base.path.samefile(new.path):
        yield f"{new.path} is compared with itself."
    for run in (base, new):
        if not run.finished:
            yield (
                f"{run.path} is unfinished. Quick trials end first, and looking again and again "
                "finds differences that are not there, so wait for its end before you decide."
            )
    yield from _conditions(base, new)
    if changed := [each for each in ids if _other_image(base.by_id[each], new.by_id[each])]:
        yield f"The image differs for {counted(len(changed), 'task')}: {listing(changed, 5)}."
    yield from _other_verdicts(base, new, ids, verdict)


def notes(base: Results, new: Results, ids: Sequence[str]) -> Iterator[str]:
    for run in (base, new):
        if own := sorted(run.by_id.keys() - ids):
            tasks = counted(len(own), "task")
            yield f"Left out: {tasks} that only {run.path} has ({listing(own, 3)})."
    manifests = (base.manifest, new.manifest)
    missing = {*unknowns(manifests), *base.manifest.unchecked, *new.manifest.unchecked}
    if unknown := [name for fact, name in _NAMES.items() if fact in missing]:
        yield f"Not compared, as an import does not record it: {listing(unknown)}."


def _conditions(base: Results, new: Results) -> Iterator[str]:
    before, after = facts(base.manifest), facts(new.manifest)
    for label, old in before.items():
        if label not in _MAY_DIFFER and (now := after.get(label)) and now.key != old.key:
            name = f"setting {label}" if label.startswith("--") else _NAMES.get(label, label)
            yield f"The {name} differs: {old.shown} in {base.path}; {now.shown} in {new.path}."


def _other_image(base: InstanceResult, new: InstanceResult) -> bool:
    if base.digests and new.digests:
        return base.digests != new.digests
    return bool(base.images and new.images) and base.images != new.images


def _other_verdicts(
    base: Results, new: Results, ids: Sequence[str], verdict: Conclusion
) -> Iterator[str]:
    """Judge again with the doubtful trials turned around."""
    results = [(base.by_id[each], new.by_id[each]) for each in ids]

    def recounted(*passes: Callable[[InstanceResult], int]) -> Conclusion:
        pairs = (
            Pair(*(Score(count(one), one.trials) for count, one in zip(passes, both, strict=True)))
            for both in results
        )
        return judge(Counter(pairs)).verdict

    def plain(result: InstanceResult) -> int:
        return result.resolved

    def lucky(result: InstanceResult) -> int:
        return result.resolved + result.errors

    def unflagged(result: InstanceResult) -> int:
        return result.resolved - result.flagged

    for run, passes in ((base, (lucky, plain)), (new, (plain, lucky))):
        errors = sum(run.by_id[each].errors for each in ids)
        if errors and (other := recounted(*passes)) != verdict:
            remedy = "Score those patches again: an imported error may also be a bad patch."
            if run.manifest.kind == "run":
                remedy = f"Run `evoshard retry {run.path}`."
            yield (
                f"Errors could change the verdict: with the {counted(errors, 'error')} of "
                f"{run.path} counted as resolved, it is {other}. {remedy}"
            )
    flagged = [sum(run.by_id[each].flagged for each in ids) for run in (base, new)]
    if any(flagged) and (other := recounted(unflagged, unflagged)) != verdict:
        yield (
            f"Flagged trials could change the verdict: with no flagged pass counted "
            f"({flagged[0]:,} in {base.path}, {flagged[1]:,} in {new.path}), it is {other}. "
            "Read their patches."
        )
