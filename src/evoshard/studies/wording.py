"""A study's ending in words, the same in the terminal, the report, Prefect's UI and a notebook."""

from evoshard.comparing.wording import points
from evoshard.errors import counted
from evoshard.notebook import html_table
from evoshard.runs.wording import dollars
from evoshard.search.proposal import RejectionCause
from evoshard.stats.paired import Conclusion
from evoshard.studies.models import StopReason, StudyResult

STOPS: dict[StopReason, str] = {
    "rollouts": "its share of the rollouts was spent",
    "usd": "its share of the dollars was spent",
    "hours": "its share of the hours was spent",
    "target": "it reached the target score",
    "plateau": "it reached a plateau",
    "no_signal": "there was no signal: no task ever gave two different scores",
    "exhausted": "nothing new was left to try",
    "proposer": "its proposals no longer gave a child",
}
REJECTIONS: dict[RejectionCause, str] = {
    "crashed": "failed",
    "no_change": "changed nothing",
    "duplicate": "repeated a candidate",
    "too_large": "came out too large",
    "invalid": "broke the agent",
    "flagged": "got flagged for quoting the tasks",
}
VERDICTS: dict[Conclusion, str] = {
    "improved": "The champion beats the seed on tasks that the search never saw.",
    "inconclusive": "The audit cannot tell the champion from the seed.",
    "worse": "The champion loses to the seed on tasks that the search never saw.",
}
TWO_SCORES = (
    "The training score is what a candidate's own trials imply for all training tasks. The search "
    "ranks by the estimated score, which also draws on its relatives, to discount lucky trials."
)


def search_lines(result: StudyResult) -> list[str]:
    """What the search made, why it stopped, and what the study spent."""
    usd = f" and {dollars(result.usd_spent)}" if result.usd_spent else ""
    lines = [
        f"The search made {counted(result.candidates, 'candidate')} in "
        f"{counted(result.generations, 'generation')}, and stopped as {STOPS[result.stop_reason]}.",
        f"With the audit, it took {counted(result.rollouts_spent, 'rollout')}{usd}.",
    ]
    if result.proposals:
        cost = f", for {dollars(result.proposer_usd)} of that" if result.proposer_usd else ""
        rejected = (f"; {n} {REJECTIONS[cause]}" for cause, n in result.rejected.items())
        lines.append(
            f"It asked for {counted(result.proposals, 'edit')}{cost}{''.join(rejected)}. "
            "The budget counts an edit as a rollout."
        )
    return lines


def audit_lines(result: StudyResult) -> list[str]:
    lines = [f"Audit: {audit_figures(result)}.", cost_figures(result), early_stop(result)]
    return [line for line in lines if line]


def verdict_line(result: StudyResult) -> str:
    return f"Verdict: {result.verdict}. {meaning(result)}"


def origin(result: StudyResult) -> str:
    """Where the champion's line starts."""
    return "the seed" if result.origin == "seed" else f"the {result.origin} design"


def meaning(result: StudyResult) -> str:
    """The verdict in a sentence."""
    if not (cost := result.cost_audit):
        return VERDICTS[result.verdict]
    within = f"within {100 * cost.margin:g} points of the seed"
    if result.verdict == "improved":
        return f"The champion is {within}, and cheaper, on tasks that the search never saw."
    if result.verdict == "worse":
        lacks = "costs more" if result.interval[1] >= -cost.margin else f"is not {within}"
        return f"The champion {lacks} on tasks that the search never saw."
    halves = {within: cost.as_good, "cheaper": cost.cheaper}
    unshown = " or ".join(half for half, is_shown in halves.items() if not is_shown)
    return f"The audit cannot show that the champion is {unshown}."


def cost_figures(result: StudyResult) -> str | None:
    """For the objective `cheaper`."""
    if not (cost := result.cost_audit):
        return None
    if cost.unpriced_tasks:
        return f"The cost is unknown on {counted(cost.unpriced_tasks, 'holdout task')}."
    if cost.ratio is None:
        return "The seed had no cost on the holdout."
    interval = " (95% interval {:.0%} to {:.0%})".format(*cost.interval) if cost.interval else ""
    return f"The champion costs {cost.ratio:.0%} of what the seed does{interval}."


def audit_figures(result: StudyResult) -> str:
    interval = "95% interval {} to {}".format(*map(points, result.interval))
    if result.p_value is None and not result.cost_audit:
        interval += ", allowing for every look"
    chance = "" if result.p_value is None else f", p = {result.p_value:.2g}"
    return (
        f"{points(result.difference)} points ({interval}); {result.gained} gained and "
        f"{result.lost} lost of {counted(result.pairs, 'task')}{chance}"
    )


def holdout_name(result: StudyResult) -> str:
    """The heading of the holdout scores, which says if they are of a part."""
    if result.pairs >= (result.holdout_tasks or 0):
        return "holdout"
    return f"holdout ({result.pairs:,} of {result.holdout_tasks:,} tasks)"


def early_stop(result: StudyResult) -> str | None:
    if not result.audit_stopped_early:
        return None
    saved = f", which saved {counted(result.rollouts_saved, 'rollout')}"
    return (
        f"{result.pairs:,} of {result.holdout_tasks:,} held-out tasks were enough"
        f"{saved if result.rollouts_saved else ''}. The holdout scores are of that part, and lean "
        "towards the verdict. With --full-audit a study scores all of them."
    )


def score_rows(result: StudyResult) -> list[dict[str, str]]:
    """The seed's and the champion's scores, with their costs if any is known."""
    rows = []
    for name, train, holdout, cost in (
        ("seed", result.seed_train_score, result.seed_holdout_score, result.seed_cost_usd),
        ("champion", result.train_score, result.holdout_score, result.cost_usd),
    ):
        row = {"": name, "training": f"{train:.1%}", holdout_name(result): shown(holdout, ".1%")}
        if result.cost_usd or result.seed_cost_usd:
            row["$ a rollout"] = shown(cost, ".3f")
        rows.append(row)
    return rows


def shown(value: float | None, form: str) -> str:
    return "unknown" if value is None else format(value, form)


def notebook_tables(result: StudyResult) -> str:
    lines = [verdict_line(result), *audit_lines(result), *search_lines(result)]
    tables = html_table(score_rows(result), "\n".join(lines))
    if changes := [m.model_dump(include={"operator", "node", "detail"}) for m in result.mutations]:
        tables += html_table(changes, f"From {origin(result)} to the champion")
    return tables
