"""The page of a study, finished or not."""

from collections import defaultdict

from evoshard.errors import Refused, listing
from evoshard.reports import charts, study_charts
from evoshard.reports.candidates import CandidateView, line_of, read_candidates
from evoshard.reports.changes import node_changes
from evoshard.reports.details import Exhibit
from evoshard.reports.drawing import draw
from evoshard.reports.edits import coloured, edits_of
from evoshard.reports.page import Page
from evoshard.reports.table import Column, Table, number
from evoshard.reports.trial_files import read_record
from evoshard.reports.wording import one_line
from evoshard.search.files import changed, diff
from evoshard.search.history import mean
from evoshard.search.models import Evaluation
from evoshard.studies.budget import amount
from evoshard.studies.folder import StudyFolder
from evoshard.studies.models import StudyState
from evoshard.studies.wording import (
    REJECTIONS,
    STOPS,
    TWO_SCORES,
    cost_figures,
    early_stop,
    holdout_name,
    meaning,
)

_COLUMNS = (
    Column("Task"),
    Column("Change", "status"),
    Column("Seed", "number"),
    Column("Champion", "number"),
)


def study_page(folder: StudyFolder, full: bool = False) -> Page:
    manifest, result, state = folder.manifest(), folder.result(), folder.state()
    if result and not state:
        raise Refused(f"{folder.state_file} is missing. Copy it again from where it was made.")
    if not state or not state.search.individuals:
        raise Refused(f"{folder.path} has no candidate yet. Wait for its study, or resume it.")
    search = state.search
    candidates = read_candidates(folder, search, finished=result is not None)
    by_key = {each.individual.behaviour: each for each in candidates}
    seed = champion = candidates[0]
    if result:
        champion = by_key[result.champion]
    elif search.generations:
        champion = by_key[search.generations[-1].champion]
    line = line_of(candidates, champion)
    before, after = seed.individual.workflow, champion.individual.workflow
    changes = node_changes(before, after)
    marks = {change.node: change.kind for change in changes}
    cost_title, cost_chart = study_charts.score_against_cost(candidates, champion)
    edits, rejected = edits_of(candidates, search, full)
    kin = _ancestors(by_key, champion)
    files = seed.individual.files, champion.individual.files
    has_workflow = not files[0] or manifest.settings.get("seed_workflow") is not None
    patterns = listing(manifest.settings.get("evolve_files", ()), 3)
    values = {
        "subject": before.name if has_workflow else f"an agent's {patterns}",
        "has_workflow": has_workflow,
        "has_files": bool(files[0]),
        "changed_files": changed(*files),
        "diff": coloured(diff(*files)),
        "kept_edits": [each for each in edits if each.child.number in kin],
        "other_edits": [each for each in edits if each.child.number not in kin],
        "rejected": rejected,
        "causes": REJECTIONS,
        "ablations": search.ablations,
        "result": result,
        "meaning": meaning(result) if result else None,
        "cost_figures": cost_figures(result) if result else None,
        "early_stop": early_stop(result) if result else None,
        "holdout": holdout_name(result) if result else None,
        "two_scores": TWO_SCORES if manifest.settings.get("strategy") == "joint" else None,
        "stop": STOPS[state.stop_reason] if state.stop_reason else None,
        "ledger": state.ledger,
        "budget": ", ".join(amount(*cap) for cap in manifest.budget.caps.items()),
        "generations": search.generations,
        "candidates": candidates,
        "line": line,
        "drawings": {"Seed": draw(before, marks)}
        | ({"Champion": draw(after, marks)} if after != before else {}),
        "changes": changes,
        "cost_title": cost_title,
    }
    figures = {
        "progress": study_charts.progress(state, by_key),
        "lineage": study_charts.lineage(candidates, line),
        "archive": study_charts.archive(candidates) if has_workflow else None,
        "cost": cost_chart,
    }
    if cost_chart and (archive := figures["archive"]):  # They stand side by side.
        cost_chart["layout"]["height"] = min(480, archive["layout"]["height"])
    table = Table("task", _COLUMNS, ("lost", "gained", "same"))
    if result and result.pairs:
        figures["difference"] = charts.difference_chart(
            result.difference,
            result.interval,
            result.verdict,
            "seed",
            "champion",
            -result.margin if result.margin else None,
        )
        figures["scores"] = study_charts.scores(result)
        _fill(table, folder, state, {"Seed": seed, "Champion": champion}, result.pairs)
    return Page("study.html", values, figures, table)


def _ancestors(by_key: dict[str, CandidateView], last: CandidateView) -> set[int]:
    """Itself and all that it descends from, also by a merge."""
    found, waiting = set(), [last]
    while waiting:
        if (each := waiting.pop()).number not in found:
            found.add(each.number)
            parents = each.individual.parent, each.individual.merged_with
            waiting += (by_key[key] for key in parents if key)
    return found


def _fill(
    table: Table,
    folder: StudyFolder,
    state: StudyState,
    sides: dict[str, CandidateView],
    pairs: int,
) -> None:
    """The audit's pairs: the first instances on which both sides have all their repeats."""
    results: defaultdict[str, defaultdict[str, list[Evaluation]]]
    results = defaultdict(lambda: defaultdict(list))
    for each in state.holdout:
        results[each.instance_id][each.behaviour].append(each)
    repeats = folder.manifest().settings.get("audit_repeats", 1)
    rows = []
    for instance_id, by_side in results.items():
        pair = {name: by_side[side.individual.behaviour] for name, side in sides.items()}
        if all(len(own) == repeats for own in pair.values()):
            old, new = (round(mean(each.score for each in own), 12) for own in pair.values())
            change = "same" if new == old else "gained" if new > old else "lost"
            rows.append((table.tags.index(change), instance_id, old, new, pair))
    for rank, instance_id, old, new, pair in sorted(rows[:pairs], key=lambda row: row[:2]):
        trials = [
            exhibit
            for name, own in pair.items()
            for each in own
            if (exhibit := _exhibit(folder, each, name, repeats))
        ]
        scores = (number(score, "{:.0%}".format) for score in (old, new))
        title, change = one_line(instance_id), table.tags[rank]
        table.add(title, (title, change, *scores), [change], trials)


def _exhibit(folder: StudyFolder, result: Evaluation, side: str, repeats: int) -> Exhibit | None:
    """None for the user's own evaluator, which leaves no record."""
    own = folder.candidate(result.behaviour)
    record = read_record(folder.path, folder.files_of(result.request).record)
    heading = f"{side}, repeat {result.repeat}" if repeats > 1 else side
    return Exhibit(own.path, record, heading) if record else None
