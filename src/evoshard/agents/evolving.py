"""An agent's files as a study sees them: to read, to change in a copy, and to write out."""

import contextlib
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import yaml

from evoshard.agents.base import Agent
from evoshard.agents.files import AgentWithFiles
from evoshard.agents.names import AGENT_FILE
from evoshard.agents.snapshot import Snapshot
from evoshard.agents.workflow import WorkflowAgent
from evoshard.errors import Refused, listing
from evoshard.files.archives import NEVER_PACKED, Entry, pack, points_outside, unpack
from evoshard.files.settings import yaml_bytes


class AgentFiles(NamedTuple):
    folder: Path | None
    """The user's own. None if the agent was loaded from a stored copy."""
    contents: dict[str, bytes]
    """Those of its regular files, by path."""
    links: dict[str, Literal["inside", "outside"]]
    """Where each link leads. What lies outside may have been copied in its place."""
    archive: bytes


def files_of(agent: Agent) -> AgentFiles:
    """Raises Refused unless the agent has files. The nodes of a workflow have to share theirs."""
    holder, snapshot = _holders(agent)[0]
    entries = list(unpack(snapshot.archive))
    links: dict[str, Literal["inside", "outside"]] = {
        each.name: "outside" if points_outside(each.name, each.link) else "inside"
        for each in entries
        if each.link
    }
    return AgentFiles(
        holder.files if holder.files and holder.files.is_dir() else None,
        {each.name: each.content for each in entries if each.type == tarfile.REGTYPE},
        links | dict.fromkeys(holder.outward_links, "outside"),
        snapshot.archive,
    )


def with_files(agent: Agent, changes: Mapping[str, bytes | None]) -> Agent:
    """A copy of the agent with these files written, or for None removed.

    Equal files give equal identities. Raises Refused if it could not work.
    """
    _, old = _holders(agent)[0]
    new = Snapshot(old.name, pack(_changed(unpack(old.archive), changes)))
    if keys := new.written_keys():
        raise Refused(f"The files have a key written out ({listing(keys)}). Take it out.")

    def replaced(holder: AgentWithFiles) -> Agent:
        copy = holder.with_snapshot(new)
        copy.check_files()
        return copy

    return _with_holders(agent, replaced)


def remarks(agent: Agent, paths: Iterable[str]) -> list[str]:
    """A sentence for each of these files whose edits may not reach the agent."""
    holders = [holder for holder, _ in _holders(agent)]
    causes = ([holder.unread(path) for holder in holders] for path in paths)
    return [f"{each[0]} Edits to it may have no effect." for each in causes if all(each)]


def exported(agent: Agent) -> list[Entry]:
    """The content of a folder with the agent's files, and an `agent.yaml` that runs them.

    If the files have an `agent.yaml` that is not an agent file, they go in a folder of their own.
    """
    _, snapshot = _holders(agent)[0]
    entries = list(unpack(snapshot.archive))
    place: dict[str, Any] = {"files": Path(), "files_except": (AGENT_FILE,)}
    if any(each.name == AGENT_FILE and not _is_agent_file(each.content) for each in entries):
        place = {"files": Path("files"), "files_except": ()}
        entries = [each._replace(name=f"files/{each.name}") for each in entries]
    place |= {"files_name": snapshot.name, "gitignore": False}
    moved = _with_holders(agent, lambda holder: holder.model_copy(update=place))
    definition = Entry(AGENT_FILE, yaml_bytes(moved.frozen(None) or {}), 0o644)
    return [*(each for each in entries if each.name != AGENT_FILE), definition]


def _holders(agent: Agent) -> list[tuple[AgentWithFiles, Snapshot]]:
    """The agent, or those of its nodes that have files."""
    parts = agent.model_agents
    found = [
        (p, p.snapshot) for p in parts if isinstance(p, AgentWithFiles) and p.files and p.snapshot
    ]
    name = agent.identity.name
    if not found:
        remedy = "Give it in an agent file, with a folder as `files`."
        if not any(isinstance(each, AgentWithFiles) for each in parts):
            remedy += " A class of your own has to extend evoshard.AgentWithFiles."
        raise Refused(f"The agent {name} has no files to evolve. {remedy}")
    if len({snapshot.digest for _, snapshot in found}) > 1:
        folders = listing(sorted({str(each.files or each.label) for each, _ in found}))
        raise Refused(
            f"The nodes of {name} have different files ({folders}). Give them one folder."
        )
    return found


def _with_holders(agent: Agent, change: Callable[[AgentWithFiles], Agent]) -> Agent:
    changed = {id(holder): change(holder) for holder, _ in _holders(agent)}
    if not isinstance(agent, WorkflowAgent):
        return changed[id(agent)]
    return agent.with_agents(lambda each: changed.get(id(each), each))


def _changed(entries: Iterable[Entry], changes: Mapping[str, bytes | None]) -> list[Entry]:
    """In the order and the form in which a folder with these files would be packed."""
    found = {each.name: each for each in entries}
    for path in [path for path, content in changes.items() if content is None]:
        if path in found and found[path].type == tarfile.REGTYPE:
            del found[path]
            for folder in _parents(path):
                if not any(name.startswith(f"{folder}/") for name in found):
                    del found[folder]
    for path, content in changes.items():
        if content is None:
            continue
        if NEVER_PACKED.intersection(path.split("/")) or "\0" in path:
            raise Refused(f"{path!r} cannot be one of an agent's files. Give it another path.")
        wanted = [Entry(folder, type=tarfile.DIRTYPE) for folder in _parents(path)]
        wanted.append(Entry(path, mode=0o755 if content.startswith(b"#!") else 0o644))
        for each in wanted:
            if found.setdefault(each.name, each).type != each.type:
                raise Refused(f"{each.name} is in the way of {path}. Give that another path.")
        found[path] = found[path]._replace(content=content)
    return sorted(found.values(), key=lambda each: each.name.split("/"))


def _parents(path: str) -> list[str]:
    """The nearest first."""
    return [str(each) for each in PurePosixPath(posixpath.normpath(path)).parents[:-1]]


def _is_agent_file(content: bytes) -> bool:
    with contextlib.suppress(yaml.YAMLError, TypeError):
        return {"type", "files"} <= set(yaml.load(content, yaml.BaseLoader))
    return False
