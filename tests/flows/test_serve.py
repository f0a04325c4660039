"""`evoshard serve` as a process of its own, with its own server, and its UI in Chromium."""

import contextlib
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading

import httpx
import psutil
import pytest

import evoshard
from tests.support import (
    BASE_IMAGE,
    FIXING,
    Patient,
    Project,
    chromium,
    eventually,
    records,
    statuses,
    write_yaml,
)

# One process runs them all, in order, so that they share a server and a browser.
pytestmark = pytest.mark.xdist_group("docker")

ENDED = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


class Served:
    """A running `evoshard serve`, in a process group of its own as under a shell."""

    def __init__(self, folder, *arguments, login=None):
        env = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        env |= {"EVOSHARD_HOME": str(folder / "cache"), "PREFECT_HOME": str(folder / "prefect")}
        if login:
            env["PREFECT_SERVER_API_AUTH_STRING"] = ":".join(login)
        self.folder, self.log = folder, folder / "serve.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "evoshard", "serve", "--port", "0", *arguments],
                cwd=folder,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.api = Patient(auth=login, timeout=120, trust_env=False)

    def wait(self):
        eventually(lambda: "Ctrl-C" in self.log.read_text() or self.process.poll(), patience=300)
        assert self.process.poll() is None, self.log.read_text()
        self.url = re.search(r" at (http\S+)", self.log.read_text())[1]
        self.api.base_url = f"{self.url}/api"

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.api.get(f"/deployments/name/benchmark/{name}").json()["id"]

    def start(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)}/create_flow_run"
        return self.post(path, parameters=parameters)["id"]

    def state(self, run):
        return self.api.get(f"/flow_runs/{run}").json()["state"]

    def ended(self, run, attempts=1):
        def check():
            found = self.api.get(f"/flow_runs/{run}").json()
            return found["run_count"] >= attempts and found["state_type"] in ENDED

        eventually(check)
        return self.state(run)

    def folder_of(self, run):
        return eventually(lambda: next(self.folder.glob(f"runs/*-{run[-8:]}"), None))

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def close(self):
        self.process.terminate()
        self.process.wait(60)
        self.api.close()


@contextlib.contextmanager
def serving(folder, *arguments, **options):
    with contextlib.closing(Served(folder, *arguments, **options)) as served:
        served.wait()
        yield served


def gone(processes):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != "zombie"

    return not any(map(is_alive, processes))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """One `serve` for all tests, of which the last kills it."""
    folder = tmp_path_factory.mktemp("served")
    Project(folder / "config/project").tasks()
    benchmark = {"tasks": "project", "agent": f"cmd:echo >>{folder}/paid; {FIXING}"}
    schedules = {"nightly": {"cron": "* * * * *", "benchmark": benchmark}}
    config = write_yaml(folder / "config/serve.yaml", {"schedules": schedules})
    with serving(folder, config) as served:
        yield served


@pytest.fixture(scope="module")
def page():
    """Shared, so that the UI's scripts are fetched and compiled once."""
    # With no GPU, the graph on a run's page would take all the CPU there is.
    with chromium("--disable-3d-apis") as browser:
        page = browser.new_context().new_page()
        page.set_default_timeout(120_000)
        yield page


def visit(page, url, sign):
    """Chromium drops the requests in flight whenever any container's network comes or goes."""
    from playwright.sync_api import Error

    dropped = []
    page.on("requestfailed", lambda request: dropped.append(request.failure))

    def is_shown():
        if not dropped or "net::ERR_NETWORK_CHANGED" in dropped:
            dropped[:] = [None]
            with contextlib.suppress(Error):
                page.goto(url)
        return page.get_by_text(sign).count()

    eventually(is_shown)


def choose(page, action, confirmation):
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action, exact=True).click()
    page.get_by_role("alertdialog").get_by_role("button", name=confirmation, exact=True).click()
    page.get_by_role("alertdialog").wait_for(state="detached")


