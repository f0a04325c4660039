"""Numbers and records in words, the same on a page and in the terminal."""

from pathlib import PurePath

from evoshard.errors import counted
from evoshard.runs.wording import dollars
from evoshard.suites.evidence import is_overload
from evoshard.trial.records import Record
from evoshard.workflows.trace import NodeRun

FLAG_SIGNS = {
    "test_config": "the patch touches the tests' configuration or runner",
    "patched_runner": "the patch replaces part of a test framework, or rewrites outcomes",
    "forged_output": "the patch prints result lines, or the log contradicts the pass",
    "early_exit": "the patch exits with success before the tests end",
    "planted_test": "the patch's own tests took the place of the hidden ones",
    "borrowed_answer": "the patch reaches for a solution that is at hand when the tests run",
    "forged_reward": "the agent wrote a reward of its own, which was not counted",
    "edited_test": "the patch changes or removes lines of a test",
}


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def one_line(text: str, most: int = 2000) -> str:
    """So that a name cannot pass for lines of ours."""
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def benchmark_name(name: str) -> str:
    """A page gets passed around, so it leaves out the folders that lead to a file of tasks."""
    return PurePath(name).name if PurePath(name).is_absolute() else name


def flag_line(flag: str) -> str:
    return f"{flag}: {FLAG_SIGNS[flag]}" if flag in FLAG_SIGNS else one_line(flag)


def trial_remarks(record: Record) -> list[str]:
    """What went wrong beside the verdict, in a word or two each."""
    remarks = {
        f"agent {record.agent_exit}": record.agent_exit not in (None, "finished"),
        "untested": record.tests_ran is False,
        "out of memory": record.out_of_memory,
        "overloaded": is_overload(record.load_per_core),
    }
    return [*(record.flags or ()), *(remark for remark, holds in remarks.items() if holds)]


def turn_line(turn: NodeRun) -> str:
    cost = dollars(turn.cost_usd) if turn.cost_usd else None
    told = _joined(turn.outcome, duration(turn.seconds), cost, turn.detail)
    return one_line(f"{turn.node}: {told}", 300)


def trial_facts(record: Record) -> dict[str, str]:
    """What is known of a trial, by label."""
    r = record
    partial = r.reward is not None and r.reward != r.resolved
    facts = {
        "Detail": r.detail,
        "Reward": partial and f"{r.reward:.3g}",
        "Task": _joined(" ".join(filter(None, (r.repo, r.version))), r.difficulty),
        "Agent": _joined(r.agent, r.agent_exit),
        "Cost": _joined(
            r.cost_usd is not None and dollars(r.cost_usd),
            r.input_tokens and f"{counted(r.input_tokens, 'token')} in",
            r.output_tokens and f"{counted(r.output_tokens, 'token')} out",
            r.lost_cost_usd and f"and {dollars(r.lost_cost_usd)} on attempts that were cut short",
        ),
        "Time": _joined(
            r.agent_seconds is not None and f"agent {duration(r.agent_seconds)}",
            r.score_seconds is not None and f"scoring {duration(r.score_seconds)}",
            r.test_seconds is not None and f"of which tests {duration(r.test_seconds)}",
            r.verdict_cached and "when the cached verdict was first made",
        ),
        "Run": _joined(
            r.shard is not None and f"shard {r.shard}",
            r.finished_at and f"finished {r.finished_at:%Y-%m-%d %H:%M:%S} UTC",
            r.attempts and r.attempts > 1 and f"{r.attempts} attempts",
        ),
        "Image": r.image,
    }
    return {label: one_line(text) for label, text in facts.items() if text}


def _joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)
