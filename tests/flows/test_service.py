"""The deployed flows called in this process, their forms, and the settings of `serve`."""

import asyncio
import json
import re
import shutil
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest
import yaml
from prefect.client.orchestration import PrefectClient
from prefect.flows import load_flow_from_entrypoint
from prefect.settings import PREFECT_API_URL, PREFECT_SERVER_API_AUTH_STRING, temporary_settings

import evoshard
from evoshard import Refused, RunConfig, Summary
from evoshard.cli.display import show_summary
from evoshard.flows import deployed
from evoshard.flows.service.baseline import Baseline
from evoshard.flows.service.config import load_serve_config
from evoshard.flows.service.runner import drop_missed, run_deployments
from evoshard.flows.service.schedules import deployments
from evoshard.runs.folder import RunFolder
from evoshard.runs.wording import agent_failure
from evoshard.studies.config import load_study
from evoshard.studies.opening import StudySetup
from tests.comparing.stored import stored
from tests.studies.scripted import SETTINGS, SOLO
from tests.support import FIXING, ROOT, Patient, run_plainly, statuses, write_yaml


@pytest.fixture(autouse=True)
def _workdir(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOSHARD_WORKDIR", str(tmp_path))


def artifacts(server, state):
    query = {"artifacts": {"flow_run_id": {"any_": [str(state.state_details.flow_run_id)]}}}
    found = httpx.post(f"{server}/artifacts/filter", json=query).json()
    return {each["key"]: each["data"] for each in found}


def flow_run_name(server, state):
    return httpx.get(f"{server}/flow_runs/{state.state_details.flow_run_id}").json()["name"]


def scheduled(name="n", **schedule):
    file = Path(
        write_yaml("config/serve.yaml", {"schedules": {name: {"cron": "0 2 * * *"} | schedule}})
    )
    return deployments(load_serve_config(file, {}).schedules, file)


@pytest.mark.parametrize("flow", [deployed.benchmark, deployed.retry, deployed.evolve])
def test_every_field_of_a_form_is_flat_described_and_has_a_default(flow):
    for field in flow.parameters.properties.values():
        assert field["type"] in ("string", "integer", "number", "boolean")
        assert field["description"] and "default" in field


def test_the_form_offers_every_setting_of_a_run_but_only_shard():
    form = deployed.benchmark.parameters.properties
    assert form.keys() ^ RunConfig.model_fields.keys() == {"label", "only_shard", "limits_given"}


def test_the_defaults_run_the_demo(server):
    first = min(evoshard.shard("demo", 1, "plan").ids)
    Path("ids.txt").write_text(first)
    state = deployed.benchmark(ids="ids.txt", return_state=True)
    assert state.is_completed(), state.message
    [folder] = Path("runs").iterdir()
    assert list(statuses(folder)) == [first]
    page = artifacts(server, state)
    assert page["progress"] == 100
    assert "report" not in page and f"{folder}/report.html" in page["summary"]
    assert re.fullmatch(r"repair on demo, [\d-]{10} \d\d:\d\d UTC", flow_run_name(server, state))


def test_the_retry_deployment_finishes_the_latest_run_that_has_work_left(server, project, tmp_path):
    assert "has work left" in deployed.retry(return_state=True).message
    log, mended = tmp_path / "log", tmp_path / "mended"
    agent = (
        f"cmd:echo $EVOSHARD_INSTANCE_ID >>{log}; "
        f"[ $EVOSHARD_INSTANCE_ID = a ] || [ -e {mended} ] || exit 75; {FIXING} # <b>[x](y)"
    )
    form = {"tasks": project.tasks("a", "b"), "agent": agent, "shards": 2, "retries": 0}
    failed = deployed.benchmark(**form, workers=1, return_state=True)
    assert failed.is_failed()
    assert json.loads(artifacts(server, failed)["shards"]) == [
        {"shard": 0, "state": "finished", "trials": 1, "resolved": 1, "error": 0},
        {"shard": 1, "state": "failed", "trials": 1, "resolved": 0, "error": 1},
    ]
    mended.touch()
    log.unlink()
    stored("base", {"a": "-", "b": "+"})
    done = deployed.retry(baseline="base", return_state=True)
    assert "Gained 1" in artifacts(server, done)["comparison"]
    assert log.read_text() == "b\n"
    [folder] = Path("runs").iterdir()
    assert statuses(folder) == {"a": "resolved", "b": "resolved"}
    summary = artifacts(server, done)["summary"]
    assert "resolved 2 of 2" in summary and "<b>" not in summary


def test_a_run_is_compared_with_the_previous_one_and_can_fail_for_being_worse(server, project):
    form = {"tasks": project.tasks(*"abcdef"), "baseline": "previous", "fail_if_worse": True}
    first = deployed.benchmark(**form, agent="gold", return_state=True)
    assert first.is_completed() and "No earlier run" in artifacts(server, first)["comparison"]
    second = deployed.benchmark(**form, agent="empty", return_state=True)
    assert second.is_failed() and "Verdict: worse" in second.message
    page = artifacts(server, second)
    assert "resolved 0 of 6" in page["summary"] and "Lost 6" in page["comparison"]
    assert [row["task"] for row in json.loads(page["flips"])] == list("abcdef")


def test_a_night_of_crashes_fails_says_all_the_terminal_does_and_is_no_baseline(
    server, project, capsys, monkeypatch
):
    monkeypatch.setenv("EVOSHARD_REPORTS_URL", "https://reports.example/")
    Path("ids.txt").write_text("a\n")
    form = {"tasks": project.tasks("a", "b"), "ids": "ids.txt", "repeats": 2}
    state = deployed.benchmark(**form, agent="cmd:exit 3", return_state=True)
    assert state.is_failed() and "ended early in every trial (crashed 2)" in state.message
    [folder] = Path("runs").glob("benchmark-*")
    page = artifacts(server, state)
    [link] = re.findall(r"https://reports.example/(\w+.html)", page["report"])
    assert page["report"] in page["summary"]
    assert Path("runs/.reports", link).samefile(folder / "report.html")

    capsys.readouterr()
    show_summary(RunFolder(folder).summary(), folder.absolute())
    printed = capsys.readouterr().out
    lines = printed[printed.index("cmd:") :].splitlines()
    shown = page["summary"].replace("\\", "")
    assert len(lines) > 4 and [line for line in lines if line not in shown] == []
    assert "empty_patch 2 (100.0%)" in shown

    tomorrow = shutil.copytree(folder, "runs/benchmark-99990101-0200-0123abcd")
    assert Baseline.named("previous", False).folder_for(Path(tomorrow)) is None


@pytest.mark.parametrize(
    ("exits", "resolved", "fails"),
    [
        ({"crashed": 8}, 1, True),
        ({"crashed": 3, "timeout": 5}, 0, True),
        ({"limit": 8}, 1, False),
        ({"crashed": 7, "finished": 1}, 0, False),
        ({}, 0, False),
    ],
)
def test_a_run_fails_only_if_its_agent_never_worked(exits, resolved, fails):
    summary = Summary.model_construct(agent_exits=exits, counts={"resolved": resolved})
    assert bool(agent_failure(summary)) == fails


def test_previous_is_the_latest_finished_run_with_the_label_and_a_shared_task():
    def made(label, day, tasks="a"):
        path = Path(f"runs/{label}-202601{day:02}-0200-0123abcd")
        stored(path, dict.fromkeys(tasks, "+"))
        return path

    wanted, own = made("nightly", 2), made("nightly", 8, "ab")
    for other in [("nightly", 1), ("nightly", 3, "c"), ("nightly-2", 4), ("nightly", 9)]:
        made(*other)
    (made("nightly", 5) / "records.parquet").unlink()
    (made("nightly", 6) / "records.parquet").write_text("damaged")
    (made("nightly", 7) / "run.json").unlink()
    assert Baseline.named("previous", False).folder_for(own) == wanted


def test_runs_in_a_bucket_are_compared_with_the_previous_one_there(
    server, project, bucket, s3, monkeypatch
):
    monkeypatch.setenv("EVOSHARD_RUNS", f"{bucket}/runs")
    run_plainly(tasks=project.tasks(), agent="empty", out=f"{bucket}/runs/n-20200101-0200-0123abcd")
    state = deployed.benchmark(
        project.tasks(), "gold", baseline="previous", label="n", return_state=True
    )
    assert "Gained 1" in artifacts(server, state)["comparison"], state.message
    assert sum(key.endswith("/report.html") for key in s3.keys(f"{bucket}/runs")) == 1
    assert not Path("runs").exists()


def test_a_baseline_that_is_lost_during_the_run_costs_only_the_comparison(
    server, project, tmp_path
):
    stored("base", {"a": "+"})
    agent = f"cmd:rm {tmp_path}/base/run.json; {FIXING}"
    state = deployed.benchmark(project.tasks(), agent, baseline="base", return_state=True)
    page = artifacts(server, state)
    assert state.is_completed() and "resolved 1 of 1" in page["summary"]
    assert "base has no run.json" in page["comparison"]


def test_the_evolve_deployment_shows_generations_and_the_verdict(server, caplog):
    SOLO.save(Path("solo.yaml"))
    study = write_yaml("study.yaml", SETTINGS | {"seed_workflow": "solo.yaml"})
    state = deployed.evolve(study=study, budget="200", return_state=True)
    assert state.is_completed(), state.message
    [folder] = Path("runs").iterdir()
    result = json.loads((folder / "result.json").read_text())
    page = artifacts(server, state)
    assert result["rollouts_spent"] <= 200
    assert flow_run_name(server, state).startswith("study.yaml on its evaluator, ")
    assert (folder / "report.html").exists() and "report.html" in page["summary"]
    assert f"Verdict: {result['verdict']}" in page["summary"]
    assert f"{folder}/best.yaml" in page["summary"]
    assert (page["progress"], len(json.loads(page["generations"]))) == (100, result["generations"])
    warned = [each.getMessage() for each in caplog.records if each.name == "prefect.flow_runs"]
    assert StudySetup(load_study(Path(study), {"out": "o", "budget": 200})).notices[0] in warned


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"agent": "glod"}, "did you mean gold"),
        ({"sandbox": "vm"}, "Give docker, local or module:Class"),
        ({"label": "../x"}, "cannot name a folder"),
        ({"baseline": "absent"}, "baseline: absent does not exist"),
        ({"baseline": "other"}, "none of this run's tasks"),
        ({"baseline": "previous", "out": "runs/mine"}, "has no previous run"),
    ],
)
def test_a_bad_form_fails_with_its_cause_and_makes_no_folder(server, form, cause):
    stored("other", "+")
    state = deployed.benchmark(**form, return_state=True)
    assert state.is_failed() and cause in state.message
    assert not list(Path().glob("runs/*"))


