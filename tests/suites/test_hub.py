"""The real `datasets` and `huggingface_hub`, against a hub of our own on loopback."""

import json
import pickle
import shutil
import socket
from pathlib import Path

import pytest

import evoshard
from evoshard import Refused
from evoshard.runs.config import RunConfig
from evoshard.runs.folder import RunFolder
from evoshard.runs.opening import open_run, stored_config
from evoshard.studies.config import StudyConfig
from evoshard.studies.opening import StudySetup
from evoshard.suites import hub as hub_module
from evoshard.suites.load import is_path, load_suite
from evoshard.trial.runtime import Runtime
from tests.suites.featurebench_tasks import row as feature_row
from tests.suites.hub_server import HubServer
from tests.support import run_plainly, start, write

VERIFIED = "SWE-bench/SWE-bench_Verified"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The clients read their variables on import, so here their settings are changed in place."""
    import datasets
    from huggingface_hub import constants

    server, look_up, elsewhere = HubServer(), socket.getaddrinfo, []
    for module in (constants, datasets.config):
        for name, value in list(vars(module).items()):
            if name.isupper() and isinstance(value, str) and "ENDPOINT" not in name:
                monkeypatch.setattr(module, name, value.replace(constants.ENDPOINT, server.url))
    for module, name, value in [
        (constants, "ENDPOINT", server.url),
        (constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub")),
        (constants, "HF_HUB_DISABLE_TELEMETRY", True),
        (datasets.config, "HF_ENDPOINT", server.url),
        (datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf/datasets"),
        (datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "hf/downloads"),
        (datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False),
    ]:
        monkeypatch.setattr(module, name, value)

    def only_loopback(host, *rest, **options):
        if host != "127.0.0.1":
            elsewhere.append(host)
            raise socket.gaierror(host)
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield server
    server.stop()
    assert not elsewhere


def rows(statement="old"):
    columns = {"image": "none", "eval_script": "true", "log_parser": "parse_log_pytest"}
    columns |= {"eval_type": "pass_and_fail", "FAIL_TO_PASS": '["t"]', "repo": "a/b"}
    return [columns | {"instance_id": each, "problem_statement": statement} for each in "abcd"]


def statement(suite):
    return suite.instances["a"].statement


def test_aliases_and_ids_take_a_split_and_a_revision(hub):
    first = hub.push(VERIFIED, {"test": rows(), "dev": rows()[:1]}, "v1")
    second = hub.push(VERIFIED, {"test": rows("new")})
    source = load_suite("Verified").source
    assert (source.name, source.split, source.revision) == (VERIFIED, "test", second)
    for tasks in ("verified@v1", f"{VERIFIED}@v1", f"verified@{first}"):
        suite = load_suite(tasks)
        assert (statement(suite), suite.source.revision) == ("old", first)
    assert load_suite("verified@v1", "dev").source.size == 1
    third = hub.push("me/mine", {"test": rows("mine")}, "refs/pr/1")
    assert load_suite("me/mine@refs/pr/1").source.revision == third


def test_featurebench_is_known_by_its_columns_and_has_its_own_defaults(hub):
    tasks = [feature_row(name, "image", "a/b", "t.py", test_patch="x") for name in "abc"]
    commit = hub.push("LiberCoders/FeatureBench", {"full": tasks, "fast": tasks[:2]}, "v1.1")
    suite = load_suite("featurebench")
    assert (suite.split, suite.revision, suite.source.size) == ("fast", commit, 2)
    assert [each.level for each in load_suite("featurebench", "full").select(None)] == [2] * 3


@pytest.mark.parametrize(
    ("tasks", "split", "cause"),
    [
        ("SWE-bench/SWE-bench_Verifed", None, f"no such data set.*did you mean {VERIFIED}"),
        ("verified@v9", None, "has no revision v9"),
        ("verified@", None, "names no revision"),
        ("verified", "dev", r"split dev.*\['test'\]"),
        ("verifed@v1", None, "does not exist .did you mean verified"),
        ("a/b--c", None, "cannot be the id of a data set"),
    ],
)
def test_a_wrong_name_revision_or_split_is_refused(hub, tasks, split, cause):
    hub.push(VERIFIED, {"test": rows()})
    with pytest.raises(Refused, match=cause):
        load_suite(tasks, split)


def test_a_folder_with_the_owners_name_does_not_hide_a_data_set():
    write("SWE-bench/README.md", "A clone of the harness.")
    write("me/tasks@2/tasks.yaml", "")
    assert not any(map(is_path, [VERIFIED, "lite@v1", "me/mine@main", "you/yours"]))
    assert all(map(is_path, ["me/mine", "me/tasks@2", "lite@2.jsonl", "./lite"]))


def test_a_folder_with_the_whole_id_is_not_passed_off_as_the_hubs_commit(hub):
    hub.push(VERIFIED, {"test": rows()})
    Path(VERIFIED).mkdir(parents=True)
    with pytest.raises(Refused, match="hides the data set"):
        load_suite("verified")


def test_a_run_stays_at_its_commit_when_the_branch_moves(hub, engine):
    commit = hub.push(VERIFIED, {"test": rows()})
    half = {"tasks": "verified", "agent": "empty", "shards": 2}
    run = open_run(RunConfig(**half, only_shard=0, out="first"))
    sent = pickle.loads(pickle.dumps(run.runtime.config))
    hub.push(VERIFIED, {"test": rows("new")})
    shutil.rmtree("cache")  # As on another machine.

    assert statement(Runtime.of(sent).suite) == "old"
    Runtime.close(sent.id)
    run_plainly(**half, only_shard=0, out="first")
    retried = open_run(stored_config(RunFolder(Path("first")), {}), retry=True)
    assert (statement(retried.runtime.suite), retried.runtime.suite.revision) == ("old", commit)

    hub.push(VERIFIED, {"test": rows()}, "same-rows")
    other = half | {"tasks": "verified@same-rows"}
    with pytest.raises(Refused, match=f"revision differs: {commit[:12]} in first"):
        run_plainly(**other, only_shard=0, out="first")
    run_plainly(**other, only_shard=1, out="second")
    with pytest.raises(Refused, match=f"revision differs: {commit[:12]} in first"):
        evoshard.merge(["first", "second"], "whole")


def test_a_study_stays_at_its_commit_when_the_branch_moves(hub, engine):
    commit = hub.push(VERIFIED, {"test": rows()})
    config = StudyConfig(tasks="verified", model="cmd:true", budget={"rollouts": 400}, out="study")
    StudySetup(config)
    hub.push(VERIFIED, {"test": rows("new")})
    suite = StudySetup(config).runtime.suite
    assert (statement(suite), suite.revision) == ("old", commit)


def test_without_the_hub_the_last_copy_serves_and_no_other(hub):
    commit = hub.push(VERIFIED, {"test": rows()})
    assert load_suite("verified").notices == []
    hub.requests.clear()
    assert load_suite(f"verified@{commit}").notices == hub.requests == []
    hub.failing = "."
    assert "status 503" in load_suite("verified").notices[0]
    hub.stop()
    suite = load_suite("verified")
    assert (suite.revision, f"at commit {commit[:12]}" in suite.notices[0]) == (commit, True)
    for tasks in ("verified@v1", f"verified@{'0' * 40}", "lite"):
        with pytest.raises(Refused, match=r"cannot be reached.*no copy.*HF_ENDPOINT"):
            load_suite(tasks)


def test_a_hub_that_never_answers_is_given_up(hub, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(hub_module, "_PATIENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(Refused, match=r"cannot be reached .*timed out"):
            load_suite("verified")


def test_an_older_version_in_the_cache_is_not_taken_for_the_new_commit(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # The client backs off between its tries.
    hub.push(VERIFIED, {"test": rows()})
    load_suite("verified")
    hub.push(VERIFIED, {"test": rows("new")})
    hub.failing = "/resolve/"
    with pytest.raises(Refused, match="the cache has only another version"):
        load_suite("verified")


def test_a_damaged_copy_is_fetched_again(hub):
    hub.push(VERIFIED, {"test": rows()})
    load_suite("verified")
    for path in Path("cache").glob("hub-*/*/*"):
        path.write_bytes(path.read_bytes()[:20])
    assert statement(load_suite("verified")) == "old"


def test_offline_the_cache_of_datasets_serves_if_its_commit_is_the_one(hub, monkeypatch):
    import datasets
    from huggingface_hub import constants

    commit = hub.push(VERIFIED, {"test": rows()})
    datasets.load_dataset(VERIFIED, revision=commit)
    hub.stop()
    for module in (constants, datasets.config):
        monkeypatch.setattr(module, "HF_HUB_OFFLINE", True)
    with pytest.raises(Refused, match=f"not known to be.*--tasks {VERIFIED}@{commit}"):
        load_suite("verified@v1")
    assert load_suite("verified").revision == commit


def test_the_command_line_shards_the_real_multilingual_table_from_a_hub(hub, shared, tmp_path):
    import pyarrow.parquet as pq

    table = pq.read_table(shared / "multilingual.parquet").to_pylist()
    hub.push("SWE-bench/SWE-bench_Multilingual", {"test": table})
    command = ["shard", "--tasks", "multilingual", "--shards", 3, "--out", "plan"]
    process = start(*command, without=["HF_"], **hub.env(tmp_path / "hf"))
    assert (process.communicate()[1], process.returncode) == ("", 0)
    plan = json.loads(Path("plan/plan.json").read_text())
    assert [len(shard["ids"]) for shard in plan["shards"]] == [100] * 3
    hub.stop()
    same = load_suite(str(shared / "multilingual.parquet")).source.digest
    assert load_suite("multilingual").source.digest == same