class Stuck:
    """A run in Docker whose first trial is finished, and whose second never will be."""

    def __init__(self, served, project, engine):
        tasks = project.tasks("a", {"id": "b", "test_command": "sleep 7040"}, image=BASE_IMAGE)
        self.id = served.start("benchmark", tasks=tasks, agent="gold", workers=1, network=False)
        self.folder, self._engine = served.folder_of(self.id), engine
        self.wait()

    def wait(self):
        [self._container] = eventually(self._sleeping)

    def _sleeping(self):
        found = []
        for each in self._engine.api.containers(filters={"ancestor": BASE_IMAGE}):
            with contextlib.suppress(OSError):  # It has just been removed.
                if "sleep 7040" in str(self._engine.api.top(each["Id"])):
                    found.append(each["Id"])
        return found

    def check_stopped(self):
        assert not self._engine.api.containers(all=True, filters={"id": self._container})
        status = evoshard.status(self.folder)
        assert (status.shards[0].state, status.counts["resolved"]) == ("stopped", 1)


def test_retry_in_the_ui_runs_only_what_the_failed_shard_left(served, page, project, tmp_path):
    log, fault = tmp_path / "rollouts", tmp_path / "fault-c"
    fault.touch()
    agent = (
        f"cmd:echo $EVOSHARD_INSTANCE_ID >>{log}; "
        f"[ ! -e {tmp_path}/fault-$EVOSHARD_INSTANCE_ID ] || exit 75; "
        f"[ $EVOSHARD_INSTANCE_ID = d ] || {FIXING}"
    )
    url = f"{served.url}/v2/deployments/deployment/{served.deployment('benchmark')}/run"
    visit(page, url, "How many shards to split the tasks into.")
    form = {"tasks": project.tasks(*"abcd"), "agent": agent, "shards": "2", "retries": "0"}
    for name, value in form.items():
        page.get_by_label(f"{name} (Optional)", exact=True).fill(value)
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    run = created.value.json()["id"]

    assert "Shard 1 failed, with 1 trial left" in served.ended(run)["message"]

    def errors():
        logs = served.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}})
        return [e["message"] for e in logs if e["level"] >= 40 and not e["task_run_id"]]

    assert eventually(errors) == [served.state(run)["message"]]  # And no traceback.
    folder = served.folder_of(run)
    assert [each.state for each in evoshard.status(folder).shards] == ["finished", "failed"]
    assert not (folder / "records.parquet").exists()
    assert sorted(log.read_text().split()) == list("abcd")
    kept = {each: (folder / f"trials/{each}/0/record.json").read_bytes() for each in "abd"}
    url = f"{served.url}/v2/runs/flow-run/{run}?tab=Artifacts"
    visit(page, url, "3 of 4 trials done, 2 resolved, 1 error to retry")
    page.get_by_text("1 failed, 1 finished").wait_for()

    fault.unlink()
    log.unlink()
    choose(page, "Retry", "Retry")
    assert served.ended(run, attempts=2)["type"] == "COMPLETED"
    assert log.read_text().split() == ["c"]
    assert kept == {e: (folder / f"trials/{e}/0/record.json").read_bytes() for e in kept}
    assert [(row["instance_id"], row["shard"], row["status"]) for row in records(folder)] == [
        ("a", 0, "resolved"),
        ("b", 0, "resolved"),
        ("c", 1, "resolved"),
        ("d", 1, "empty_patch"),
    ]
    assert json.loads((folder / "summary.json").read_text())["resolve_rate"] == 0.75
    visit(page, url, "resolved 3 of 4")
    page.get_by_role("link", name=re.compile("shards.*2 finished")).click()
    page.get_by_role("row", name="1 finished 2 1 1").wait_for()


