"""The files that a study starts from: which of them evolve, and the agent that any others make."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from evoshard.agents import evolving
from evoshard.agents.base import Agent
from evoshard.agents.load import load_agent, named, single_agent
from evoshard.agents.names import AGENT_FILE
from evoshard.agents.presets import Preset
from evoshard.agents.workflow import WorkflowAgent
from evoshard.errors import Refused, listing, suggestion
from evoshard.files import archives
from evoshard.search.file_proposer import as_text
from evoshard.search.files import Files, FileSpace, changed, is_plain_path, matches
from evoshard.studies.config import StudyConfig
from evoshard.workflows.nodes import AgentNode
from evoshard.workflows.workflow import DEFAULT_MODEL, Workflow


def sandboxed_agent(given: str | Mapping[str, Any], folder: Path, key: str) -> Agent:
    """Load a study's `agent` or `editor`, whose paths start at `folder`.

    Claude Code and Codex usually run on the host. Here they would act on text that a model wrote,
    so they do that only if their settings say `where: host`.
    """
    if isinstance(given, str):
        agent = load_agent(given)
    else:
        values = {name: value for name, value in given.items() if name != "name"}
        agent = named(single_agent(values, folder, key), given.get("name") and str(given["name"]))
    parts = agent.models if isinstance(agent, WorkflowAgent) else {"": agent}
    loose = [
        name
        for name, each in parts.items()
        if isinstance(each, Preset) and each.on_host and "where" not in each.model_fields_set
    ]
    if not loose:
        return agent
    settings = agent.frozen(None) or {}
    for name in loose:
        (settings["models"][name] if name else settings)["where"] = "sandbox"
    return load_agent(settings)


class SeedFiles:
    def __init__(self, config: StudyConfig) -> None:
        """Raises Refused unless every pattern matches, and all that match can be edited as text."""
        assert config.agent
        self.agent = sandboxed_agent(config.agent, config.folder, "agent")
        self._all = found = evolving.files_of(self.agent)
        self.space = FileSpace(
            config.evolve_files, config.max_file_bytes, config.max_total_bytes, (*found.links,)
        )
        chosen = {path: own for path, own in found.contents.items() if self.space.allows(path)}
        problems = list(self._problems(chosen))
        if found.folder and isinstance(config.agent, str):
            given = Path(config.agent).resolve()
            problems += (
                f"{path} defines the agent, and is read only once, so no trial would test an edit "
                "of it. Narrow evolve_files, or list it under the agent's files_except."
                for path in chosen
                if found.folder / path in (given, given / AGENT_FILE)
            )
        if problems:
            raise Refused(*(f"{found.folder or 'The agent'}: {each}" for each in problems[:20]))
        self.files = {path: content.decode() for path, content in sorted(chosen.items())}
        self.frozen = {path: own for path, own in found.contents.items() if path not in chosen}
        self.notices = evolving.remarks(self.agent, self.files)

    def agent_with(self, files: Files, agent: Agent | None = None) -> Agent:
        """The study's agent, or a workflow of it, with these files. Refused if it cannot work."""
        paths = changed(self.files, files)
        changes = {path: files[path].encode() if path in files else None for path in paths}
        return evolving.with_files(agent or self.agent, changes)

    def archive(self, files: Files, without: Collection[str] = ()) -> bytes:
        """The whole folder, with these in place of the seed's evolvable files."""
        entries = archives.unpack(evolving.files_of(self.agent_with(files)).archive)
        return archives.pack(each for each in entries if each.name not in without)

    def check_workflow(self, seed: Workflow, place: str) -> None:
        """Where both evolve, the agent runs those of the workflow's nodes that name no model."""
        if self.agent.is_workflow:
            raise Refused("agent is a workflow, and so cannot run a node. Leave out seed_workflow.")
        models = [node.model for node in seed.nodes.values() if isinstance(node, AgentNode)]
        if not {"", DEFAULT_MODEL} & {*models}:
            raise Refused(
                f"Every node of {place} names its own model, so the agent's files would change "
                "nothing. Take `model` off the nodes that should use the agent."
            )

    def _problems(self, chosen: Mapping[str, bytes]) -> Iterator[str]:
        contents, links = self._all.contents, self._all.links
        if outward := sorted(path for path, where in links.items() if where == "outside"):
            yield (
                f"{listing(outward, 3)} links out of the folder, where neither the study nor its "
                "diff may reach. Put a copy in its place."
            )
            return
        for pattern in self.space.patterns:
            if unfit := [p for p in contents if matches(pattern, p) and not is_plain_path(p)]:
                yield f"{unfit[0]!r} has a name that a diff cannot hold. Rename it."
            elif any(matches(pattern, path) for path in chosen):
                continue
            elif linked := [path for path in links if matches(pattern, path)]:
                yield f"{linked[0]} is a link. Under evolve_files, name the file that it leads to."
            else:
                yield (
                    f"{pattern} in evolve_files matches no file{suggestion(pattern, contents)}. "
                    "Give a path inside this folder, or start the file with a line of text."
                )
        if excess := self.space.excess({path: len(own) for path, own in chosen.items()}):
            yield f"{excess}. Raise that, or narrow evolve_files."
        for path, content in chosen.items():
            if as_text(content) is None:
                yield (
                    f"{path} is binary, or text in another encoding than UTF-8. "
                    "Save it as UTF-8, or narrow evolve_files."
                )
