"""How the agents of two runs differ, from the copies that the runs hold."""

import difflib
from collections.abc import Iterator

import yaml

from evoshard.agents.snapshot import SOURCES_FILE, Snapshot
from evoshard.errors import Refused
from evoshard.redaction import without_keys
from evoshard.runs.folder import RunFolder

_MOST_LINES = 2000


def agent_diff(base: RunFolder, new: RunFolder) -> str | None:
    """A unified diff of their settings, versions and files. None if a run has no copy."""
    try:
        before, after = _texts(base), _texts(new)
    except (OSError, Refused, yaml.YAMLError):
        return None
    lines = [
        line
        for name in dict.fromkeys([*before, *after])
        for line in _diff(name, before.get(name, b""), after.get(name, b""))
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"[and {len(lines) - _MOST_LINES:,} more lines]"]
    return "\n".join(lines)


def _texts(folder: RunFolder) -> dict[str, bytes]:
    agent = folder.manifest.agent
    facts = (agent and agent.facts) or {}
    settings = _without_places(yaml.safe_load(folder.agent_file.read()))
    texts = {"settings": yaml.safe_dump(settings, allow_unicode=True).encode()}
    for file in folder.snapshots():
        texts |= Snapshot(file.name, file.read()).files()
    texts.pop(SOURCES_FILE, None)
    told = (f"{k}: {v}\n" for k, v in sorted(facts.items()) if k.removeprefix("file ") not in texts)
    return texts | {"versions": "".join(told).encode()}


def _without_places(settings: object) -> object:
    """Where the files lie says nothing of the agent."""
    if not isinstance(settings, dict):
        return settings
    places = ("files", "folder", "frozen", "format_version")
    return {key: _without_places(value) for key, value in settings.items() if key not in places}


def _diff(name: str, before: bytes, after: bytes) -> Iterator[str]:
    if before == after:
        return
    if b"\0" in before + after or len(before) + len(after) > 1 << 20:
        yield f"{name} differs (binary or large)"
        return
    old, new = (
        without_keys(text).decode(errors="replace").splitlines() for text in (before, after)
    )
    yield from difflib.unified_diff(old, new, f"base/{name}", f"new/{name}", lineterm="")
