"""Ways to rank the lines where a bug may be. Each returns the likeliest first."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable
from math import sqrt

from .repository import Repository
from .runner import Outcome, Runner
from .source import Line


def lines_run(repository: Repository, outcome: Outcome) -> list[Line]:
    """The statements that a test ran, the latest first."""
    return editable(repository, sorted(outcome.ran, key=lambda place: -outcome.ran[place]))


def editable(repository: Repository, places: Iterable[tuple[str, int]]) -> list[Line]:
    return list(dict.fromkeys(line for place in places if (line := repository.line(*place))))


def in_plain_order(repository: Repository, runner: Runner) -> list[Line]:
    """What the failing tests ran, then the constants of those files, which ran on import."""
    ran = sorted(_times_run(repository, runner.failures))
    paths = {line.path for line in ran}
    constants = [
        line
        for line, statement in repository.statements()
        if (line.path in paths or not ran)
        and not statement.function
        and isinstance(statement.nodes[0], (ast.Assign, ast.AnnAssign))
    ]
    return list(dict.fromkeys(ran + constants))


def by_spectrum(repository: Repository, runner: Runner) -> list[Line]:
    """Ochiai's measure: suspect what most failing tests and few passing tests run."""
    failing = _times_run(repository, runner.failures)
    total = _times_run(repository, runner.baseline)
    return sorted(failing, key=lambda line: (-failing[line] / sqrt(total[line]), line))


def by_traceback(repository: Repository, runner: Runner) -> list[Line]:
    """The frames of each failure, then the lines that ran shortly before it."""
    votes: dict[Line, float] = {}
    for failure in runner.failures:
        trail = editable(repository, [*failure.traceback, *lines_run(repository, failure)])
        for distance, line in enumerate(trail):
            votes[line] = votes.get(line, 0) + 1 / (distance + 2)
    return sorted(votes, key=lambda line: (-votes[line], line))


def by_names(repository: Repository, runner: Runner, statement: str) -> list[Line]:
    """The functions that the statement names, then those they call.

    Among them, the one called last comes first: an example sets up before it shows the fault.
    """
    functions = {line: each.function for line, each in repository.statements() if each.function}
    words = dict.fromkeys(re.findall(r"\w+", statement), 0)
    calls = {found[1]: found.end() for found in re.finditer(r"(\w+)\(", statement)}
    named = words | calls
    rank = {name: (-named[name], 0) for name in named}
    for line, function in functions.items():
        if function.name in named:
            for node in repository.sources[line.path].statements[line.number].nodes:
                if isinstance(node, ast.Call):
                    callee = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
                    near = (-named[function.name], 1)
                    rank[callee] = min(rank.get(callee, near), near)
    ran = _times_run(repository, runner.failures)
    return sorted(
        (line for line in ran or functions if line in functions and functions[line].name in rank),
        key=lambda line: (rank[functions[line].name], line),
    )


def _times_run(repository: Repository, outcomes: Iterable[Outcome]) -> Counter[Line]:
    return Counter(line for outcome in outcomes for line in lines_run(repository, outcome))
