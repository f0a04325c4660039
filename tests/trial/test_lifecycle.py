import dataclasses
import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

import evoshard
from evoshard import RunConfig
from evoshard.errors import Stopped
from evoshard.runs.opening import open_run
from evoshard.runs.run import Run
from evoshard.store.files import File
from evoshard.suites.custom import CustomSuite
from evoshard.trial import remote
from evoshard.trial.config import TrialConfig
from evoshard.trial.lifecycle import run_trial
from tests.support import FIXING, config_of, run_plainly


@pytest.fixture
def settings(project, tmp_path):
    agent = f"cmd:echo >>{tmp_path}/paid; echo thinking; {FIXING}"
    return {"tasks": project.tasks(), "agent": agent, "out": "o"}


def test_a_config_crosses_as_json_and_one_that_comes_twice_is_run_once(settings):
    adapter, calls = TypeAdapter(TrialConfig), []
    sent = adapter.dump_json(config_of(open_run(RunConfig(**settings)), "a"))
    config = adapter.validate_json(sent)

    def execute(config):
        calls.append(config)
        return run_trial(config)

    first, second = (remote.run_remote_trial(config, execute).record for _ in range(2))
    remote.close(config.runtime.id, [])
    assert first.resolved
    assert (second, len(calls)) == (first, 1)
    with pytest.raises(Stopped):
        run_trial(config)


def test_a_worker_with_another_agent_refuses(settings):
    config = config_of(open_run(RunConfig(**settings)), "a")
    result = remote.run_remote_trial(dataclasses.replace(config, agent="cmd:true"))
    assert (result.record, "differ" in str(result.stop_reason)) == (None, True)


@pytest.mark.parametrize("cut", range(1, 5))
def test_no_interruption_keeps_a_rollout_without_its_trajectory(settings, monkeypatch, cut):
    save, saved = File.save, []

    def dying(file, content, **options):
        save(file, content, **options)
        if file.name.startswith("trials/"):
            saved.append(file)
            if len(saved) == cut:
                raise KeyboardInterrupt

    monkeypatch.setattr(File, "save", dying)
    with pytest.raises(KeyboardInterrupt):
        run_plainly(**settings)
    assert run_plainly(**settings).resolve_rate == 1
    assert Path("paid").read_text() == "\n"
    assert evoshard.show("o", "a").trajectory()[-1].text == "thinking\n"
    assert json.loads(Path("o/trials/a/0/rollout.json").read_text())["messages"] == []


@pytest.mark.parametrize(("owner", "method"), [(CustomSuite, "verify"), (Run, "finish")])
def test_a_bug_of_ours_leaves_its_traceback_in_a_log_that_the_error_names(
    settings, cli, server, monkeypatch, owner, method
):
    monkeypatch.setenv("SOME_KEY", "hunter2-hunter2")
    monkeypatch.setattr(owner, method, lambda *_: {}["hunter2" + "-hunter2"])
    failed = cli("run", *(part for key, value in settings.items() for part in (f"--{key}", value)))
    log = Path("o/evoshard.log").resolve()
    assert (failed.code, "Traceback" in failed.err) == (1, False)
    assert (
        f"KeyError: '[SOME_KEY]' (this was not expected; the traceback is in {log})" in failed.err
    )
    assert "test_lifecycle.py" in log.read_text()
    assert "hunter2-hunter2" not in log.read_text()


def test_verbose_shows_each_step(project, cli, server):
    flags = ["--tasks", project.tasks(), "--agent", "gold"]
    told = cli("run", *flags, "--out", "o", "--verbose").err
    assert all(step in told for step in ("a: run", "add the hidden tests", "a: resolved"))
    assert "a: run" not in cli("run", *flags, "--out", "p").err