def test_a_schedule_carries_its_files_settings_with_absolute_paths(project, tmp_path):
    project.tasks()
    write_yaml(
        "config/run.yaml", {"tasks": "../project", "agent": "gold", "out": "o", "repeats": 2}
    )
    stored("config/base", {"a": "+"})
    job = scheduled(benchmark="run.yaml", timezone="Asia/Tokyo", baseline="base")[-1]
    [cron] = job.schedules
    form = deployed.benchmark.validate_parameters(job.parameters)
    assert job.full_name == "benchmark/n"
    assert (form["label"], form["repeats"], cron.schedule.timezone) == ("n", 2, "Asia/Tokyo")
    assert Path(form["tasks"]).is_absolute() and Path(form["tasks"]).samefile(project.path)
    assert form["baseline"] == str(tmp_path / "config/base")
    assert "out" not in job.parameters and not Path("config/o").exists()


GOLD = {"tasks": "demo", "agent": "gold"}


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ({}, "either benchmark or evolve"),
        ({"benchmark": GOLD, "cron": "nightly"}, "not a cron expression"),
        ({"benchmark": GOLD, "timezone": "Europe/Pari"}, "did you mean Europe/Paris"),
        ({"benchmark": GOLD | {"out": "o"}}, "Remove out"),
        ({"benchmark": GOLD | {"only_shard": 0}}, "only_shard cannot be scheduled"),
        ({"benchmark": GOLD | {"shard": 2}}, "did you mean shards"),
        ({"benchmark": GOLD | {"agent": "absent.jsonl"}}, "absent.jsonl does not exist"),
        ({"evolve": "absent.yaml"}, "absent.yaml"),
        ({"benchmark": GOLD, "baseline": "absent"}, "absent does not exist"),
        ({"benchmark": "~nobody-here/run.yaml", "timezone": None}, "run.yaml does not exist"),
        ({"Benchmark": GOLD, "Fail-If-Worse": True}, "needs a baseline"),
        ({"benchmark": GOLD | {"baseline": "previous"}}, "beside benchmark"),
        ({"evolve": "absent.yaml", "baseline": "previous"}, "Remove the baseline"),
    ],
)
def test_a_schedule_that_could_not_run_is_refused_at_the_start(schedule, cause):
    with pytest.raises(Refused, match=rf"serve\.yaml: schedules\.n.*{cause}"):
        scheduled(**schedule)


