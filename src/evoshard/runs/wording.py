"""A summary's figures in words, the same in the terminal and on the Prefect page."""

from evoshard.errors import counted
from evoshard.runs.summary import Summary


def dollars(amount: float) -> str:
    """A cheap trial must not read as free."""
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def cost(summary: Summary) -> str | None:
    if summary.cost_usd is None:
        return None
    text = f"${summary.cost_usd:,.2f}"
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
