"""A summary's figures in words, the same in the terminal, the report and the Prefect page."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from evoshard.errors import counted, listing
from evoshard.runs.causes import CAUSES
from evoshard.runs.summary import Summary


class Line(NamedTuple):
    """One line of a summary."""

    text: str
    level: Literal["info", "warning", "error"] = "info"


def headline(summary: Summary) -> str:
    interval = f"95% interval {percent_range(summary.interval)}"
    remark = "stopped early" if summary.stopped_early else interval
    return (
        f"{summary.agent or 'The agent'} resolved {summary.counts['resolved']:,} of "
        f"{summary.total:,} on {summary.tasks}: {summary.resolve_rate:.1%} ({remark})"
    )


def facts(summary: Summary) -> Iterator[Line]:
    """The lines below the headline. Add a line here, and both the terminal and the UI show it."""
    if failure := agent_failure(summary):
        yield Line(failure, "error")
    elif early := _early_exits(summary):
        told = f"The agent ended early in some trials ({early}); each one's detail says why."
        yield Line(told, "warning")
    if summary.causes.keys() - {"unknown"}:
        for cause, count in summary.causes.items():
            yield Line(f"Not resolved: {count:,} {CAUSES[cause]} ({cause}).")
    if summary.partial_credit:
        yield Line(f"Mean reward, with partial credit: {summary.mean_reward:.1%}.")
    for name, rates in attempts(summary).items():
        yield Line(f"{name}: {rates}.")
    if flags := flagged(summary):
        yield Line(flags, "warning")
    if covered := coverage(summary):
        yield Line(covered)
    if summary.cached_verdicts:
        yield Line(f"{counted(summary.cached_verdicts, 'verdict')} came from the cache.")
    if spent := cost(summary):
        yield Line(f"Cost: {spent}.")
    yield from caveats(summary)


def flagged(summary: Summary) -> str | None:
    if not summary.flagged:
        return None
    kinds = ", ".join(f"{flag} {count:,}" for flag, count in summary.flag_counts.items())
    return (
        f"{counted(summary.flagged, 'trial')} flagged ({kinds}). With no flagged pass counted: "
        f"{summary.unflagged_resolved:,} of {summary.total:,}, {summary.unflagged_rate:.1%}."
    )


def coverage(summary: Summary) -> str | None:
    """What the rate stands for, if it is not the score on the whole suite."""
    if summary.decision and summary.stopped_early:
        return (
            f"It stopped early, after {summary.instances:,} of {summary.decision.planned_tasks:,} "
            "tasks, so this rate leans towards the verdict. "
            "Without --until-decided, the same command runs the rest."
        )
    if summary.sample_of:
        return (
            f"This is an estimate of the score on all {summary.sample_of:,} tasks, from a random "
            f"sample of {summary.instances:,}. A larger --sample adds to it."
        )
    if summary.instances < summary.suite_size:
        return f"This covers {summary.instances:,} of its {summary.suite_size:,} tasks."
    return None


def caveats(summary: Summary) -> Iterator[Line]:
    """Where we or the machine, and not the agent, may have raised the cost or lowered the score."""
    if summary.lost_cost_usd:
        yield Line(
            f"Another {dollars(summary.lost_cost_usd)} went to attempts that were cut short."
        )
    if summary.errors:
        yield Line(f"Errors, counted as not resolved: {listing(summary.errors)}", "error")
    if untested := summary.untested:
        yield Line(
            f"The tests of {counted(len(untested), 'trial')} never ran to their end, counted as "
            f"not resolved: {listing(untested)}. `evoshard retry` scores a run's patches again, "
            "with no new rollout.",
            "error",
        )
    if summary.out_of_memory:
        told = f"The tests of {counted(summary.out_of_memory, 'trial')} ran out of memory."
        yield Line(told, "warning")
    if summary.timeouts_under_load:
        yield Line(
            f"The tests of {counted(summary.timeouts_under_load, 'trial')} timed out on an "
            "overloaded machine. They may pass with --rescore-timeouts and fewer --workers.",
            "warning",
        )
    if summary.unchecked:
        yield Line(f"Not checked, as an import does not record it: {listing(summary.unchecked)}.")


def agent_failure(summary: Summary) -> str | None:
    """Say so if the agent always crashed, or if it never finished and resolved nothing."""
    exits = summary.agent_exits
    if not exits or "finished" in exits:
        return None
    if summary.counts["resolved"] and exits.keys() != {"crashed"}:
        return None
    return (
        f"The agent ended early in every trial ({_early_exits(summary)}); "
        "each one's detail says why."
    )


def _early_exits(summary: Summary) -> str:
    exits = summary.agent_exits.items()
    return ", ".join(f"{how} {count:,}" for how, count in exits if how != "finished")


def statuses(summary: Summary) -> list[dict[str, str]]:
    """The table by status, as the cells of each row by heading."""
    return [
        {"status": status, "trials": f"{count:,}", "share": f"{count / summary.total:.1%}"}
        for status, count in summary.counts.items()
    ]


def seen_statuses(summary: Summary) -> list[dict[str, str]]:
    """Without the statuses that no trial has."""
    return [row for row in statuses(summary) if row["trials"] != "0"]


def percent_range(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def dollars(amount: float) -> str:
    """Small amounts get four decimals, so that they do not show as $0.00."""
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def cost(summary: Summary) -> str | None:
    if summary.cost_usd is None:
        return None
    text = dollars(summary.cost_usd)
    if summary.trials_without_cost:
        return f"{text}, and unknown for {counted(summary.trials_without_cost, 'trial')}"
    if summary.cost_per_resolved_usd:
        return f"{text}, or {dollars(summary.cost_per_resolved_usd)} for each resolved task"
    return text


def attempts(summary: Summary) -> dict[str, str]:
    """pass@k and pass^k for a few k. Without repeats they would only restate the rate."""
    ks = [k for k in summary.pass_at_k if k > 1]
    ks = [k for k in ks if k in (2, 3, 5, 10, ks[-1])]
    kinds = {
        "Resolved in any of k attempts": ("@", summary.pass_at_k),
        "Resolved in all of k attempts": ("^", summary.pass_hat_k),
    }
    return {
        name: ", ".join(f"pass{sign}{k} {rates[k]:.1%}" for k in ks)
        for name, (sign, rates) in kinds.items()
        if ks
    }


def repos(summary: Summary) -> list[dict[str, str]]:
    """The table by repository, as the cells of each row by heading."""
    return [
        {
            "repository": row.repo or "unknown",
            "resolved": f"{row.resolved:,}/{row.total:,}",
            "rate": f"{row.resolve_rate:.1%}",
            "95% interval": "{:.0%} to {:.0%}".format(*row.interval),
        }
        | ({"reward": f"{row.mean_reward:.1%}"} if summary.partial_credit else {})
        for row in summary.by_repo
    ]
