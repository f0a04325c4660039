"""The text that a node is given, and the answer that a gate gives."""

import re
from collections.abc import Mapping
from typing import get_args

from evoshard.agents.job import Job
from evoshard.workflows.workflow import Condition

MAX_SECTION_CHARACTERS = 20_000

_PLACEHOLDER = re.compile(r"\{(issue|project_path)\}")
# The word has to stand alone or before a colon or a dash, so that a sentence is not taken for it.
_ANSWER = re.compile(
    r"^[ \t*_`#>\d.)-]{0,12}(?:[\w ]{1,20}[*_]{0,2}:[ *_`]{0,6})??(proceed|reloop|halt)[*_`]{0,3}"
    r"(?:[.!]?[ \t\r]*$| ?:[*_`]{0,3}| [-\u2013\u2014] )",
    re.M | re.I,
)


def brief(template: str, issue: str, project_path: str, sections: Mapping[str, str]) -> str:
    """The prompt, then the issue unless the prompt places it, then the sections by heading."""
    values = {"issue": issue, "project_path": project_path}
    parts = [_PLACEHOLDER.sub(lambda match: values[match[1]], template)]
    if "{issue}" not in template:
        parts.append(f"## Issue\n\n{issue}" if template else issue)
    parts += [
        f"## {heading}\n\n{shortened(text.strip(), MAX_SECTION_CHARACTERS)}"
        for heading, text in sections.items()
        if text.strip()
    ]
    return "\n\n".join(filter(None, parts))


def with_tools(job: Job) -> str:
    """The statement for a model whose only tool is a shell, so that `tools` can only be asked."""
    asked = f"\n\nKeep to these tools: {', '.join(job.tools)}." if job.tools else ""
    return job.statement + asked


def gate_answer(text: str) -> tuple[Condition | None, str]:
    """The last verdict that starts a line, and what follows it; or None and the whole text."""
    conditions: dict[str, Condition] = {each: each for each in get_args(Condition)}
    for match in reversed(list(_ANSWER.finditer(text))):
        return conditions[match[1].casefold()], text[match.end() :].strip() or text
    return None, text


def shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
