"""How Codex CLI is started, and what its events mean."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from evoshard.agents import mcp
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import REQUEST_SECONDS
from evoshard.agents.prices import Tokens
from evoshard.agents.provider_errors import ProviderError, classify
from evoshard.agents.session import Event, Session

if TYPE_CHECKING:
    from evoshard.agents.presets import Codex

_LOGIN_FILES = ("auth.json", ".env")
# Skills, apps and plugins come from the user's home folder and account, whatever CODEX_HOME is.
_SETTINGS = (
    'web_search="disabled"',
    "skills.include_instructions=false",
    "features.apps=false",
    "features.plugins=false",
)
_BAD_REQUEST = re.compile(r"bad_request|invalid|policy")


def isolating_variables(folder: Path) -> dict[str, str]:
    """Make a CODEX_HOME in `folder` that holds nothing of the user's but their login."""
    own = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()
    for name in _LOGIN_FILES:
        if (own / name).exists():
            # A link, since Codex renews its token in the file, and the old one stops working.
            (folder / name).symlink_to(own / name)
    return {"CODEX_HOME": str(folder)}


def in_sandbox(agent: "Codex", job: Job) -> tuple[list[str], str]:
    """Its flags and its variables, as bash. Our sandbox takes the place of its own."""
    provider = (
        '{name="evoshard", env_key="OPENAI_API_KEY", '
        f"stream_idle_timeout_ms={int(agent.patience + REQUEST_SECONDS) * 1000}}}"
    )
    settings = [*_SETTINGS, f"model_providers.evoshard={provider}", "model_provider=evoshard"]
    if agent.web_search:
        settings.append('web_search="live"')
    settings += mcp.codex_settings(job.mcp_servers)
    words = [
        *("exec", "--skip-git-repo-check", "--ephemeral", "--sandbox", "danger-full-access"),
        *(word for setting in settings for word in ("--config", setting)),
        *(() if agent.model_in_arguments else ("--model", agent.upstream.name)),
    ]
    address = '--config "model_providers.evoshard.base_url=$OPENAI_BASE_URL"'
    variables = "CODEX_HOME=$own"
    if instructions := _instructions(agent, job):
        variables = f'cp {shlex.quote(instructions)} "$own"\n{variables}'
    return [*map(shlex.quote, words), address], variables


def _instructions(agent: "Codex", job: Job) -> str | None:
    """The AGENTS.md for its CODEX_HOME, which it reads before the repository's own.

    The skills are listed there, since its own list would take in those of the user's home folder.
    """
    has_any = agent.guidance.instructions or agent.guidance.skills
    return f"{agent.guidance_in(job.sandbox)}/AGENTS.md" if has_any else None


class CodexSession(Session):
    title = "Codex CLI"

    def __init__(self, agent: "Codex", job: Job) -> None:
        super().__init__(job, agent.patience)
        self._agent, self._variables = agent, isolating_variables(self.folder) | agent.variables
        if instructions := _instructions(agent, job):
            shutil.copy(instructions, self.folder)
        self._thread = ""
        self._transcripts: set[Path] = set()
        self._charged: set[object] = set()
        self._error_code: object = None

    def command(self) -> tuple[list[str], dict[str, str]]:
        agent = self._agent
        words = [
            *(agent.executable, "exec", "--json", "--sandbox", "workspace-write"),
            *(word for setting in _SETTINGS for word in ("--config", setting)),
            *(() if agent.model_in_arguments else ("--model", agent.resolved_model)),
            *agent.arguments,
            *(("resume", self._thread, "-") if self.calls else ()),
        ]
        return words, self._variables

    def read(self, events: Iterable[Event]) -> None:
        events = list(events)  # First, so that the transcripts are no older than they are.
        self._read_transcripts()
        for event in events:
            kind = event["type"]
            if kind == "thread.started":
                self._thread = str(event.get("thread_id"))
            elif kind == "error" and "Reconnecting" in str(event.get("message")):
                self.retrying = self._classify(str(event.get("message")))
            elif kind == "turn.failed":
                self.outcome = self._classify(str(event.get("error", {}).get("message")))
            elif kind == "turn.completed":
                self.outcome = AgentResult("finished", self.answer)
                if not self.calls:  # An older release, whose transcripts lack these records.
                    self._charge(event.get("usage") or {})
            elif kind == "item.started":
                self.retrying = None
            elif kind == "item.completed":
                self._log(event.get("item", {}))

    def may_be_too_large(self, error: ProviderError) -> bool:
        return bool(self.calls) and "last status: 429" in error.message

    def _read_transcripts(self) -> None:
        """They have each call's tokens. The events have only a finished turn's."""
        self._transcripts.update(self.folder.glob("sessions/*/*/*/*.jsonl"))
        for path in self._transcripts:
            for record in self.new_events(path):
                payload = record.get("payload") or {}
                if record["type"] == "token_usage_record":
                    if (call := payload.get("response_id")) not in self._charged:
                        self._charged.add(call)
                        self._charge(payload.get("usage") or {})
                elif payload.get("type") == "task_complete":
                    self._error_code = (payload.get("error") or {}).get("codex_error_info")

    def _charge(self, usage: dict[str, int]) -> None:
        names = ("input", "output", "cached_input", "cache_write_input")
        tokens = Tokens(*(usage.get(f"{name}_tokens") or 0 for name in names))
        prices = self._agent.known_prices
        self.count_call()
        self.job.charge(prices.cost(tokens) if prices else None, tokens.input, tokens.output)

    def _log(self, item: Event) -> None:
        if item.get("type") == "agent_message":
            self.answer = str(item.get("text"))
            self.job.log("assistant", self.answer)
        elif item.get("type") == "command_execution":
            self.job.log("assistant", str(item.get("command")))
            self.job.log("tool", str(item.get("aggregated_output")))
        else:
            self.job.log("assistant", json.dumps(item))

    def _classify(self, message: str) -> ProviderError:
        """Codex names the status in its message, but for 400, where it passes on the body."""
        named = re.search(r"\bstatus:? (\d{3})\b", message)
        status = int(named[1]) if named else None
        if message.startswith("{"):
            return classify(status or 400, message)
        if not status and _BAD_REQUEST.search(str(self._error_code)):
            status = 400
        return classify(status, {"message": message, "code": self._error_code})