@pytest.mark.thorough
def test_a_nightly_job_starts_by_the_clock_and_from_its_own_page(served, page):
    def quick_run():
        page.get_by_role("button", name="Run", exact=True).click()
        with page.expect_response("**/create_flow_run") as created:
            page.get_by_role("menuitem", name="Quick run").click()
        # The server answers 503 while its database is busy.
        return created.value.status != 503 and created.value.json()

    def fired():
        query = {"flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
        found = served.post("/flow_runs/filter", **query)
        return [each["id"] for each in found if each["auto_scheduled"]]

    visit(page, f"{served.url}/v2/deployments", "nightly")
    page.get_by_role("link", name="nightly", exact=True).click()
    run = eventually(quick_run)["id"]
    assert served.ended(run)["type"] == "COMPLETED"
    name = served.api.get(f"/flow_runs/{run}").json()["name"]
    assert re.fullmatch(r"cmd:echo .*… on project, \d{4}-\d\d-\d\d \d\d:\d\d UTC", name)

    visit(page, f"{served.url}/v2/runs/flow-run/{run}?tab=Artifacts", "resolved 1 of 1")
    page.get_by_role("link", name=re.compile("report.*charts")).click()
    with page.expect_response("**/reports/*") as opened:
        page.get_by_role("link", name="Open the report").click()
    assert opened.value.headers["content-security-policy"].startswith("sandbox ")
    page.get_by_role("row", name=re.compile("^a resolved")).wait_for()
    assert page.evaluate("origin") == "null"

    folders = {served.folder_of(each) for each in [run, *eventually(fired, patience=180)]}
    # A run each minute would slow the tests that follow.
    served.api.post(f"/deployments/{served.deployment('nightly')}/pause_deployment")
    assert len(folders) > 1
    assert all(each.name.startswith("nightly-") for each in folders)
    assert all(statuses(each) == {"a": "resolved"} for each in folders)
    assert len((served.folder / "paid").read_text()) >= len(folders)


@pytest.mark.thorough
def test_cancel_in_the_ui_keeps_finished_work_and_leaves_nothing(
    served, page, project, rebuilt, engine
):
    stuck = Stuck(served, project, engine)
    own = []
    for each in served.descendants():
        with contextlib.suppress(psutil.Error):
            own += [each] * (each.environ().get("PREFECT__FLOW_RUN_ID") == stuck.id)
    assert own
    visit(page, f"{served.url}/v2/runs/flow-run/{stuck.id}?tab=Artifacts", "1 running")
    choose(page, "Cancel", "Cancel Flow Run")
    assert served.ended(stuck.id)["type"] == "CANCELLED"
    eventually(lambda: gone(own))
    stuck.check_stopped()


def test_a_form_is_taken_while_the_database_is_busy(served):
    url = f"{served.url}/api/deployments/{served.deployment('benchmark')}/create_flow_run"
    file = served.folder / "runs/.prefect/prefect.db"
    with contextlib.closing(sqlite3.connect(file, timeout=60, check_same_thread=False)) as database:
        database.execute("BEGIN IMMEDIATE")
        release = threading.Timer(0.5, database.rollback)
        release.start()
        # Like the UI, and unlike `served.api`, this asks only once.
        form = {"parameters": {"agent": "gold"}, "state": {"type": "CANCELLED"}}
        answer = httpx.post(url, json=form, timeout=120, trust_env=False)
        release.join()
    assert answer.raise_for_status().json()["parameters"]["agent"] == "gold"


def test_with_no_password_it_answers_only_its_own_pages(served):
    def status(**headers):
        return served.api.post("/deployments/filter", headers=headers).status_code

    assert status() == status(origin=served.url) == 200
    assert status(origin="http://site.example") == status(host="site.example") == 403


def test_a_second_one_in_the_same_folder_is_refused(served):
    from evoshard.flows.server import lasting_server

    with pytest.raises(evoshard.Refused, match="Another `evoshard serve`"):
        lasting_server(
            "127.0.0.1", 0, served.folder / "runs/.prefect", served.folder, None
        ).__enter__()


@pytest.mark.thorough
def test_kill_9_and_then_ctrl_c_leave_nothing_and_the_run_can_go_on(
    served, project, rebuilt, engine
):
    stuck = Stuck(served, project, engine)
    processes = served.descendants()
    served.process.kill()
    eventually(lambda: gone(processes))
    stuck.check_stopped()

    with serving(served.folder, login=("me", "a password")) as served:
        assert served.api.post("/deployments/filter", auth=None).status_code == 401
        left = {each["name"]: each["schedules"] for each in served.post("/deployments/filter")}
        assert left == {"benchmark": [], "retry": [], "evolve": []}
        [report, *_] = (served.folder / "runs/.reports").iterdir()
        assert served.api.get(f"{served.url}/reports/{report.name}", auth=None).status_code == 200
        for path in ("", "0" * 32 + ".html", "..%2F.prefect%2Fserver.log"):
            answer = served.api.get(f"{served.url}/reports/{path}", auth=None)
            assert "sandbox" not in answer.headers.get("content-security-policy", "")
        assert served.state(stuck.id)["type"] in ("CRASHED", "CANCELLED")
        state = {"type": "SCHEDULED", "name": "AwaitingRetry"}
        served.post(f"/flow_runs/{stuck.id}/set_state", state=state, force=True)
        stuck.wait()
        processes = served.descendants()
        os.killpg(served.process.pid, signal.SIGINT)
        assert served.process.wait(60) == 0
        assert gone(processes)
        stuck.check_stopped()
        assert "Traceback" not in served.log.read_text()
