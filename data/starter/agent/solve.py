"""A toy agent. It swaps one operator at a time, in the functions that the issue names.

Each line of swaps.txt lists operators that it may exchange for each other.
"""

import ast
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

OPERATOR = re.compile(r"(?<= )([<>=!]=|//|[-+*%<>]|and|or)(?= )|\b(min|max|any|all)(?=\()")
CHECK = 'ulimit -t 2; python -B -m unittest -f && python -B -m doctest "$EVOSHARD_STATEMENT"'


def works() -> bool:
    """Whether the issue's examples and the repository's tests pass."""
    return subprocess.run(CHECK, shell=True, capture_output=True).returncode == 0


def suspects(source: str, issue: str) -> Iterator[re.Match[str]]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and re.search(rf"\b{node.name}\(", issue):
            for found in OPERATOR.finditer(source):
                line = source.count("\n", 0, found.start()) + 1
                if node.lineno <= line <= (node.end_lineno or 0):
                    yield found


def solve(issue: str, swaps: list[list[str]]) -> str:
    if works():
        return "I cannot reproduce the issue."
    unknown = set()
    for path in sorted(Path().rglob("*.py")):
        source = path.read_text()
        for found in suspects(source, issue):
            others = [new for line in swaps if found[0] in line for new in line if new != found[0]]
            if not others:
                unknown.add(found[0])
            for new in others:
                path.write_text(source[: found.start()] + new + source[found.end() :])
                if works():
                    return f"Swapped {found[0]} for {new} in {path}."
                path.write_text(source)
    return f"Nothing worked. I have no swap for: {' '.join(sorted(unknown))}"


if __name__ == "__main__":
    lines = Path(__file__).with_name("swaps.txt").read_text().splitlines()
    issue = Path(os.environ["EVOSHARD_STATEMENT"]).read_text()
    print(solve(issue, [line.split() for line in lines]))
