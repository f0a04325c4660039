"""Where Harbor tasks come from, and what is read from their Compose files."""

import shutil
import subprocess
from unittest import mock

import pytest

from evoshard import Refused
from evoshard.agents import mcp
from evoshard.files import archives
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import Completed, SandboxSpec
from evoshard.sandboxes.container import DockerSandbox
from evoshard.sandboxes.machine import DockerMachine
from evoshard.suites import git_source
from evoshard.suites.harbor import artifacts, rewards, steps, variables
from evoshard.suites.load import load_suite
from evoshard.suites.tree import Tree
from tests.suites.harbor_tasks import compose, write_steps, write_task
from tests.support import Project, write


def git(*words):
    settings = ["-c", "user.name=a", "-c", "user.email=a@localhost"]
    return subprocess.check_output(["git", "-C", "tasks", *settings, *words], text=True).strip()


def commit():
    git("init", "-qb", "main")
    git("add", "-A")
    git("commit", "-qm", "More tasks")
    return git("rev-parse", "HEAD")


def ids(tasks, **more):
    return sorted(load_suite(tasks, **more).instances)


def test_tasks_lie_at_any_depth_and_equal_names_get_their_paths():
    write_task("top")
    begun = load_suite("tasks").source
    for name in ("x/one", "x/y/z/two", "w/one", "top/environment/inner", ".old/three"):
        write_task(name)
    write_task("x/template", files={"instruction.md": None})
    assert ids("tasks") == ["top", "two", "w/one", "x/one"]
    assert ids("tasks/x/y") == ["two"]
    assert ids("tasks", resuming=begun) == ["top"]


def test_an_empty_instruction_is_remarked_on():
    write_task("a", files={"instruction.md": "<!-- canary -->\n \n"})
    suite = load_suite("tasks")
    assert suite.remarks(suite.instances["a"]) == [
        "its statement is empty, so an agent is told nothing."
    ]


def test_a_repository_is_taken_at_a_revision_which_a_run_keeps(tmp_path):
    write_task("set/a")
    first, url = commit(), f"file://{tmp_path}/tasks"
    git("tag", "-am", "The first", "v1")
    begun = load_suite(url)
    assert (begun.source.revision, begun.source.digest) == (
        first,
        load_suite("tasks").source.digest,
    )
    write_task("other/b")
    second = commit()
    assert ids(url) == ids(f"git+{url}@main") == ids(f"{url}@{second[:8]}") == ["a", "b"]
    assert ids(f"{url}@v1") == ids(url, resuming=begun.source) == ["a"]
    inner = load_suite(f"{url}@main#other")
    for tasks, told in {
        "@v9": "no branch or tag v9",
        "#nil": "no nil at",
        "x": "cannot fetch",
    }.items():
        with pytest.raises(Refused, match=told):
            load_suite(url + tasks)
    shutil.rmtree(tmp_path / "cache")
    assert ids(f"{url}@{first[:8]}") == ["a"]
    assert ids(inner.address) == ["b"]
    shutil.rmtree("tasks")
    assert ids(inner.address) == ["b"]


def test_own_tasks_in_a_repository_keep_their_revision_too(tmp_path):
    project = Project(tmp_path / "tasks")
    project.tasks("a")
    first, url = commit(), f"file://{tmp_path}/tasks"
    begun = load_suite(url).source
    project.tasks("a", "b")
    commit()
    assert (begun.revision, ids(url), ids(url, resuming=begun)) == (first, ["a", "b"], ["a"])


def test_ignored_files_stay_behind_in_a_hook_of_another_repository(tmp_path, monkeypatch):
    write("tasks/.gitignore", ".env\n"), write("tasks/.env", "KEY=1\n")
    commit()
    git("init", "-q", "--bare", "../other")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other"))
    assert Tree(tmp_path / "tasks").files == [".gitignore"]


def test_a_task_at_the_top_of_a_repository_has_its_name(tmp_path):
    write_task("tasks", root=".")
    commit()
    assert ids(f"file://{tmp_path}/tasks/.git") == ["tasks"]


