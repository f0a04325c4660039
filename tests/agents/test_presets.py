"""The real Claude Code and Codex CLI, against a scripted model."""

import importlib.util
import os
from pathlib import Path

import pytest

from evoshard import Refused, TransientFault
from tests.model_server import Fail, Run
from tests.support import FIXING, attempt

KEY = "sk-test-0123456789abcdefghij"


def bundled(package, path):
    return str(Path(importlib.util.find_spec(package).origin).parent / path)


@pytest.fixture(params=["claude-code", "codex"])
def preset(request, model, monkeypatch, tmp_path):
    """Its settings. It has no login but our made-up key, and no way to any other address."""
    for name in os.environ.keys() - {"PATH", "EVOSHARD_HOME", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), "http://127.0.0.1:1")
    env |= {"NO_PROXY": "127.0.0.1", "HOME": str(tmp_path), "ANTHROPIC_API_KEY": KEY}
    env |= {"ANTHROPIC_BASE_URL": model.url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    for name, value in (env | {"CLAUDE_CODE_MAX_RETRIES": "0"}).items():
        monkeypatch.setenv(name, value)
    if request.param == "claude-code":
        program = bundled("claude_agent_sdk", "_bundled/claude")
        return {"type": "claude-code", "program": program, "model": "claude-sonnet-4-5"}
    provider = (
        f'model_providers.ours={{name="ours", base_url="{model.url}/v1", '
        'env_key="ANTHROPIC_API_KEY", request_max_retries=0, stream_max_retries=0}'
    )
    return {
        "type": "codex",
        "program": bundled("codex_cli_bin", "bin/codex"),
        "model": "scripted",
        "prices": {"input": 3, "output": 15},
        "arguments": ["-c", provider, "-c", "model_provider=ours"],
    }


def test_it_resolves_a_task_with_no_web_tool_and_its_cost_is_read(project, model, preset):
    model.script = [Run(FIXING), "I fixed it."]
    record = attempt(project.tasks(statement="--help $(touch pwned)"), preset)
    assert (record.status, record.agent_exit) == ("resolved", "finished"), record.messages
    assert (record.input_tokens, record.output_tokens) == (2000, 200)
    assert record.cost_usd == pytest.approx(2 * (1000 * 3 + 100 * 15) / 1e6)
    assert record.messages[-1]["text"] == "I fixed it."
    assert record.patch.count(b"diff --git") == 1
    assert "--help $(touch pwned)" in str(model.requests[0])
    tools = [tool.get("name") or tool["type"] for tool in model.requests[0]["tools"]]
    assert tools
    assert not [name for name in tools if "web" in name.lower()]


@pytest.mark.parametrize(("status", "error"), [(401, Refused), (529, TransientFault)])
def test_its_providers_failure_is_never_its_own(project, model, preset, status, error):
    model.script = [Fail(status)]
    with pytest.raises(error):
        attempt(project.tasks(), preset)


def test_a_flag_that_it_does_not_know_stops_the_run(project, preset):
    with pytest.raises(Refused, match="--no-such-flag"):
        attempt(project.tasks(), preset | {"arguments": ["--no-such-flag"]})


@pytest.mark.parametrize("preset", ["claude-code"], indirect=True)
@pytest.mark.parametrize("limit", [{"max_steps": 2}, {"max_cost": 0.006}])
def test_claude_codes_limits_hold(project, model, preset, limit):
    model.script = [Run(FIXING)]
    record = attempt(project.tasks(), preset | limit)
    assert (record.status, record.agent_exit, len(model.requests)) == ("resolved", "limit", 2)
