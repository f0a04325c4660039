from concurrent.futures import ThreadPoolExecutor

import pytest

from evoshard.errors import TransientFault
from evoshard.sandboxes.base import SandboxSpec
from evoshard.sandboxes.docker import LABEL, DockerProvider
from tests.support import BASE_IMAGE, eventually, our_containers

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
        done = sandbox.run("python -c 'x = b\"x\" * 2**29'", timeout=120, activate=True)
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
