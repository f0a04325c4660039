"""A task's MCP servers, in the form that each kind of agent takes."""

import json
import re
import shlex
from collections.abc import Sequence

from evoshard.suites.base import McpServer

FILE = "mcp.json"
"""In the scratch folder, while a task has servers."""


def config(servers: Sequence[McpServer]) -> str:
    """As Claude Code and most other clients read it."""
    found = {
        each.name: {"type": "stdio", "command": each.command, "args": each.args}
        if each.transport == "stdio"
        else {
            "type": each.transport.removeprefix("streamable-"),
            "url": each.url,
            "headers": each.headers,
        }
        for each in servers
    }
    return json.dumps({"mcpServers": found}, indent=1)


def section(servers: Sequence[McpServer]) -> str:
    """For the end of a statement, so that an agent with only a shell can use them too."""
    if not servers:
        return ""
    lines = (
        f"- {each.name} ({each.transport}): "
        f"{shlex.join([each.command or '', *each.args]) if each.transport == 'stdio' else each.url}"
        for each in servers
    )
    start = f"These can be used for the task. `$EVOSHARD_SCRATCH/{FILE}` has all their settings."
    return "\n".join(["\n\n## MCP servers\n", start, "", *lines, ""])


def claude_flags(servers: Sequence[McpServer], scratch: str) -> list[str]:
    if not servers:
        return []
    tools = ",".join("mcp__" + re.sub(r"[^A-Za-z0-9_-]", "_", each.name) for each in servers)
    return ["--mcp-config", f"{scratch}/{FILE}", "--allowedTools", tools]


def codex_settings(servers: Sequence[McpServer]) -> list[str]:
    """Values for Codex CLI's --config, which are TOML."""

    def table(values: dict[str, str]) -> str:
        return "{" + ", ".join(f"{text(key)} = {each}" for key, each in values.items()) + "}"

    def text(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    found = {
        each.name: table(
            {"command": text(each.command), "args": text(each.args)}
            if each.transport == "stdio"
            else {
                "url": text(each.url),
                "http_headers": table({key: text(value) for key, value in each.headers.items()}),
            }
        )
        for each in servers
    }
    return [f"mcp_servers={table(found)}"] if found else []
