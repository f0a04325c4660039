import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from evoshard.errors import TransientFault
from evoshard.sandboxes.base import SandboxSpec
from evoshard.sandboxes.building import docker_environment
from evoshard.sandboxes.docker import LABEL, DockerProvider
from tests.sandboxes.registry import tools_layer
from tests.support import BASE_IMAGE, eventually, our_containers, write

pytestmark = pytest.mark.usefixtures("rebuilt")


def spec(**changes):
    return SandboxSpec(**{"image": BASE_IMAGE, "workdir": "/testbed"} | changes)


def test_a_container_is_labelled_limited_and_removed(engine):
    with DockerProvider().open(spec(owner="me", cpus=0.5, memory_bytes=64 << 20, network=False)):
        [container] = our_containers(engine)
        limits = engine.api.inspect_container(container["Id"])["HostConfig"]
    assert container["Labels"][LABEL] == "me"
    assert (limits["NanoCpus"], limits["Memory"]) == (500_000_000, 64 << 20)
    assert limits["NetworkMode"] == "none"
    assert not our_containers(engine)


def test_running_out_of_memory_is_a_result():
    with DockerProvider().open(spec(memory_bytes=32 << 20)) as sandbox:
        assert sandbox.run("kill -KILL $$", timeout=60).exit_code == 137
        assert not sandbox.ran_out_of_memory()
        done = sandbox.run("python -c 'x = b\"x\" * 2**29'", timeout=120, activate=True)
        assert sandbox.ran_out_of_memory()
    assert done.exit_code == 137


def test_a_container_killed_from_outside_is_our_fault(engine):
    with DockerProvider().open(spec()) as sandbox, ThreadPoolExecutor() as pool:
        [container] = our_containers(engine)
        running = pool.submit(sandbox.run, "sleep 7010", timeout=600)
        eventually(lambda: "sleep 7010" in [p[-1] for p in engine.api.top(container)["Processes"]])
        engine.api.kill(container)
        with pytest.raises(TransientFault):
            running.result(60)


def test_only_the_owners_leaks_are_removed(engine):
    provider = DockerProvider()
    with provider.open(spec(owner="dead")), provider.open(spec(owner="alive")):
        provider.remove_leaked("dead")
        assert [each["Labels"][LABEL] for each in our_containers(engine)] == ["alive"]


def test_a_dead_processs_containers_are_removed_whoever_owns_them_but_not_another_machines(engine):
    script = (
        "from evoshard.sandboxes.docker import DockerProvider, SandboxSpec\n"
        f"with DockerProvider().open(SandboxSpec({BASE_IMAGE!r}, '/', owner='moved')):\n"
        "    print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        labels = {LABEL: "remote", "evoshard.process": f"another-machine:{other.pid}"}
        remote = engine.api.create_container(BASE_IMAGE, "true", labels=labels)
        DockerProvider().remove_leaked("me")
        while_alive = len(our_containers(engine))
        other.kill()
    DockerProvider().remove_leaked("me")
    left = [each["Id"] for each in our_containers(engine)]
    engine.api.remove_container(remote)
    assert (while_alive, left) == (2, [remote["Id"]])


def test_an_image_with_its_own_user_has_a_repository_that_git_trusts_and_that_users_home(engine):
    subprocess.run(["git", "init", "--quiet", "work"], check=True)
    write("home/dev/.bashrc", "export TASK=on")
    write("etc/passwd", "root:x:0:0::/:/bin/bash\ndev:x:1000:1000::/home/dev:/bin/bash\n")
    write("image.tar", tools_layer()[0])
    subprocess.run(["tar", "--delete", "-f", "image.tar", "etc/passwd"], check=True)
    subprocess.run(["tar", "-rf", "image.tar", "--owner=+1000", "work", "home", "etc"], check=True)
    engine.api.import_image_from_file(
        "image.tar", image := "evoshard-test-user", changes="USER dev"
    )
    try:
        with DockerProvider().open(spec(image=image, workdir="/work")) as sandbox:
            done = sandbox.run("git status -s && echo $TASK", timeout=60, activate=True)
    finally:
        engine.api.remove_image(image)
    assert done.text == "on\n"


def test_an_engine_whose_id_changes_with_each_call_is_still_one_engine(monkeypatch):
    provider, ids = DockerProvider(), iter(range(9))
    info = provider.api.info()
    assert info["ID"] in provider.images.engine_id()
    monkeypatch.setattr(provider.api, "info", lambda: info | {"ID": next(ids)})
    assert provider.images.engine_id() == provider.images.engine_id()


def test_the_docker_command_is_held_to_the_context_that_the_sdk_uses(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    assert docker_environment()["DOCKER_CONTEXT"] == "default"
    host = f"host=unix://{tmp_path}/engine"
    subprocess.run(["docker", "context", "create", "mine", "--docker", host], check=True)
    (tmp_path / "config.json").write_text(json.dumps({"currentContext": "mine"}))
    assert docker_environment()["DOCKER_CONTEXT"] == "mine"
    monkeypatch.setenv("DOCKER_CONTEXT", "mine")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/other")
    assert "DOCKER_CONTEXT" not in docker_environment()
