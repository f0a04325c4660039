"""A Dask scheduler and two workers, each a process of its own."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import evoshard
from evoshard import Refused
from evoshard.progress import Listener, listening
from evoshard.threads import in_background
from tests.support import (
    FIX,
    FIXING,
    eventually,
    our_containers,
    predictions,
    records,
    run_plainly,
    where,
    write,
    write_yaml,
)

# In one process, so that one cluster serves all, and those that kill its workers come last.
pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("docker")]

AGENT = f"""
import os, pathlib

def solve(job):
    here = pathlib.Path(__file__).parent
    with (here / "started").open("a") as log:
        print(job.instance_id, os.getpid(), file=log)
    if job.instance_id == "doomed" and not (here / "killed").exists():
        job.run("sleep 600")
    job.run({FIXING!r})
    job.charge(0.5)
"""


class Cluster:
    def __init__(self, home, env):
        self.home, self.env, self.processes = home, env, []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        self._start("scheduler", "--host", self.address)

    def add_worker(self):
        self._start("worker", self.address, "--host", "127.0.0.1", "--nthreads", "2", "--no-nanny")

    def _start(self, *command):
        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        env = os.environ | self.env
        env |= {"EVOSHARD_HOME": str(self.home), "DASK_LOGGING__DISTRIBUTED": "error"}
        dask = [sys.executable, "-m", "dask", *command, *quiet]
        self.processes.append(subprocess.Popen(dask, cwd=self.home, env=env))


@pytest.fixture(scope="module")
def machines(tmp_path_factory, s3):
    from distributed import Client

    cluster = Cluster(tmp_path_factory.mktemp("cluster"), s3.env())
    cluster.add_worker()
    cluster.add_worker()
    with Client(cluster.address, set_as_default=False, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


@pytest.fixture
def cluster(machines):
    return machines.address


@pytest.fixture
def agent(tmp_path):
    write(f"agent_{tmp_path.name}.py", AGENT)
    return f"python:agent_{tmp_path.name}:solve"


def started():
    log = Path("started")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


@pytest.mark.thorough
def test_each_shard_stays_on_a_worker_of_its_own_and_the_cap_holds(project, cluster, agent):
    settings = {"tasks": project.tasks(*"abcdef"), "agent": agent, "out": "o", "shards": 2}
    with pytest.raises(evoshard.WorkRemains, match="max-cost"):
        evoshard.run(**settings, scheduler=cluster, workers=1, max_cost=1)
    assert len(started()) == 2
    Path("started").unlink()
    assert evoshard.run(**settings | {"out": "p"}, scheduler=cluster, workers=2).cost_usd == 3
    shard_of = {row["instance_id"]: row["shard"] for row in records("p")}
    places = {(shard_of[name], pid) for name, pid in started()}
    assert len(places) == len({pid for _, pid in places} - {str(os.getpid())}) == 2


def test_workers_score_a_predictions_file(project, cluster):
    agent = predictions("p.jsonl", {"a": FIX, "b": ""})
    summary = evoshard.run(tasks=project.tasks("a", "b"), agent=agent, out="o", scheduler=cluster)
    assert (summary.counts["resolved"], summary.counts["empty_patch"]) == (1, 1)


def test_workers_get_the_agent_from_a_bucket_and_keep_it_in_their_own_cache(
    project, machines, bucket, agent
):
    url = f"{bucket}/run"
    evoshard.prepare(tasks=project.tasks("a", "b"), agent=agent, out=url)
    shutil.rmtree(project.path)
    next(Path().glob("agent_*.py")).unlink()
    assert evoshard.retry(url, scheduler=machines.address).counts["resolved"] == 2
    [log] = (machines.home / "inputs").rglob("started")
    assert len(log.read_text().splitlines()) == 2


@pytest.mark.thorough
def test_a_run_stops_early_there_too(project, cluster, agent):
    tasks = project.tasks(*(f"t{number}" for number in range(40)))
    run_plainly(tasks=tasks, agent="empty", out="base")
    stopping = {"baseline": "base", "until_decided": True, "workers": 2}
    summary = evoshard.run(tasks=tasks, agent=agent, out="o", scheduler=cluster, **stopping)
    assert summary.decision.verdict == "improved"
    assert len(started()) == summary.decision.trials < 25


@pytest.mark.thorough
def test_a_study_runs_there_too(project, cluster, agent):
    study = {"tasks": project.tasks(*"abcdefgh"), "model": agent, "budget": {"rollouts": 24}}
    study |= {"holdout_instances": ["g", "h"], "population": 2, "subset_size": 2}
    node = {"_type": "AgentNode", "role": "builder"}
    seed = {"name": "s", "start_node": "b", "nodes": {"b": node}}
    study["seed_workflow"] = write_yaml("seed.yaml", seed)
    result = evoshard.evolve(write_yaml("study.yaml", study), out="o", scheduler=cluster)
    assert result.train_score == 1
    assert str(os.getpid()) not in {pid for _, pid in started()}


def test_what_a_worker_lacks_stops_the_run(project, cluster, monkeypatch):
    monkeypatch.setenv("ONLY_HERE", "1")
    agent = write_yaml("a.yaml", {"type": "command", "command": "true", "env": ["ONLY_HERE"]})
    with pytest.raises(Refused, match=r"Dask worker .*ONLY_HERE, which is not set"):
        evoshard.run(tasks=project.tasks(), agent=agent, out="o", scheduler=cluster)


def test_a_broken_connection_to_the_scheduler_costs_no_rollout(project, cluster, tmp_path):
    from distributed import Client

    def drop_the_others(own, dask_scheduler):
        for name, stream in dask_scheduler.client_comms.items():
            if name != own:
                stream.comm.abort()

    agent = f"cmd:echo >>{tmp_path}/paid; until [ -e {tmp_path}/go ]; do sleep .1; done; {FIXING}"
    settings = {"tasks": project.tasks(), "agent": agent, "out": "o", "scheduler": cluster}
    run = in_background(lambda: evoshard.run(**settings))
    eventually(lambda: run.done() or Path("paid").exists())
    with Client(cluster, set_as_default=False) as client:
        client.run_on_scheduler(drop_the_others, client.id)
    write("go", "")
    assert run.result(120).counts["resolved"] == 1
    assert Path("paid").read_text() == "\n"


@pytest.mark.thorough
def test_a_killed_workers_trial_moves_on_and_leaves_no_container(
    project, cluster, agent, rebuilt, engine
):
    settings = {"tasks": project.tasks("a", "b", "doomed", "e"), "agent": agent, "out": "o"}
    settings |= {"shards": 2, "workers": 2, "scheduler": cluster, **where("docker")}
    run = in_background(lambda: evoshard.run(**settings))
    pid = eventually(lambda: run.done() or dict(started()).get("doomed"))
    assert not run.done(), run.result()
    finished = eventually(lambda: {p.parts[2] for p in Path("o").glob("trials/*/0/rollout.json")})
    write("killed", "")
    os.kill(int(pid), signal.SIGKILL)
    assert run.result(180).counts["resolved"] == 4
    starts = Counter(name for name, _ in started())
    assert starts["doomed"] == 2
    assert {starts[name] for name in finished} == {1}
    assert not our_containers(engine)


@pytest.mark.thorough
def test_a_trial_outlives_the_loss_of_every_worker(project, machines, agent):
    settings = {"tasks": project.tasks("doomed"), "agent": agent, "out": "o"}
    told, heard = [], Listener()
    heard.notice = told.append
    with listening(heard):
        run = in_background(lambda: evoshard.run(**settings, scheduler=machines.address))
    eventually(lambda: run.done() or started())
    for worker in machines.processes[1:]:
        worker.kill()
    eventually(lambda: run.done() or "has no worker" in str(told))
    write("killed", "")
    machines.add_worker()
    assert run.result(120).counts["resolved"] == 1


@pytest.mark.thorough
def test_a_worker_that_loses_its_scheduler_stores_the_trial_in_hand(project, machines):
    # By itself, a worker would wait no more than half a minute, and a paid rollout would be lost.
    agent = f"cmd:touch {Path.cwd()}/begun; sleep 35; {FIXING}"
    settings = {"tasks": project.tasks(), "agent": agent, "out": "o", "scheduler": machines.address}
    run = in_background(lambda: evoshard.run(**settings))
    eventually(lambda: run.done() or Path("begun").exists())
    machines.processes[0].kill()
    machines.processes[-1].wait(120)
    assert evoshard.status("o").counts["resolved"] == 1
    assert "Dask cluster failed" in str(run.exception(120))
