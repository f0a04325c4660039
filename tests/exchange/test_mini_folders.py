import importlib
import json
import shutil
from pathlib import Path

import pytest

import evoshard
from evoshard import Refused
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import open_run, stored_config
from tests.exchange.support import report
from tests.model_server import INPUT_TOKENS, Fail, ModelServer, Run
from tests.support import FIX, records, run_plainly, write

KEY = "sk-not-for-the-records"
SUBMIT = Run(f"echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat <<'END'\n{FIX}END")


def respond(model, **_):
    """The scripted server speaks the responses API only as a stream."""
    from litellm import ResponsesAPIResponse

    call = {"type": "function_call", "call_id": "1", "name": "bash"}
    call["arguments"] = json.dumps({"command": SUBMIT.command})
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1, "total_tokens": INPUT_TOKENS + 1}
    return ResponsesAPIResponse(
        id="1", object="response", created_at=0, model=model, output=[call], usage=usage
    )


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The output of mini-swe-agent's own batch runner."""
    out = tmp_path_factory.mktemp("mini")
    with pytest.MonkeyPatch.context() as patch, ModelServer() as server:
        patch.setenv("EVOSHARD_HOME", str(tmp_path_factory.mktemp("home")))
        importlib.import_module("evoshard.agents.mini_loop")  # Keeps the package quiet and offline.
        importlib.import_module("litellm.cost_calculator")  # It expects this to be loaded.
        patch.setenv("MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT", "1")
        patch.setattr("litellm.responses", respond)
        batch = importlib.import_module("minisweagent.run.benchmarks.swebench")
        for instance_id, script, model, environment in [
            ("a", [Run("echo looking"), SUBMIT], "litellm", "local"),
            ("b", [Run("true")], "litellm", "local"),
            ("c", [Run("true"), Fail(401)], "litellm", "local"),
            ("d", [SUBMIT], "litellm_response", "local"),
            ("e", [SUBMIT], "litellm", "one that does not start"),
        ]:
            server.script = script
            access = {"api_base": server.url, "api_key": KEY}
            config = {
                "model": {
                    "model_name": "openai/gpt-4o",
                    "model_class": model,
                    "model_kwargs": access,
                },
                "environment": {"environment_class": environment, "cwd": str(out)},
                "agent": {
                    "system_template": "Go.",
                    "instance_template": "{{task}}",
                    "step_limit": 2,
                },
            }
            instance = {"instance_id": instance_id, "problem_statement": "Fix it."}
            batch.process_instance(instance, out, config, batch.RunBatchProgressManager(1))
        server.shutdown()
    return out


@pytest.fixture
def mini(made):
    return shutil.copytree(made, "batch")


def cost(instance_id):
    content = json.loads(Path(f"batch/{instance_id}/{instance_id}.traj.json").read_text())
    return content["info"]["model_stats"]["instance_cost"]


def assert_all_is_kept(out):
    rows = [row for row in records(out) if not row["repeat"]]
    assert [row["status"] == "resolved" for row in rows] == [True, False, False, True, False]
    assert [row["cost_usd"] for row in rows] == [*map(cost, "abcd"), None]
    assert [row["agent_exit"] for row in rows[:4]] == ["finished", "limit", "crashed", "finished"]
    assert [row["input_tokens"] for row in rows[:4]] == [n * INPUT_TOKENS for n in (2, 2, 1, 1)]
    for row, said in ((rows[0], "echo looking"), (rows[3], "COMPLETE_TASK")):
        messages = json.loads(Path(out, row["trajectory_path"]).read_text())["messages"]
        assert any(each["role"] == "assistant" and said in each["text"] for each in messages)
    assert KEY in Path("batch/a/a.traj.json").read_text()
    assert not any(KEY.encode() in f.read_bytes() for f in Path(out).rglob("*") if f.is_file())


def test_alone_it_has_no_verdicts_and_with_a_report_it_has_costs(mini, tasks, caplog):
    with pytest.raises(Refused, match=r"no verdicts.*--agent batch/preds.json"):
        evoshard.import_results(mini, tasks, "o")
    stated = dict.fromkeys("bce", "empty_patch") | dict.fromkeys("ad", "resolved")
    summary = evoshard.import_results([mini, report("r.json", stated)], tasks, "o")
    assert summary.agent == "openai/gpt-4o"
    assert_all_is_kept("o")
    assert "1 attempt of mini-swe-agent (AuthenticationError 1)" in caplog.text
    assert "no cost, for 1 task: e" in caplog.text


@pytest.mark.parametrize("agent", ["batch", "batch/preds.json"])
def test_scoring_it_keeps_the_costs_and_counts_them_once(mini, project, agent):
    summary = run_plainly(tasks=project.tasks(*"abcde"), agent=agent, repeats=2, out="o")
    assert summary.cost_usd == pytest.approx(sum(map(cost, "abcd")))
    assert_all_is_kept("o")


def test_a_retry_needs_the_folder_no_more(mini, project):
    settings = evoshard.RunConfig(tasks=project.tasks(*"abcde"), agent=mini, out="o")
    assert "AuthenticationError 1" in " ".join(open_run(settings).notices)
    Path(mini).rename("away")
    run_plainly(**dict(stored_config(RunFolder(Path("o")), {})))
    Path("away").rename(mini)
    assert_all_is_kept("o")


def test_an_unpriced_model_and_a_damaged_trajectory_cost_null_and_not_zero(mini, tasks, caplog):
    content = json.loads(Path("batch/a/a.traj.json").read_text())
    content["info"]["model_stats"]["instance_cost"] = 0.0
    write("batch/a/a.traj.json", json.dumps(content))
    write("batch/d/d.traj.json", '{"info": {')
    stated = report("r.json", dict.fromkeys("ad", "resolved"))
    assert evoshard.import_results([mini, stated], tasks, "o").cost_usd is None
    assert "no cost, for 1 task: d" in caplog.text