def test_the_forms_of_a_git_url():
    page = git_source.address("https://host.test/o/r/tree/v1/data/qa")
    assert page == ("https://host.test/o/r", "data/qa", "v1")
    assert git_source.address("git@host.test:o/r.git@a/b") == ("git@host.test:o/r.git", "", "a/b")
    for tasks in (
        "https://token@host.test/r",
        "https://host.test/r@--x",
        "https://host.test/r#../x",
    ):
        with pytest.raises(Refused) as refusal:
            git_source.address(tasks)
        assert "token" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("$A ${A}x $$A $ ${HOME}", "a ax $A $ "),
        ("${E:-d} ${E-d} ${U-d} ${U:-${A}}!", "d  d a!"),
        ("${A:+y} ${E:+y} ${E+y} ${U+y} ${A:?}", "y  y  a"),
    ],
)
def test_variables_are_filled_in_as_by_compose_but_not_from_our_environment(text, filled):
    assert variables.filled(text, {"A": "a", "E": ""}, set()) == filled


def test_a_compose_file_of_one_plain_service_needs_no_compose(monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "ours-0123456789")
    main = {
        "build": {"context": "${CONTEXT_DIR}"},
        "image": "${MAIN_IMAGE_NAME}",
        "command": ["sh", "-c", "sleep infinity"],
        "network_mode": "${NETWORK_MODE:-bridge}",
        "environment": ["GH_TOKEN", "LEVEL=${LEVEL}"],
        "volumes": ["${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}"],
        "deploy": {"resources": {"limits": {"cpus": "${CPUS}", "memory": "1g"}}},
    }
    files = {"environment/Dockerfile": "FROM x", "environment/.env": "LEVEL='low' # Usual.\r\n"}
    write_task("a", files=files | compose(main=main), environment={"cpus": 2, "memory_mb": 64})

    def spec():
        suite = load_suite("tasks")
        return suite.sandbox_spec(suite.instances["a"], SandboxSpec("", ""))

    assert (spec().cpus, spec().memory_bytes, spec().setup.services) == (2, 1 << 30, None)
    assert spec().setup.env == {"LEVEL": "low", "HOME": "/"}
    monkeypatch.setenv("EVOSHARD_TASK_ENV", "GH_TOKEN")
    assert spec().setup.env["GH_TOKEN"] == "ours-0123456789"
    assert load_suite("tasks").instances["a"].secret_names == ("GH_TOKEN",)


def test_a_folder_of_this_machine_is_mounted_only_if_the_user_names_it(monkeypatch, tmp_path):
    write_task("a", files=compose(main={"volumes": ["${AUTH_PATH}:/auth"]}))
    monkeypatch.setenv("AUTH_PATH", str(tmp_path))
    suite = load_suite("tasks")
    assert "EVOSHARD_TASK_ENV=AUTH_PATH" in suite.obstacle(suite.instances["a"], DockerSandbox)
    monkeypatch.setenv("EVOSHARD_TASK_ENV", "AUTH_PATH")
    [mount] = load_suite("tasks").instances["a"].compose.main["volumes"]
    assert mount["source"] == str(tmp_path)


def test_whatever_shapes_a_trial_makes_another_source():
    def digest(files=None, more=None, **tables):
        shutil.rmtree("tasks", ignore_errors=True)
        write_steps("a", {"x": (":", ":", more or {})}, files=files, **tables)
        return load_suite("tasks").source.digest

    separate = {"environment_mode": "separate"}
    digests = [
        digest(),
        *(digest({f"steps/x/{name}": "1"}) for name in ("solution/a", "tests/a", "workdir/a")),
        digest({"tests/shared": ""}),
        digest(more={"min_reward": 1}),
        digest(more={"agent": {"timeout_sec": 5}}),
        digest(multi_step_reward_strategy="final"),
        *(digest(agent={"network_mode": "allowlist", "allowed_hosts": [h]}) for h in "ab"),
        *(digest(verifier=separate, artifacts=[path]) for path in ("/a", "/b")),
        digest(verifier={"environment": {"cpus": 1}}),
        digest(verifier={"environment": {"cpus": 2}}),
        digest(verifier={"collect": [{"command": "x"}]}),
        digest(environment={"mcp_servers": [{"name": "x", "url": "http://x"}]}),
        *(digest(compose(db={"build": "../db"}) | {"db/Dockerfile": text}) for text in "ab"),
    ]
    assert len(set(digests)) == len(digests)


