"""The log of a FeatureBench task's tests, and the pass rate that its harness reads from it."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from evoshard.sandboxes.base import Completed

Stage = Literal["INSTALL", "HIDDEN_TESTS", "FAIL_TO_PASS", "PASS_TO_PASS"]

_MARK = ">>>>> "
_STEP = re.compile(rf"^{_MARK}(\w+) (.*): (?:exit status (\d+)|out of time)\n", re.M)
_SUMMARY = re.compile(r"(?im)^.*?short test summary info.*$")
_WORDS = {"PASSED": True, "XFAIL": True, "FAILED": False, "ERROR": False, "SKIPPED": None}
_RESULT = re.compile(r"(PASSED|XFAIL|FAILED|ERROR) \s*(.+)")
_SKIP = re.compile(r"SKIPPED \s*\[\d+\]\s+(.+?)(?::\d+)?:\s")
_SUBTEST = re.compile(r"SUBFAILED(?:\(<subtest>\))?\s+(.+)")
_REASON = re.compile(r"\s-\s")

Outcomes = dict[str, bool | None]
"""Whether each test passed. None is a skip, which counts neither way."""


class Step(NamedTuple):
    stage: str
    subject: str
    exit_code: int | None
    text: str


def logged(stage: Stage, subject: str, done: Completed) -> bytes:
    """A command's output under a heading. Output that looks like a heading is indented."""
    ending = "out of time" if done.timed_out else f"exit status {done.exit_code}"
    output = re.sub(rb"(?m)^(?=%b)" % _MARK.encode(), b" ", done.output)
    return f"{_MARK}{stage} {subject}: {ending}\n".encode() + output + b"\n"


def steps(log: str) -> list[Step]:
    parts = _STEP.split(log)[1:]
    return [
        # The harness reads its logs as text, in which a carriage return ends a line too.
        Step(stage, subject, int(code) if code else None, re.sub(r"\r\n?", "\n", text))
        for stage, subject, code, text in zip(*[iter(parts)] * 4, strict=True)
    ]


def pass_rate(repo: str, text: str) -> float:
    """As the harness has it, with its quirks: a cleaner reading would change published scores."""
    if repo == "pydantic/pydantic":
        outcomes = _from_progress(text)
    else:
        # Where tests run pytest themselves, the first summary is an inner one.
        first = _SUMMARY.search(text)
        outcomes = _from_summary(text[first.end() :] if first else "", repo == "mesonbuild/meson")
    counted = [passed for passed in outcomes.values() if passed is not None]
    return round(sum(counted) / len(counted), 4) if counted else 0.0


def final_outcomes(text: str) -> Outcomes:
    """What pytest's own summary says, which is the last one."""
    parts = _SUMMARY.split(text)
    return _from_summary(parts[-1], subtests=True) if len(parts) > 1 else {}


def _from_summary(text: str, subtests: bool) -> Outcomes:
    outcomes: Outcomes = {}
    seen: Counter[str] = Counter()
    for line in _lines(text):
        if line.startswith("==="):
            break
        if result := _RESULT.match(line):
            outcomes[_name(result[2])] = _WORDS[result[1]]
        elif skip := _SKIP.match(line):
            outcomes[skip[1].strip()] = None
        elif subtests and (subtest := _SUBTEST.match(line)):
            name = _name(subtest[1])
            seen[name] += 1
            outcomes[f"{name}[{seen[name]}]"] = False
    return outcomes


def _from_progress(text: str) -> Outcomes:
    """From the lines of `pytest -v`, up to the first heading after them."""
    outcomes: Outcomes = {}
    for line in _lines(text):
        if line.startswith("===") and "test session starts" not in line:
            break
        for word in ("PASSED", "FAILED", "ERROR", "XFAIL", "SKIPPED"):
            name = line.partition(word)[0].strip()
            if "::" in name and (f" {word} " in line or f" {word}\t" in line):
                outcomes[name] = _WORDS[word]
                break
    return outcomes


def _lines(text: str) -> Iterator[str]:
    return map(str.strip, text.split("\n"))


def _name(text: str) -> str:
    return _REASON.split(text, maxsplit=1)[0].strip()
