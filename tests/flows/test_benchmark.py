import json
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import httpx
import psutil
import pytest

import evoshard
from evoshard import Refused, WorkRemains
from evoshard.agents.baselines import Gold
from evoshard.errors import Fault, TransientFault
from evoshard.suites.custom import CustomSuite
from tests.comparing.stored import stored
from tests.support import (
    BASE_IMAGE,
    FIX,
    eventually,
    our_containers,
    predictions,
    records,
    run_plainly,
    start,
    statuses,
    write,
)

pytestmark = pytest.mark.usefixtures("server")


@pytest.fixture
def faults(monkeypatch):
    """Errors to raise, by instance, in place of setting up its sandbox."""
    queued = {}
    prepare = CustomSuite.prepare

    def faulty(suite, instance, sandbox):
        if queued.get(instance.id):
            raise queued[instance.id].pop()
        prepare(suite, instance, sandbox)

    monkeypatch.setattr(CustomSuite, "prepare", faulty)
    return queued


@pytest.fixture
def rollouts(monkeypatch):
    made = Counter()
    predict = Gold.prediction

    def counting(agent, instance, repeat):
        made[instance.id] += 1
        return predict(agent, instance, repeat)

    monkeypatch.setattr(Gold, "prediction", counting)
    return made


def test_a_passing_fault_is_retried_with_backoff_and_leaves_no_mark(project, faults, rollouts):
    faults["a"] = [TransientFault("engine busy")] * 2
    started = time.monotonic()
    evoshard.run(tasks=project.tasks(), agent="gold", out="o", retry_delay=0.5)
    assert time.monotonic() - started > 1
    [row] = records("o")
    assert (row["status"], row["attempts"], row["detail"]) == ("resolved", 3, None)
    assert rollouts == {"a": 1}


def test_a_lasting_fault_fails_its_shard_alone_and_retry_does_only_the_rest(
    project, faults, rollouts, cli, server
):
    faults["a"] = [TransientFault("engine [bold]down")] * 2
    flags = ["--tasks", project.tasks(*"abcd"), "--agent", "gold", "--shards", 2]
    failed = cli("run", *flags, "--out", "my run", "--retries", 1, "--retry-delay", 0)
    assert failed.code == 1
    assert "a: engine [bold]down" in failed.err
    assert "evoshard retry 'my run'" in failed.out
    assert not Path("my run/records.parquet").exists()

    status = json.loads(cli("status", "my run", "--json").out)
    assert [shard["state"] for shard in status["shards"]] == ["failed", "finished"]
    assert (status["total"], status["counts"]["resolved"], status["counts"]["error"]) == (4, 3, 1)

    latest = {"sort": "START_TIME_DESC", "limit": 1}
    [flow] = httpx.post(f"{server}/flow_runs/filter", json=latest).json()
    assert flow["state_type"] == "FAILED"
    expected = {"shard": "COMPLETED", "shard-00": "FAILED", "shard-01": "COMPLETED"}
    expected |= {"run a #0": "COMPLETED", "score a #0": "FAILED", "score d #0": "COMPLETED"}

    def task_states():
        query = {"flow_runs": {"id": {"any_": [flow["id"]]}}}
        found = httpx.post(f"{server}/task_runs/filter", json=query).json()
        return {task["name"]: task["state_name"].upper() for task in found}

    eventually(lambda: expected.items() <= task_states().items())

    merged = cli("merge", "my run", "--out", "with-errors")
    assert (merged.code, statuses("with-errors")["a"]) == (0, "error")
    assert "Errors, counted as not resolved: a" in merged.out

    assert cli("retry", "my run").code == 0
    assert set(statuses("my run").values()) == {"resolved"}
    assert records("my run")[2]["finished_at"] == records("with-errors")[2]["finished_at"]
    assert rollouts == dict.fromkeys("abcd", 1)


@pytest.mark.parametrize("error", [Fault("no such image"), KeyError("a bug")])
def test_a_fault_that_cannot_pass_is_not_retried_or_cached(project, faults, error):
    faults["a"] = [error]
    with pytest.raises(WorkRemains, match=error.args[0]):
        evoshard.run(tasks=project.tasks(), agent="gold", out="o")
    assert evoshard.retry("o").cached_verdicts == 0


@pytest.mark.thorough
def test_retry_needs_no_input_file_and_can_raise_the_time_limit(project):
    tasks = project.tasks("a", {"id": "slow", "test_command": "sleep 4"})
    agent = predictions("p.jsonl", {"a": FIX, "slow": FIX})
    assert evoshard.run(tasks=tasks, agent=agent, out="o", timeout=3).counts["timeout"] == 1
    Path(agent).unlink()
    shutil.move("o", "moved")
    before = records("moved")
    evoshard.retry("moved")
    assert records("moved") == before
    with pytest.raises(Refused, match="--timeout differs"):
        evoshard.retry("moved", timeout=1)
    assert evoshard.retry("moved", timeout=60).counts["resolved"] == 2
    assert records("moved")[0] == before[0]


