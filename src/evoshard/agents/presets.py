"""Claude Code and Codex CLI, run on this machine with the user's own login and no web tools."""

import json
import os
import re
import shlex
import shutil
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field

from evoshard.agents.base import Agent
from evoshard.agents.briefs import with_tools
from evoshard.agents.command import run_command
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import REFUSING_STATUSES, Prices
from evoshard.errors import Refused, TransientFault
from evoshard.sandboxes.base import Completed

Event = dict[str, Any]


class _Preset(Agent):
    needs_instructions = True
    is_user_code = False
    not_behaviour = frozenset({"program", "prices"})
    title: ClassVar[str]

    type: str
    program: str
    model: str | None = None
    arguments: tuple[str, ...] = ()
    """More flags, after ours."""

    @property
    def label(self) -> str:
        return f"{self.type}:{self.model}" if self.model else self.type

    @property
    def on_host(self) -> bool:
        return True

    def check(self) -> list[str]:
        if not shutil.which(self.program):
            raise Refused(
                f"{self.program} is not on the PATH. Install {self.title}, "
                "or give `program` in an agent file."
            )
        return []

    def run(self, job: Job) -> AgentResult:
        program = os.path.abspath(shutil.which(self.program) or self.program)  # noqa: PTH100
        words = [program, *self._flags(job), *self.arguments]
        done = run_command(job, f'exec {shlex.join(words)} <"$EVOSHARD_STATEMENT"', {})
        events = list(_events(done.text))
        if not events and not done.timed_out:
            raise self._refusal(done.text.strip()[-400:] or f"it exited with {done.exit_code}")
        return self._read(job, events, done)

    @abstractmethod
    def _flags(self, job: Job) -> list[str]: ...

    @abstractmethod
    def _read(self, job: Job, events: list[Event], done: Completed) -> AgentResult:
        """Log and charge what the events tell. Raises for a failure of the provider."""

    def _refusal(self, cause: str) -> Refused:
        return Refused(
            f"{self.title} cannot work: {cause.rstrip('.')}. Check its login, credit, model and "
            "version. Then run it again, with a new --out if its settings change."
        )


class ClaudeCode(_Preset):
    title = "Claude Code"
    tools: ClassVar[tuple[str, ...]] = ("Bash", "Edit", "Glob", "Grep", "Read", "Write")

    type: Literal["claude-code"] = "claude-code"
    program: str = "claude"
    max_steps: int = Field(250, ge=1)
    max_cost: float = Field(3, gt=0)

    def _flags(self, job: Job) -> list[str]:
        tools = ",".join(job.tools or self.tools)
        return [
            *("--print", "--output-format", "stream-json", "--verbose"),
            *("--tools", tools, "--allowedTools", tools),
            *("--disallowedTools", "WebSearch,WebFetch", "--strict-mcp-config"),
            *("--permission-mode", "acceptEdits", "--no-session-persistence"),
            *("--max-turns", str(job.max_steps or self.max_steps)),
            *("--max-budget-usd", f"{self.max_cost:f}"),
            *(("--model", self.model) if self.model else ()),
        ]

    def _read(self, job: Job, events: list[Event], done: Completed) -> AgentResult:
        for event in events:
            if event["type"] in ("assistant", "user"):
                role = "assistant" if event["type"] == "assistant" else "tool"
                job.log(role, _text_of(event.get("message", {}).get("content")))
        result = next((each for each in reversed(events) if each["type"] == "result"), None)
        failure = next((e.get("error") for e in reversed(events) if e["type"] == "assistant"), None)
        if not result:
            if not done.timed_out:
                return AgentResult("crashed", detail=f"It exited with status {done.exit_code}.")
            if events and events[-1].get("subtype") == "api_retry":
                self._raise_for(events[-1].get("error_status"), events[-1].get("error"), "")
            return AgentResult("timeout")
        usage = result.get("usage") or {}
        inputs = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        tokens = sum(usage.get(name) or 0 for name in inputs) if usage else None
        job.charge(result.get("total_cost_usd"), tokens, usage.get("output_tokens"))
        answer, ending = str(result.get("result") or ""), str(result.get("subtype"))
        if ending.startswith("error_max_"):
            return AgentResult("limit", answer, f"It ended with {ending}.")
        if not result.get("is_error"):
            return AgentResult("finished", answer)
        if failure or result.get("api_error_status"):
            self._raise_for(result.get("api_error_status"), failure, answer)
        return AgentResult("crashed", answer, answer[:300] or f"It ended with {ending}.")

    def _raise_for(self, status: int | None, kind: str | None, words: str) -> None:
        cause = words or f"{kind} ({status})"
        if status in REFUSING_STATUSES or kind in ("authentication_failed", "billing_error"):
            raise self._refusal(cause)
        # Such a request is the conversation's doing, as when it outgrows the context.
        if kind not in ("invalid_request", "max_output_tokens"):
            raise TransientFault(f"{self.title}'s provider is unavailable: {cause}")