def test_a_job_takes_the_place_of_no_other_deployment(server):
    served = scheduled("benchmark", benchmark=GOLD)
    assert [each.name for each in served[::3]] == ["benchmark", "benchmark (scheduled)"]
    with Patient(base_url=server) as api:
        api.post("/work_pools/", json={"name": "pool", "type": "process"}).raise_for_status()
        flow = api.post("/flows/", json={"name": "benchmark"}).json()["id"]
        theirs = {"name": served[-1].name, "flow_id": flow, "work_pool_name": "pool"}
        api.post("/deployments/", json=theirs).raise_for_status()
    with pytest.raises(Refused, match="belongs to the work pool pool"):
        asyncio.run(run_deployments(served, None, pytest.fail))


def post(url, **body):
    with Patient() as api:
        return api.post(url, json=body).raise_for_status().json()


def test_missed_scheduled_runs_are_dropped_and_the_users_own_are_kept(server, monkeypatch):
    deployment = scheduled(benchmark=GOLD)[-1].apply()
    url, now = f"{server}/deployments/{deployment}", datetime.now(UTC)

    def schedule(start, end):
        post(f"{url}/schedule", start_time=start.isoformat(), end_time=end.isoformat())

    read = PrefectClient.read_flow_runs

    async def read_while_the_scheduler_adds_runs(client, **query):
        page = await read(client, **query)
        schedule(now + timedelta(days=30), now + timedelta(days=33))
        return page

    monkeypatch.setattr(PrefectClient, "read_flow_runs", read_while_the_scheduler_adds_runs)
    own = post(f"{url}/create_flow_run")["id"]
    schedule(now - timedelta(days=3), now)
    ours = {"deployment_id": {"any_": [str(deployment)]}}
    due = ours | {"expected_start_time": {"before_": datetime.now(UTC).isoformat()}}
    later = ours | {"expected_start_time": {"after_": (now + timedelta(days=30)).isoformat()}}
    assert post(f"{server}/flow_runs/count", flow_runs=due) == 4
    asyncio.run(drop_missed([deployment]))
    assert [each["id"] for each in post(f"{server}/flow_runs/filter", flow_runs=due)] == [own]
    assert post(f"{server}/flow_runs/count", flow_runs=later) == 3
    with Patient() as api:
        api.delete(url).raise_for_status()


