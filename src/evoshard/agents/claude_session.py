"""How Claude Code is started, and what its events mean."""

import contextlib
import json
import os
import posixpath
import shlex
import shutil
import uuid
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evoshard.agents import mcp
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import REQUEST_SECONDS
from evoshard.agents.prices import Prices, Tokens
from evoshard.agents.provider_errors import classify
from evoshard.agents.session import Event, Session
from evoshard.files import archives
from evoshard.sandboxes.base import Sandbox

if TYPE_CHECKING:
    from evoshard.agents.presets import ClaudeCode

_TOOLS = ("Bash", "Edit", "Glob", "Grep", "Read", "Write")
_LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
_LOGIN_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS"),
    *("ANTHROPIC_BEDROCK_", "ANTHROPIC_VERTEX_", "ANTHROPIC_FOUNDRY_", "AWS_", "GOOGLE_"),
    *("CLAUDE_CODE_OAUTH_", "CLAUDE_CODE_CLIENT_", "CLAUDE_CODE_USE_", "CLAUDE_CODE_SKIP_"),
    *("CLOUD_ML_REGION", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS"),
)
_INSTRUCTIONS = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/**")
_GUIDANCE_VARIABLES = {
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    # The Skill tool would else bring its built-in skills, which an agent without `files` lacks.
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
}


def isolating_flags(folder: Path) -> list[str]:
    """Flags that leave the user's own files unread, but for the settings that log them in.

    `folder` is private, and lies beside the repository.
    """
    own = _user_settings()
    settings = {name: own[name] for name in _LOGIN_SETTINGS if name in own} | {
        "env": {k: v for k, v in (own.get("env") or {}).items() if k.startswith(_LOGIN_VARIABLES)},
        "autoMemoryEnabled": False,
        # It looks in every folder above the repository, and one of them may be the user's home.
        "claudeMdExcludes": [f"{each / name}" for each in folder.parents for name in _INSTRUCTIONS],
    }
    path = folder / "settings.json"
    path.write_text(json.dumps(settings))
    return [
        *("--print", "--output-format", "stream-json", "--verbose"),
        *("--setting-sources", "project", "--settings", str(path), "--strict-mcp-config"),
    ]


def add_guidance(agent: "ClaudeCode", sandbox: Sandbox) -> None:
    """Lay out its instructions and skills as those of a second project, for `--add-dir`."""
    guidance, files = agent.guidance, {}
    if guidance.instructions:
        files["CLAUDE.md"] = agent.placed(guidance.instructions, sandbox).encode()
    for skill in guidance.skills:
        own, folder = f".claude/skills/{skill.name}/", f"{posixpath.dirname(skill.path)}/"
        if skill.path.lower().endswith("/skill.md"):  # Its scripts and notes lie beside it.
            beside = (path for path in agent.contents if path.startswith(folder))
            files |= {own + path.removeprefix(folder): agent.contents[path] for path in beside}
        files[f"{own}SKILL.md"] = agent.placed(skill.text, sandbox).encode()
    if files:
        packed = archives.pack(archives.Entry(*each) for each in files.items())
        sandbox.upload(packed, agent.guidance_in(sandbox))


def _tools_and_guidance(
    agent: "ClaudeCode", job: Job, tools: tuple[str, ...]
) -> tuple[list[str], dict[str, str]]:
    """The flags and the variables that give it these tools, and what `add_guidance` laid out."""
    names = ",".join(job.tools or tools) + (",Skill" if agent.guidance.skills else "")
    words = ["--tools", names, "--allowedTools", names]
    if not (agent.guidance.instructions or agent.guidance.skills):
        return words, {}
    return ["--add-dir", agent.guidance_in(job.sandbox), *words], _GUIDANCE_VARIABLES


def in_sandbox(agent: "ClaudeCode", job: Job) -> tuple[list[str], str]:
    """Its flags and its variables, as bash. All its side tasks go to the one model too."""
    tools = (*_TOOLS, "WebSearch") if agent.web_search else _TOOLS
    given, guiding = _tools_and_guidance(agent, job, tools)
    long_context = "[1m]" if agent.resolved_model.endswith("[1m]") else ""
    words = [
        *("--print", "--no-session-persistence", "--setting-sources", "project"),
        *("--strict-mcp-config", "--settings", '{"autoMemoryEnabled": false}'),
        *(*given, *mcp.claude_flags(job.mcp_servers, job.sandbox.scratch)),
        *("--permission-mode", "acceptEdits"),
        *("--model", agent.upstream.name + long_context),
    ]
    sizes = ("HAIKU", "SONNET", "OPUS")
    variables = [
        *(f"ANTHROPIC_DEFAULT_{size}_MODEL=$EVOSHARD_MODEL" for size in sizes),
        "CLAUDE_CONFIG_DIR=$own CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
        f"API_TIMEOUT_MS={int(agent.patience + REQUEST_SECONDS) * 1000}",
        *(f"{name}={value}" for name, value in guiding.items()),
    ]
    return list(map(shlex.quote, words)), " ".join(variables)


class ClaudeSession(Session):
    title = "Claude Code"

    def __init__(self, agent: "ClaudeCode", job: Job) -> None:
        super().__init__(job, agent.patience)
        self._agent, self._id = agent, str(uuid.uuid4())
        self._usage: dict[str, dict[str, int]] = {}
        """By call."""
        self._streaming = ""
        self._failure: str | None = None
        self._tokens = self._reported_tokens = Tokens()
        self._dollars = 0.0

    def command(self) -> tuple[list[str], dict[str, str]]:
        agent = self._agent
        given, guiding = _tools_and_guidance(agent, self.job, _TOOLS)
        if not self.calls:  # There is nothing to resume, and an id cannot be used twice.
            self._remove_transcript()
            self._id = str(uuid.uuid4())
        # Its limits start afresh when it resumes.
        steps = max((self.job.max_steps or agent.max_steps) - self.calls, 1)
        dollars = max(agent.max_cost - self._dollars, 1e-6)
        words = [
            *(agent.executable, *isolating_flags(self.folder), "--include-partial-messages"),
            *given,
            *("--disallowedTools", "WebSearch,WebFetch", "--permission-mode", "acceptEdits"),
            *("--resume" if self.calls else "--session-id", self._id),
            *("--max-turns", str(steps), "--max-budget-usd", f"{dollars:f}"),
            *(("--model", agent.model) if agent.model else ()),
            *agent.arguments,
        ]
        return words, agent.variables | guiding

    def read(self, events: Iterable[Event]) -> None:
        for event in events:
            kind, message = event["type"], event.get("message") or {}
            if kind == "stream_event":
                part = event.get("event", {})
                self._streaming = part.get("message", {}).get("id", self._streaming)
                self._charge_call(self._streaming, part.get("message", part).get("usage"))
            elif kind == "assistant":
                self._failure = event.get("error")
                if message.get("model") != "<synthetic>":
                    self._charge_call(message.get("id", ""), message.get("usage"))
                self.job.log("assistant", _text_of(message.get("content")))
            elif kind == "user":
                self.job.log("tool", _text_of(message.get("content")))
            elif event.get("subtype") == "api_retry":
                self.retrying = classify(event.get("error_status"), str(event.get("error")))
            elif kind == "result":
                self._read_result(event)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._remove_transcript()
        if self._tokens != self._reported_tokens and not self._agent.known_prices:
            self._charge_unreported()

    def _read_result(self, result: Event) -> None:
        # Its own total counts from the start of the session, and has the calls that it hides.
        if not self._agent.prices and (total := result.get("total_cost_usd")) is not None:
            self._raise_cost_to(total)
            self._reported_tokens = self._tokens
        text, ending = str(result.get("result") or ""), str(result.get("subtype"))
        status = result.get("api_error_status")
        if ending.startswith("error_max_"):
            self.outcome = AgentResult("limit", text, f"It ended with {ending}.")
        elif not result.get("is_error"):
            self.outcome = AgentResult("finished", text)
        elif status or self._failure not in (None, "max_output_tokens"):
            status = status or (400 if self._failure == "invalid_request" else None)
            self.outcome = classify(status, {"message": text, "code": self._failure})
        else:
            self.outcome = AgentResult("crashed", text, text[:300] or f"It ended with {ending}.")

    def _charge_call(self, call: str, usage: dict[str, Any] | None) -> None:
        """Several events tell of one call, and its counts grow as it streams."""
        if not usage:
            return
        if call not in self._usage:
            self.count_call()
        known = self._usage.setdefault(call, {})
        known |= {k: max(n, known.get(k, 0)) for k, n in usage.items() if isinstance(n, int)}
        total: Counter[str] = Counter()
        for each in self._usage.values():
            total.update(each)
        before, now = self._tokens, Tokens.of_anthropic(total)
        self._tokens = now
        self.job.charge(None, now.input - before.input, now.output - before.output)
        if prices := self._agent.known_prices:
            self._raise_cost_to(prices.cost(self._tokens))

    def _charge_unreported(self) -> None:
        """It was killed before it told its cost, and its model is newer than our price list."""
        name, prices = self._agent.resolved_model, None
        while not prices and (name := name.rpartition("-")[0]):
            prices = Prices.listed(name)
        self._raise_cost_to(prices.cost(self._tokens) if prices else self._agent.max_cost)
        basis = f"at the prices of {name}" if prices else "its whole max_cost"
        self.job.notice(f"A turn of Claude Code that did not report its cost is charged {basis}.")

    def _raise_cost_to(self, dollars: float) -> None:
        self.job.charge(max(dollars - self._dollars, 0))
        self._dollars = max(dollars, self._dollars)

    def _remove_transcript(self) -> None:
        """Resuming needs one, and Claude Code keeps it beside the user's login."""
        for transcript in _config_folder().glob(f"projects/*/{self._id}.jsonl"):
            shutil.rmtree(transcript.with_suffix(""), ignore_errors=True)
            with contextlib.suppress(OSError):
                transcript.unlink()
                transcript.parent.rmdir()


def _config_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _user_settings() -> dict[str, Any]:
    """Claude Code itself ignores a file that it cannot read."""
    try:
        return dict(json.loads((_config_folder() / "settings.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _text_of(content: object) -> str:
    """A message's content, which is text or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text_of, content)))
    if not isinstance(content, dict):
        return str(content or "")
    if content.get("type") == "tool_use":
        return f"{content.get('name')}({json.dumps(content.get('input'))})"
    return _text_of(content.get("text") or content.get("thinking") or content.get("content"))