class Codex(_Preset):
    title = "Codex CLI"

    type: Literal["codex"] = "codex"
    program: str = "codex"
    prices: Prices | None = None

    def check(self) -> list[str]:
        super().check()
        if self._prices():
            return []
        return [
            "Codex CLI reports tokens but no cost, so dollar limits cannot hold. "
            "Name a model that litellm has prices for, or give `prices` in an agent file."
        ]

    def run(self, job: Job) -> AgentResult:
        job.statement = with_tools(job)
        if job.max_steps:
            job.notice("Codex CLI has no limit on steps, so max_steps does not hold for it.")
        return super().run(job)

    def _flags(self, job: Job) -> list[str]:
        return [
            *("exec", "--json", "--ephemeral", "--ignore-user-config"),
            *("--sandbox", "workspace-write", "--config", 'web_search="disabled"'),
            *(("--model", self.model) if self.model else ()),
        ]

    def _read(self, job: Job, events: list[Event], done: Completed) -> AgentResult:
        answer = ""
        for event in events:
            item = event.get("item", {}) if event["type"] == "item.completed" else {}
            if item.get("type") == "agent_message":
                job.log("assistant", answer := str(item.get("text")))
            elif item.get("type") == "command_execution":
                job.log("assistant", str(item.get("command")))
                job.log("tool", str(item.get("aggregated_output")))
            elif item:
                job.log("assistant", json.dumps(item))
            elif usage := event.get("usage"):
                tokens = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
                cached, prices = usage.get("cached_input_tokens", 0), self._prices()
                job.charge(prices.cost(*tokens, cached) if prices else None, *tokens)
        last: Event = events[-1] if events else {"type": ""}
        if last["type"] == "turn.failed" or (done.timed_out and last["type"] == "error"):
            return self._failure(str((last.get("error") or last).get("message")), answer)
        if done.timed_out:
            return AgentResult("timeout", answer)
        if done.exit_code:
            return AgentResult("crashed", answer, f"It exited with status {done.exit_code}.")
        return AgentResult("finished", answer)

    def _failure(self, message: str, answer: str) -> AgentResult:
        """Its failure event has a message and no code. The agent's own text cannot get there."""
        if "context window" in message:
            return AgentResult("limit", answer, "The conversation outgrew the model's context.")
        status = re.search(r"\bstatus:? (\d{3})\b", message)
        lasting = re.search(r"(?i)quota|usage limit|log ?in|environment variable", message)
        if lasting or (status and int(status[1]) in REFUSING_STATUSES):
            raise self._refusal(message[:400])
        raise TransientFault(f"{self.title}'s provider is unavailable: {message[:400]}")

    def _prices(self) -> Prices | None:
        try:
            return self.prices or (Prices.listed(self.model) if self.model else None)
        except Refused:  # litellm is not installed.
            return None


def _events(output: str) -> Iterator[Event]:
    for line in output.split("\n"):
        try:
            event = json.loads(line)
        except ValueError:
            continue
        if isinstance(event, dict) and "type" in event:
            yield event


def _text_of(content: object) -> str:
    """A message's content, which is text or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text_of, content)))
    if not isinstance(content, dict):
        return str(content or "")
    if content.get("type") == "tool_use":
        return f"{content.get('name')}({json.dumps(content.get('input'))})"
    return _text_of(content.get("text") or content.get("thinking") or content.get("content"))