def test_serve_starts_though_what_it_tidies_up_is_deleted_meanwhile(server, monkeypatch):
    kept, removed = (scheduled(name, benchmark=GOLD)[-1] for name in ("kept", "removed"))
    urls = [f"{server}/deployments/{each.apply()}" for each in (kept, removed)]
    post(f"{urls[0]}/create_flow_run", state={"type": "RUNNING"})
    request, deleted = PrefectClient.request, []

    async def request_after_a_delete(client, method, path, **options):
        if method == "DELETE" or path.endswith("/set_state"):
            deleted.append(path)
            await request(client, "DELETE", path.removesuffix("/set_state"), **options)
        return await request(client, method, path, **options)

    monkeypatch.setattr(PrefectClient, "request", request_after_a_delete)
    ready = Mock(side_effect=InterruptedError)
    with pytest.raises(InterruptedError):
        asyncio.run(run_deployments([kept], Mock(), ready))
    assert {path.rpartition("/")[2] for path in deleted} >= {"{schedule_id}", "set_state", "{id}"}
    with Patient() as api:
        assert [api.delete(url).status_code for url in urls] == [204, 404]


@pytest.mark.parametrize(
    ("host", "login", "cause"),
    [
        ("0.0.0.0", None, "Set PREFECT_SERVER_API_AUTH_STRING"),
        ("127.0.0.1", "me:", "not USER:PASSWORD"),
        ("127.0.0.1", None, "Cannot listen on port"),
    ],
)
def test_an_open_or_taken_address_is_refused(host, login, cause):
    settings = {PREFECT_API_URL: None, PREFECT_SERVER_API_AUTH_STRING: login}
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        temporary_settings(settings),
        pytest.raises(Refused, match=cause),
    ):
        evoshard.serve(host=host, port=taken.getsockname()[1])


def test_a_port_is_refused_beside_a_configured_server():
    with pytest.raises(Refused, match="PREFECT_API_URL names"):
        evoshard.serve(port=0)


def test_the_shipped_files_name_real_flows_and_fields():
    example = ROOT / "data/examples/serve.yaml"
    served = deployments(load_serve_config(example, {}).schedules, example)
    assert {each.full_name: len(each.schedules) for each in served} == {
        "benchmark/benchmark": 0,
        "retry/retry": 0,
        "evolve/evolve": 0,
        "benchmark/nightly": 1,
        "evolve/weekly": 1,
    }
    pooled = yaml.safe_load((ROOT / "deployments/prefect.yaml").read_text())["deployments"]
    assert {each["entrypoint"] for each in pooled} == {each.entrypoint for each in served}
    for each in pooled:
        flow = load_flow_from_entrypoint(each["entrypoint"])
        assert each.get("parameters", {}).keys() <= flow.parameters.properties.keys()