def test_an_mcp_servers_key_is_asked_for_and_stays_out_of_the_statement(monkeypatch):
    server = {"name": "x", "transport": "http", "url": "http://x", "headers": {"A": "Bearer ${T}"}}
    write_task("a", environment={"mcp_servers": [server]})
    suite = load_suite("tasks")
    assert "EVOSHARD_TASK_ENV=T" in suite.obstacle(suite.instances["a"], DockerSandbox)
    monkeypatch.setenv("T", "the-token")
    monkeypatch.setenv("EVOSHARD_TASK_ENV", "T")
    servers = load_suite("tasks").instances["a"].mcp_servers
    assert "Bearer the-token" in mcp.config(servers)
    assert "x (streamable-http): http://x" in mcp.section(servers)
    assert "the-token" not in mcp.section(servers)


def test_a_run_from_before_separate_verifiers_were_read_resumes_without_them():
    write_task("a")
    write_task("b")
    begun = load_suite("tasks").source
    write_task("b", verifier={"environment_mode": "separate"})
    assert load_suite("tasks").source != begun
    suite = load_suite("tasks", resuming=begun)
    first, second = (suite.obstacle(each, DockerSandbox) for each in suite.instances.values())
    assert (suite.source, first) == (begun, None)
    assert "did not begin with" in second


def test_compose_values_keep_their_spelling():
    text = (
        "x-usual: &usual {restart: no, init: true, privileged: false}\r\nservices:\r\n  main:\r\n"
    )
    text += "    <<: *usual\r\n    environment: {A: yes, B: 3.10, C: 7, D: true}\r\n"
    write_task("a", files={"environment/docker-compose.yaml": text.encode("utf-8-sig")})
    task = load_suite("tasks").instances["a"]
    main = task.compose.main
    assert (main["restart"], main["init"], task.unsupported) == ("no", True, ())
    assert main["environment"] == {"A": "yes", "B": "3.10", "C": "7", "D": "true"}


def test_the_agent_works_as_the_user_of_its_step():
    own = {"agent": {"user": "nobody"}}
    write_steps("a", {"one": ("", "true", own), "two": ("", "true")}, agent={"user": "daemon"})
    machine = object.__new__(DockerMachine)
    machine._user, machine._workdir, machine.connect = "daemon", None, mock.Mock()
    machine.run = mock.Mock(return_value=Completed(0, b"", False, 0))
    users = []
    for step in load_suite("tasks").instances["a"].task_steps:
        assert steps.set_up(machine, step, "/") is None
        users.append(machine._user)
    assert users == ["nobody", "daemon"]


@pytest.mark.parametrize("content", ["By a-model-with-a-long-name", "By nobody"])
def test_an_artifact_that_loses_a_variables_value_is_remarked_on(monkeypatch, content):
    monkeypatch.setenv("MODEL", "a-model-with-a-long-name")
    machine = mock.Mock()
    machine.copy_out = lambda path, write, service: write(archives.of({"a": content})) or True
    packed = artifacts.Collection(machine, 0, Secrets(["MODEL"])).take([], [], is_last=True)
    assert ("replaced by its name" in artifacts.put_in(machine, [], packed)) == ("model" in content)


@pytest.mark.parametrize(("given", "reward"), [((2, 0), 0), ((1, 0), 0.5), ((1, 1), 1)])
def test_a_step_with_a_reward_above_one_cannot_make_up_for_a_failed_one(given, reward):
    assert rewards.over_steps([{"reward": each} for each in given], "mean").reward == reward
