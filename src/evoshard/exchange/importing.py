"""`evoshard import`: makes a folder of records from the results of other tools."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from evoshard.agents.base import Identity
from evoshard.errors import Refused, counted, listing
from evoshard.exchange import harbor
from evoshard.exchange.finding import Sources
from evoshard.exchange.joining import ImportNotes, Joined, join
from evoshard.files import atomic
from evoshard.progress import listener
from evoshard.runs.folder import RunFolder
from evoshard.runs.manifest import Manifest, differences, unknowns
from evoshard.runs.plan import Plan
from evoshard.runs.summary import Summary
from evoshard.suites.base import Suite
from evoshard.suites.harbor.suite import Harbor
from evoshard.trial.records import Record
from evoshard.workflows.trace import Trajectory

UNKNOWN_CAUSES = "the cause of its errors"


def import_into(
    out: Path,
    paths: Sequence[Path],
    suite: Suite,
    due: Sequence[str] | None,
    *,
    name: str | None = None,
    count_missing: bool = False,
    as_repeats: bool = False,
) -> Summary:
    """Make a record of each trial that has a result. `due` narrows the suite to some ids."""
    if RunFolder(out).root.is_taken():
        raise atomic.FolderTaken(out)
    wanted = list(suite.instances if due is None else due)
    jobs = [harbor.read_trials(path) for path in paths if isinstance(suite, Harbor)]
    if any(jobs):
        if others := [path for path, job in zip(paths, jobs, strict=True) if not job]:
            raise Refused(f"{listing(others)} holds no Harbor trials. Import it by itself.")
        trials = harbor.by_instance([each for job in jobs for each in job], suite)
        if due is None:
            suite.select(list(trials), listing(paths, 3))
        return _import_job(out, trials, suite, wanted, name, count_missing=count_missing)
    groups = _paths_by_repeat(paths, as_repeats)
    repeats = [Sources(group, suite, wanted) for group in groups]
    for group, found in zip(groups, repeats, strict=True):
        _check(found, group, suite, due)
    covered = [_covered(found, wanted) for found in repeats]
    ids = wanted if count_missing else [i for i in wanted if any(i in each for each in covered)]
    for group, held in zip(groups, covered, strict=True):
        if not held:
            raise Refused(f"{listing(group)} has no result for any of --ids. Check them.")
        if not count_missing and (lacking := [each for each in ids if each not in held]):
            raise Refused(
                f"{listing(group)} has no result for {listing(lacking)}, and another repeat has. "
                "Add --count-missing, or narrow the set with --ids."
            )
    ids = sorted(ids)
    exported = _exported_manifest(repeats, ids, suite)
    agent = _agent(name, exported, repeats, ids)

    notes = ImportNotes()
    with RunFolder(out).creating() as folder:
        records = [
            _store(join(suite.instances[each], found, notes), folder, repeat, agent)
            for each in ids
            for repeat, found in enumerate(repeats)
        ]
        if problems := notes.problems():
            raise Refused(*problems[:20])
        manifest = Manifest(
            kind="import",
            source=suite.source,
            agent=agent,
            repeats=len(repeats),
            unchecked=(UNKNOWN_CAUSES,) if notes.unexplained or notes.unscored else (),
            plan=Plan.whole(ids),
        )
        if exported and not notes.changed:
            manifest = _with_conditions(manifest, exported)
        if any(len({*s.origins.values()}) > 1 for found in repeats for s in found.verdicts):
            # Batches were joined, so this was a merge too.
            unchecked = dict.fromkeys([*manifest.unchecked, *unknowns([manifest])])
            manifest = manifest.model_copy(update={"unchecked": tuple(unchecked)})
        folder.save_manifest(manifest)
        summary = folder.save_result(records)
    # An export is of a finished folder, so the tasks that it lacks were never due.
    expected = ids if exported and due is None else wanted
    for notice in (*_coverage_notices(repeats, ids, expected, summary), *notes.notices()):
        listener().notice(notice)
    return summary


def _import_job(
    out: Path,
    trials: dict[str, list[harbor.HarborTrial]],
    suite: Suite,
    wanted: Sequence[str],
    name: str | None,
    *,
    count_missing: bool,
) -> Summary:
    """The attempts at a task are its repeats."""
    if not (trials := {each: trials[each] for each in wanted if each in trials}):
        raise Refused("The job has no result for any of --ids. Check them.")
    if len(names := {each.agent for some in trials.values() for each in some}) > 1 and not name:
        raise Refused(_several_agents(names))
    agent, repeats = Identity(name=name or names.pop()), max(map(len, trials.values()))
    if not count_missing and (short := [i for i, some in trials.items() if len(some) < repeats]):
        raise Refused(
            f"The job has fewer than {repeats} attempts at {listing(short)}. Resume it in Harbor, "
            "add --count-missing, or narrow the set with --ids."
        )
    ids = sorted(wanted if count_missing else trials)

    def joined(instance_id: str, repeat: int) -> Joined:
        if attempt := trials.get(instance_id, [])[repeat:]:
            return attempt[0].joined(suite.instances[instance_id])
        lacking = Record(instance_id=instance_id, status="empty_patch", resolved=False, reward=0)
        return Joined(lacking, b"", ())

    with RunFolder(out).creating() as folder:
        records = [_store(joined(i, n), folder, n, agent) for i in ids for n in range(repeats)]
        plan = Plan.whole(ids)
        folder.save_manifest(
            Manifest(kind="import", source=suite.source, agent=agent, repeats=repeats, plan=plan)
        )
        summary = folder.save_result(records)
    for notice in harbor.notices(trials, suite):
        listener().notice(notice)
    if absent := len(wanted) - len(ids):
        listener().notice(
            f"Left out: {counted(absent, 'task')} with no result. --count-missing counts them."
        )
    return summary


def _several_agents(names: Collection[str]) -> str:
    return (
        f"These results are of {len(names)} agents: {listing(sorted(names))}. "
        "Import each alone, or give --name if they are one."
    )


def _paths_by_repeat(paths: Sequence[Path], as_repeats: bool) -> list[list[Path]]:
    """The paths of each repeat. An export of several has a folder for each."""
    if not paths:
        raise Refused("There is nothing to import. Name a report or a folder of logs.")
    groups: defaultdict[tuple[int, int], list[Path]] = defaultdict(list)
    for index, path in enumerate(paths):
        if as_repeats and any(path.resolve() == each.resolve() for each in paths[:index]):
            raise Refused(f"{path} is named twice, and is only one repeat. Name it once.")
        inner = (re.fullmatch(r"repeat-(\d+)", each.name) for each in path.glob("repeat-*/"))
        parts = {int(match[1]): path / match[0] for match in inner if match} or {0: path}
        for repeat, part in parts.items():
            groups[index if as_repeats else 0, repeat].append(part)
    return [groups[key] for key in sorted(groups)]


def _check(found: Sources, paths: Sequence[Path], suite: Suite, due: Sequence[str] | None) -> None:
    if not any(found.verdicts):
        source = next(iter(found.predictions.origins.values()), paths[0])
        command = ["--tasks", suite.name, "--agent", str(source)]
        costs = " Either way the costs in its trajectories are kept." if found.trajectories else ""
        raise Refused(
            f"{listing(paths)} has patches, but no verdicts. Name the harness's report or logs as "
            f"well, or score them with `evoshard run {shlex.join(command)} --out DIR`.{costs}"
        )
    if due is None:
        for index in found.verdicts:
            if unknown_ids := [each for each in index if each not in suite.instances]:
                origins = dict.fromkeys(index.origins[each] for each in unknown_ids)
                suite.select(unknown_ids, listing(origins, 3))  # Which refuses them, with hints.
    ids = set(suite.instances if due is None else due)
    if problems := [each for index in found.indexes for each in index.problems(ids)]:
        raise Refused(*problems[:20])


def _covered(found: Sources, wanted: Sequence[str]) -> set[str]:
    """A report says which trials there were. Logs do not: an empty patch leaves none."""
    has_report = found.reports or found.results or found.details
    indexes = found.verdicts if has_report else found.indexes
    return {each for each in wanted if any(each in index for index in indexes)}


def _exported_manifest(
    repeats: Sequence[Sources], ids: Sequence[str], suite: Suite
) -> Manifest | None:
    """The manifest behind the exports, if all trials come from exports of these very tasks."""
    manifests = {place: each for found in repeats for place, each in found.manifests.items()}
    if problems := [f"{each} Import only parts of one run." for each in differences(manifests)]:
        raise Refused(*problems)
    parts = list(manifests.values())
    if (
        not all(each in found.extras for found in repeats for each in ids)
        or parts[0].source.digest != suite.source.digest
    ):
        return None
    # The part that knows least speaks for all, so that nothing is claimed for it.
    least = min(parts, key=lambda each: (bool(each.conditions), bool(each.harness)))
    unchecked = dict.fromkeys(told for each in parts for told in each.unchecked)
    return least.model_copy(update={"unchecked": tuple(unchecked)})


def _with_conditions(manifest: Manifest, exported: Manifest) -> Manifest:
    known = {
        "conditions": exported.conditions,
        "harness": exported.harness,
        "unchecked": tuple(dict.fromkeys(manifest.unchecked + exported.unchecked)),
    }
    return manifest.model_copy(update=known)


def _agent(
    name: str | None, exported: Manifest | None, repeats: Sequence[Sources], ids: Sequence[str]
) -> Identity | None:
    if exported and exported.agent:
        return exported.agent.model_copy(update={"name": name or exported.agent.name})
    if name:
        return Identity(name=name)
    models = {} if exported else {m.replace("/", "__"): m for f in repeats for m in f.models(ids)}
    if len(models) > 1:
        raise Refused(_several_agents(models.values()))
    return Identity(name=models.popitem()[1]) if models else None


def _store(joined: Joined, folder: RunFolder, repeat: int, agent: Identity | None) -> Record:
    """Copy the log and the trajectory in, so that the folder needs nothing outside."""
    files = folder.trial(joined.record.instance_id, repeat)
    known: dict[str, object] = {"repeat": repeat, "agent": agent.name if agent else None}
    if joined.log:
        files.log.write(joined.log)
        known["log_path"] = files.log.name
    if joined.messages:
        files.trajectory.save(Trajectory(messages=joined.messages), indent=1)
        known["trajectory_path"] = files.trajectory.name
    return joined.record.model_copy(update=known)


def _coverage_notices(
    repeats: Sequence[Sources], ids: Sequence[str], wanted: Sequence[str], summary: Summary
) -> Iterator[str]:
    kinds = zip(*(found.indexes for found in repeats), strict=True)
    sources = {indexes[0].noun: sum(each.sources for each in indexes) for indexes in kinds}
    yield f"Read {listing(counted(count, noun) for noun, count in sources.items() if count)}."
    if any(found.results for found in repeats):
        yield "The leaderboard lists no failures, so each task that it does not name is unresolved."
    if absent := len(wanted) - len(ids):
        rate = summary.counts["resolved"] / (len(wanted) * len(repeats))
        logs_alone = not any(found.reports or found.predictions for found in repeats)
        why = ", as when the patch was empty" if logs_alone else ""
        yield (
            f"Left out: {counted(absent, 'task')} with no result{why}. With --count-missing they "
            f"count as empty_patch, as on the leaderboard, and the score is {rate:.1%}."
        )
