"""Installed agents, from one real install, and containers that have no network."""

import importlib.util
import json
import re
import shutil
from pathlib import Path

import pytest

from evoshard.agents.gateway.apis import CHAT
from evoshard.agents.gateway.requests import Request
from evoshard.agents.load import load_agent
from evoshard.runs.folder import RunFolder
from evoshard.sandboxes.volumes import VOLUME_LABEL
from tests.agents.guided import RUN_ITS_TOOL, assert_guided, write_guidance
from tests.gateway.support import CALL_USD, KEY, reaching, write_project
from tests.model_server import Fail, Run
from tests.sandboxes.faults import EngineProxy
from tests.suites.harbor_tasks import run_at_once, write_task
from tests.support import FIXING, ROOT, attempt, where, write, write_yaml

pytestmark = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")

LOOK_AROUND = (
    "cat /proc/[0-9]*/environ 2>&- | grep -ac 'sk-rea[l]'; grep -c : /proc/net/dev; id -un; "
    "command -v python my-agent"
)
KILL_THE_RELAY = "kill -9 $(grep -als 'loopback por[t]' /proc/[0-9]*/cmdline | cut -d/ -f3)"


@pytest.fixture(scope="module")
def cache(engine, rebuilt, tmp_path_factory):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not installed")
    before = set(engine.volumes.list(filters={"label": VOLUME_LABEL}))
    yield (folder := tmp_path_factory.mktemp("cache"))
    for volume in set(engine.volumes.list(filters={"label": VOLUME_LABEL})) - before:
        volume.remove()
    shutil.rmtree(folder)


@pytest.fixture
def agent(engine, cache, model, monkeypatch):
    monkeypatch.setenv("EVOSHARD_HOME", str(cache))
    monkeypatch.setenv("MY_KEY", KEY)
    for package, path in (("claude_agent_sdk", "_bundled/claude"), ("codex_cli_bin", "bin/codex")):
        real = Path(importlib.util.find_spec(package).origin).parent / path
        script = f'#!/bin/sh\nHTTPS_PROXY=http://127.0.0.1:1 HOME=$PWD/.. exec {real} "$@"\n'
        write(f"programs/{real.name}", script).chmod(0o755)
    install = {"pip": [f"./{write_project(Path('my-agent'))}"], "folder": "programs"}
    return {"type": "command", "command": "my-agent", "install": install} | reaching(model)


@pytest.mark.thorough
def test_an_installed_agent_goes_on_unpaid_after_an_outage_and_is_frozen_with_its_run(
    project, model, agent, monkeypatch
):
    proxy = EngineProxy()
    monkeypatch.setenv("DOCKER_HOST", proxy.url)
    model.script = [Run(FIXING), lambda _: proxy.cut_streams() or Run(LOOK_AROUND), "Done."]
    record = attempt(project.tasks(), agent, **where("docker"))
    proxy.close()
    assert (record.status, record.attempts, model.answered) == ("resolved", 2, 3)
    assert (record.cost_usd, record.lost_cost_usd) == (pytest.approx(3 * CALL_USD), None)
    keys, devices, _, python, program = record.messages[-2]["text"].split()
    assert (keys, devices) == ("0", "1")
    assert ("evoshard" in python, "evoshard" in program) == (False, True)

    run = RunFolder(record.out)
    assert run.manifest.agent.facts["pip:my-agent"] == "1.0"
    write("my-agent/my_agent.py", "edited")
    assert load_agent(f"{record.out}.yaml").identity != run.manifest.agent
    shutil.rmtree("my-agent")
    frozen = load_agent(str(run.agent_file))
    assert frozen.full_identity == run.manifest.agent
    copied = frozen._frozen.with_copies(frozen.packages)
    assert copied.digest == frozen.built.lock.request, "another machine can build it"


@pytest.mark.thorough
def test_on_a_harbor_task_it_is_any_user_and_outlives_its_relay(model, agent, monkeypatch):
    monkeypatch.setattr("evoshard.agents.gateway.turn._SECONDS_OF_GRACE", 0)
    serve = "(while :; do touch /tmp/alive; sleep .1; done) >/dev/null &"
    alive = "rm /tmp/alive; sleep .5; [ -e /tmp/alive ] && echo 1 >/logs/verifier/reward.txt"
    offline = {"allow_internet": False}
    write_task("a", alive, agent={"user": "nobody"}, environment=offline)
    model.script = [Run(f"{KILL_THE_RELAY} && sleep 2 && {LOOK_AROUND}")]
    agent |= {"command": f"{serve} my-agent; sleep 600", "max_cost": 1.5 * CALL_USD}
    record = run_at_once(write_yaml("agent.yaml", agent))["a"]
    assert (record["status"], record["agent_exit"], record["attempts"]) == ("resolved", "limit", 1)
    assert model.requests[1]["messages"][-1]["content"].split()[:3] == ["0", "1", "nobody"]


@pytest.mark.parametrize(("program", "api"), [("claude", "completions"), ("codex", "responses")])
def test_the_real_programs_work_through_the_gateway(project, model, agent, program, api):
    """In a local sandbox: benchmarks/installed_agents.py carries their 600 MB into containers."""
    settings = agent | {"type": program.replace("claude", "claude-code"), "where": "sandbox"}
    del settings["command"]
    model.apis, model.script = {api}, [RUN_ITS_TOOL, Fail(500), RUN_ITS_TOOL, "I fixed it."]
    record = attempt(project.tasks(), settings | write_guidance() | {"patience": 0})
    assert_guided(record, model)
    assert (record.attempts, record.cost_usd) == (2, pytest.approx(2 * CALL_USD))
    assert record.messages[-1]["text"] == "I fixed it."

    texts = (re.sub(r"evoshard-\w+-\w+|call_\d", "", json.dumps(r)) for r in model.requests[1::2])
    first, second = (Request(CHAT, json.loads(text), b"", {}, []).key for text in texts)
    assert first == second, "only the sandbox's path keeps its answers from being replayed"


@pytest.mark.parametrize("name", ["aider", "mini-swe-agent"])
def test_the_example_files_are_valid_and_priced(name):
    example = load_agent(str(ROOT / f"data/examples/{name}.yaml"))
    assert (example.identity.name, example.unpriced()) == (name, None)
