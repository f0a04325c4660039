"""The files that mini, Claude Code and Codex CLI read: a prompt, instructions and skills.

None of them is put in the repository, so they stay out of the patch, and the repository's own
AGENTS.md or CLAUDE.md is read as it would be without them.
"""

import contextlib
import functools
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import yaml

from evoshard.agents.briefs import brief
from evoshard.agents.files import AgentWithFiles
from evoshard.agents.job import Job
from evoshard.errors import listing
from evoshard.files.archives import target_of
from evoshard.files.text import text_of
from evoshard.sandboxes.base import CHORE_SECONDS, Sandbox

PROMPT = "prompt.md"

_SKILL = re.compile(
    r"(?:\.(?:claude|agents|codex)/)?skills/(?!readme\.md)([^/]+?)(?:/skill)?\.md", re.I
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.S)
_IMPORT = re.compile(r"(?<![^\s(])@([\w./-]*\w)")
_MINI_TASK = re.compile(r"\{\{\s*task\s*\}\}")
_FILES_VARIABLE = re.compile(r"\$(EVOSHARD_FILES\b|\{EVOSHARD_FILES\})")
_SKILLS_HEADING = "## Skills\n\nWhen one of these fits your work, read its file and follow it."
_DEEPEST_IMPORT, _LONGEST_DESCRIPTION = 4, 1024


class Skill(NamedTuple):
    name: str
    path: str
    description: str
    text: str


class Guidance:
    """Raises Refused if one of the files is not text."""

    def __init__(self, contents: Mapping[str, bytes], instruction_names: Sequence[str]) -> None:
        """Of the `instruction_names`, the first that exists is read."""
        self._contents = contents
        self.paths: set[str] = set()
        """Those that were read."""
        by_lower_case = {path.lower(): path for path in sorted(contents, reverse=True)}
        prompt = by_lower_case.get(PROMPT)
        self.prompt = _MINI_TASK.sub("{issue}", self._read(prompt).strip()) if prompt else None
        found = (by_lower_case.get(name.lower()) for name in instruction_names)
        first = next(filter(None, found), None)
        self.instructions = self._with_imports((first,)).strip() if first else ""
        places = {match[1]: path for path in contents if (match := _SKILL.fullmatch(path))}
        self.skills = [self._skill(name, path) for name, path in sorted(places.items())]

    def _read(self, path: str) -> str:
        self.paths.add(path)
        return text_of(self._contents[path], Path(path))

    def _with_imports(self, chain: tuple[str, ...]) -> str:
        """The last file of the chain, and then each that it names as `@path`.

        Claude Code would follow these only in a file of the repository or of the user's home.
        """
        text = self._read(chain[-1])
        parts = [text]
        for name in _IMPORT.findall(text) if len(chain) <= _DEEPEST_IMPORT else ():
            path = target_of(chain[-1], name)
            if path in self._contents and path not in self.paths:
                parts.append(f"Contents of {name}:\n\n{self._with_imports((*chain, path))}")
        return "\n\n".join(parts)

    def _skill(self, name: str, path: str) -> Skill:
        """With no description in its front matter, its first line serves."""
        text, described = self._read(path), None
        front = _FRONT_MATTER.match(text)
        with contextlib.suppress(yaml.YAMLError, AttributeError, RecursionError):
            described = front and yaml.load(front[1], yaml.BaseLoader).get("description")
        if not isinstance(described, str) or not described:
            # Such as one with a colon in it, which is no YAML, and which the programs accept.
            plain = front and re.search(r"^description:(.+)", front[1], re.M)
            body = text[front.end() :] if front else text
            described = plain[1] if plain else body.lstrip("# \n").partition("\n")[0]
        return Skill(name, path, " ".join(described.split())[:_LONGEST_DESCRIPTION], text)


class Guided(AgentWithFiles):
    """An agent of ours that takes its guidance from `files`."""

    instruction_names: ClassVar[tuple[str, ...]] = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")

    @functools.cached_property
    def guidance(self) -> Guidance:
        return Guidance(self.contents, self.instruction_names)

    @property
    def _has_own_prompt(self) -> bool:
        return self.guidance.prompt is not None

    def prompted(self, job: Job) -> str:
        """The job's statement, inside its own prompt if it has one."""
        if not (prompt := self.guidance.prompt):
            return job.statement
        folder = ""
        if "{project_path}" in prompt:
            folder = job.sandbox.run("pwd", timeout=CHORE_SECONDS).text.strip()
        return brief(self.placed(prompt, job.sandbox), job.statement, folder, {})

    def instructions_with_skills(self, sandbox: Sandbox) -> str:
        """With a list of the skills, for a model that reads them with its shell."""
        parts = [self.placed(self.guidance.instructions, sandbox)]
        if skills := self.guidance.skills:
            folder = self.files_in(sandbox)
            listed = (
                f"- {each.name}: {each.description} ({folder}/{each.path})" for each in skills
            )
            parts += [_SKILLS_HEADING, "\n".join(listed)]
        return "\n\n".join(filter(None, parts))

    def placed(self, text: str, sandbox: Sandbox) -> str:
        """With the path in place of `$EVOSHARD_FILES`, since only a shell would expand that."""
        return _FILES_VARIABLE.sub(lambda _: self.files_in(sandbox), text)

    @property
    def prompt_name(self) -> str:
        return f"its own {PROMPT}" if self._has_own_prompt else "evoshard's"

    def unread(self, path: str) -> str | None:
        read = [self.contents[each] for each in self.guidance.paths]
        name = posixpath.basename(path).encode()
        # By its content, since it may be read through a link.
        if self.contents.get(path) in read or any(name in text for text in read):
            return None
        return f"{self.label} reads {self._what_it_reads()}, and none of them names {path}."

    def check_files(self) -> list[str]:
        notices = super().check_files()
        if self.files and not self.guidance.paths:
            notices.append(
                f"{self.label} reads {self._what_it_reads()}, and its files have none of them."
            )
        return notices

    def _what_it_reads(self) -> str:
        return f"{PROMPT}, skills/NAME/SKILL.md and the first of {listing(self.instruction_names)}"