def test_all_shards_draw_on_one_pool(project, tmp_path):
    """The slow shard's tests pass only if all three workers come to it, and never a fourth."""
    meet = f"mkdir {tmp_path}/at/$$; until [ $(ls {tmp_path}/at | wc -l) -ge 3 ]; do sleep .1; done"
    log = tmp_path / "log"
    (tmp_path / "at").mkdir()
    tasks = project.tasks(
        *(
            {"id": each, "test_command": f"echo + >>{log}; {meet}; echo - >>{log}"}
            for each in "abc"
        ),
        *"def",
        test_command=f"echo + >>{log}; sleep .2; echo - >>{log}",
    )
    summary = evoshard.run(tasks=tasks, agent="gold", out="o", shards=2, workers=3, timeout=60)
    assert summary.counts["resolved"] == 6
    marks = log.read_text().split()
    assert max(marks[:n].count("+") - marks[:n].count("-") for n in range(len(marks))) == 3


def test_a_configured_server_that_is_down_is_refused(project):
    flags = ["--tasks", project.tasks(), "--agent", "gold", "--out", "o"]
    process = start("run", *flags, PREFECT_API_URL="http://127.0.0.1:1/api")
    _, err = process.communicate()
    assert process.returncode == 2
    assert "127.0.0.1:1/api does not answer" in err


@pytest.mark.parametrize(
    "stop",
    [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.thorough), signal.SIGKILL],
)
def test_a_stopped_run_keeps_its_work_and_leaks_nothing(project, rebuilt, engine, stop):
    tasks = project.tasks("a", {"id": "b", "test_command": "sleep 7030"}, image=BASE_IMAGE)
    flags = ["--tasks", tasks, "--agent", "gold", "--out", "o", "--workers", 1]
    process = start("run", *flags, without=["PREFECT_API"])
    eventually(lambda: Path("o/trials/a/0/record.json").exists() and our_containers(engine))
    during = evoshard.status("o")
    assert (during.shards[0].state, during.counts["resolved"], during.total) == ("running", 1, 2)
    [private_server] = psutil.Process(process.pid).children()
    process.send_signal(stop)
    out, err = process.communicate()
    eventually(lambda: not private_server.is_running() or private_server.status() == "zombie")
    assert evoshard.status("o").shards[0].state == "stopped"
    if stop == signal.SIGKILL:
        with evoshard.runs.opening.open_run(
            evoshard.RunConfig(tasks=tasks, agent="gold", out="o")
        ).working():
            pass
    else:
        assert (process.returncode, "Traceback" in err) == (1, False)
        assert "evoshard retry o" in out
    assert not our_containers(engine)
    assert sum(evoshard.status("o").counts.values()) == 1


@pytest.mark.thorough
def test_a_run_outlives_its_server_and_ends_with_one_note(project, tmp_path):
    wait = f"touch {tmp_path}/begun; until [ -e {tmp_path}/lost ]; do sleep .1; done"
    flags = ["--tasks", project.tasks(*"abcdefgh", test_command=wait), "--agent", "gold"]
    flags += ["--sandbox", "local"]
    process = start("run", *flags, "--out", "o", "--workers", 1, without=["PREFECT_API"])
    eventually(Path("begun").exists)
    [private_server] = [
        child for child in psutil.Process(process.pid).children() if "-P" in child.cmdline()
    ]
    private_server.kill()
    write("lost", "")
    out, err = process.communicate()
    assert (process.returncode, "resolved 8 of 8" in out) == (0, True)
    [note] = [line for line in err.splitlines() if " trials, " not in line]
    assert "The Prefect server stopped answering" in note


def test_an_earlier_summary_is_not_the_result_of_a_flow_that_never_started(project, monkeypatch):
    def lost(config):
        raise httpx.ConnectError("refused")

    settings = {"tasks": project.tasks(), "agent": "empty", "out": "o"}
    run_plainly(**settings)
    monkeypatch.setattr("evoshard.flows.benchmark.benchmark", lost)
    monkeypatch.setattr("evoshard.flows.connection.drop_unsent", lambda: None)  # Other tests' too.
    assert evoshard.run(**settings).total == 1
    with pytest.raises(evoshard.WorkRemains, match="stopped answering"):
        evoshard.run(**settings, repeats=2)


def test_a_run_with_an_untested_trial_has_its_result_if_the_server_dies_last(project, monkeypatch):
    from evoshard.flows.benchmark import benchmark

    def lost_at_the_end(config):
        benchmark(config)
        raise httpx.ConnectError("refused")

    monkeypatch.setattr("evoshard.flows.benchmark.benchmark", lost_at_the_end)
    monkeypatch.setattr("evoshard.flows.connection.drop_unsent", lambda: None)
    tasks = project.tasks(test_command="kill -KILL $$")
    assert evoshard.run(tasks=tasks, agent="gold", out="o").untested == ("a",)


def test_a_shard_with_none_of_the_baselines_tasks_is_done_all_the_same(cli, project):
    stored("base", {"a": "+"})
    flags = ["--tasks", project.tasks("a", "b"), "--agent", "gold", "--baseline", "base"]
    result = cli("run", *flags, "--shards", 2, "--only-shard", 1, "--out", "o")
    assert result.code == 0 and "resolved 1 of 1" in result.out
    assert "note: Not compared with the baseline" in result.err


def test_a_yaml_file_sets_everything_and_flags_win(project, cli):
    project.tasks("a", "b", "c")
    write("configs/ids.txt", "a\nb\n")
    text = "tasks: ../project\nagent: empty\nout: runs/o\nids: ids.txt\nrepeats: 2\nOnly-Shard: 1\n"
    assert cli("run", write("configs/run.yaml", text), "--shards", 2, "--agent", "gold").code == 0
    assert [(r["instance_id"], r["repeat"], r["status"]) for r in records("configs/runs/o")] == [
        ("b", 0, "resolved"),
        ("b", 1, "resolved"),
    ]
