"""A dry run in the terminal."""

from collections.abc import Callable

from evoshard.cli.display import note, say
from evoshard.errors import counted
from evoshard.files.text import size
from evoshard.reports.wording import duration
from evoshard.runs.preview import Preview
from evoshard.runs.wording import dollars


def show_preview(found: Preview, *, at_most: bool) -> None:
    for notice in found.notices:
        note(notice)
    trials = f"{found.trials:,}, on {counted(found.tasks, 'task')}"
    if at_most:
        trials = f"at most {trials}"
    if found.finished:
        trials += f"; {found.finished:,} more are finished"
    download = f"about {size(found.download_bytes)}" if found.download_bytes else "of unknown size"
    images = f"{counted(found.images_to_fetch, 'image')}, {download}"
    workers = counted(found.workers, "worker")
    lines = {
        "Agent": found.agent,
        "Trials": trials,
        "Download": images if found.images_to_fetch else "nothing",
        "Free disk": found.free_bytes and size(found.free_bytes),
        "Likely cost": _between(found.cost_usd, dollars),
        "Likely time": f"{_between(found.seconds, duration)}, with {workers}",
        "Going by": found.basis,
        "Checked": "; ".join(["the tasks and settings", *found.checked]),
    }
    for label, text in lines.items():
        if text:
            say(f"{label:<12} {text}")
    if found.trials > 20 and not found.finished:
        say("For figures of its own, run it with --sample 10. The full run keeps those trials.")
    say("Nothing was run or stored.", "bold")


def _between(ends: tuple[float, float] | None, shown: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(shown, ends))) if ends else "unknown"
