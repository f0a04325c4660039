"""Carries tasks and agents through a run's or a study's folder to machines that lack them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from evoshard.agents.base import Agent
from evoshard.agents.predictions import Predictions
from evoshard.agents.program import Program
from evoshard.agents.snapshot import Snapshot
from evoshard.errors import Refused, listing
from evoshard.files import atomic
from evoshard.files.archives import Entry
from evoshard.files.stored import digest
from evoshard.installs.sharing import bundled, fetch_installs
from evoshard.redaction import Secrets, issued_keys
from evoshard.sandboxes.base import Sandbox
from evoshard.store.bundles import Bundles, cache
from evoshard.store.files import File
from evoshard.suites import hub
from evoshard.suites.base import Source, Suite
from evoshard.suites.harbor.suite import Harbor
from evoshard.suites.load import is_path, load_suite
from evoshard.suites.packing import packed

AgentSource = str | dict[str, Any]

_SNAPSHOT = re.compile(r"[0-9a-f]{16}/[^/]+\.tar")
_PREDICTIONS, _HUB_ROWS = "predictions-", "rows.parquet"


class Inputs:
    """Those of one run or study. Each is uploaded once, and checked by its hash as it arrives."""

    def __init__(self, folder: Path) -> None:
        self._files, self._bundles = File(folder, "inputs"), Bundles(folder)

    def put_tasks(self, suite: Suite) -> None:
        """Does nothing for the demo, or for a user's Suite class, which has to be installed."""
        key = _tasks_key(suite.source)
        if isinstance(suite, Harbor) or is_path(suite.address):
            self._put(key, packed(suite))
        elif suite.revision and (copy := _hub_copy(suite.source)).exists():
            self._put(key, [Entry(_HUB_ROWS, copy.read_bytes(), 0o644)])

    def put_agent(self, agent: Agent, kind: type[Sandbox]) -> AgentSource:
        """Store its files, code and installs. Returns what `agent` takes on another machine."""
        if isinstance(agent, Predictions):
            content = b"".join(agent.lines())
            key = _PREDICTIONS + digest(content)[:24]
            self._put(key, [Entry("predictions.jsonl", content, 0o644)])
            return key
        self.put_installs(agent, kind)
        return agent.frozen(self.keep) or agent.source

    def put_installs(self, agent: Agent, kind: type[Sandbox]) -> None:
        """Those that its sandbox mounts, and those that run on the host."""
        parts = agent.model_agents
        own = [each.built for each in parts if isinstance(each, Program) and each.built]
        for built in (*agent.builds(kind), *own):
            self._put(*bundled(built))

    def fetch_installs(self) -> None:
        fetch_installs(self._bundles)

    def tasks(self, given: str, source: Source) -> str:
        """The `--tasks` that loads the same tasks on this machine.

        That is `given` if they are there, since a local sandbox may depend on where they lie.
        """
        if not self._bundles.has(key := _tasks_key(source)) or _is_here(given, source):
            return given
        folder = self._bundles.fetch(key)
        assert folder
        if not (rows := folder / _HUB_ROWS).exists():
            return str(next(folder.glob("tasks*")))
        atomic.write(_hub_copy(source), rows.read_bytes())
        return given

    def agent(self, source: AgentSource) -> AgentSource:
        """Fetch all that the agent needs. Returns it as `load_agent` takes it on this machine."""
        if isinstance(source, str):
            folder = self._bundles.fetch(source) if source.startswith(_PREDICTIONS) else None
            return str(folder / "predictions.jsonl") if folder else source
        self.fetch_installs()
        return {key: self._with_local_paths(value) for key, value in source.items()}

    def _with_local_paths(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._with_local_paths(each) for key, each in value.items()}
        if not (isinstance(value, str) and _SNAPSHOT.fullmatch(value)):
            return value
        if not (path := cache() / value).exists():
            if not (file := self._files / value).exists():
                return value  # It only looks like one; if not, loading the agent says so.
            atomic.write(path, Snapshot.checked(file.read(), value, file).archive)
        return str(path)

    def keep(self, snapshot: Snapshot) -> str:
        """Store an archive of an agent's files or code. Returns its name among the inputs."""
        if not (file := self._files / snapshot.file_name).exists():
            file.write(snapshot.archive)
        return snapshot.file_name

    def _put(self, key: str, entries: Iterable[Entry]) -> None:
        self._bundles.put(key, _without_secrets(entries))


def _tasks_key(source: Source) -> str:
    return f"tasks-{source.digest[:24]}"


def _is_here(given: str, source: Source) -> bool:
    if source.revision:
        return _hub_copy(source).exists()
    try:
        return load_suite(given, source.split, resuming=source).source.digest == source.digest
    except Refused:
        return False


def _hub_copy(source: Source) -> Path:
    assert source.revision
    return hub.copy_path(hub.address(source.name, source.split), source.revision)


def _without_secrets(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Projects hold made-up keys for their tests, so outside `.env` only our own count."""
    secrets = Secrets()
    for entry in entries:
        found = []
        if secrets.hidden_in_bytes(entry.content) != entry.content:
            found = secrets.found_in(os.fsdecode(entry.content))
        elif re.search(r"(^|/)\.env(?!.*\.example$)[^/]*$", entry.name):
            found = issued_keys(os.fsdecode(entry.content))
        if found:
            raise Refused(
                f"{entry.name} holds a key ({listing(dict.fromkeys(found))}), and would be stored "
                "with the run for its workers. Take the key out, or have git ignore the file."
            )
        yield entry
