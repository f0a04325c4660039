"""A paid turn outlasts a fault of the engine, if its container does."""

import contextlib
import threading
from pathlib import Path

import pytest

import evoshard
from evoshard import WorkRemains
from evoshard.sandboxes.container import DockerSandbox
from tests.sandboxes.faults import EngineProxy
from tests.suites.harbor_tasks import run_at_once, write_task
from tests.support import BASE_IMAGE, FIXING, attempt, our_containers

PAYING = """echo '{"cost_usd": 2}' >$EVOSHARD_USAGE"""


@pytest.fixture
def strike(rebuilt, engine, monkeypatch):
    """Have a real fault meet the first command that holds a given text."""
    execute = DockerSandbox.exec
    with contextlib.closing(EngineProxy()) as proxy:
        monkeypatch.setenv("DOCKER_HOST", proxy.url)

        def outage(container):
            proxy.down()
            threading.Timer(1, proxy.up).start()

        def restart(container):
            engine.api.kill(container)
            engine.api.wait(container)

        def arrange(text, fault):
            struck = []

            def executing(self, command, **rest):
                if text in command and not struck:
                    struck.append(command)
                    {"outage": outage, "restart": restart}[fault](self._id)
                return execute(self, command, **rest)

            monkeypatch.setattr(DockerSandbox, "exec", executing)
            return struck

        yield arrange


@pytest.mark.parametrize(
    ("step", "fault"),
    [("diff-tree", "outage"), ("diff-tree", "restart"), ("head -c 1000000", "restart")],
)
def test_the_patch_is_taken_from_the_container_that_survived(project, engine, strike, step, fault):
    struck = strike(step, fault)
    tasks = project.tasks(image=BASE_IMAGE, test_command="grep -q + calc.py")
    record = attempt(tasks, f"cmd:{FIXING}; {PAYING}")
    assert struck
    assert (record.status, record.cost_usd, record.lost_cost_usd) == ("resolved", 2, None)
    assert not our_containers(engine)


@pytest.mark.parametrize(("fault", "service"), [("outage", "sleep 7004 &"), ("restart", "")])
def test_verification_is_repeated_without_the_agent(strike, fault, service):
    struck = strike("/tests/test.sh >", fault)
    write_task("a", solve=f"exec >&- 2>&-; touch /done; {PAYING}; {service}")
    [row] = run_at_once().values()
    assert struck
    assert (row["status"], row["cost_usd"], row["lost_cost_usd"]) == ("resolved", 2, None)


def test_a_service_that_died_with_the_engine_is_our_fault(strike):
    strike("/tests/test.sh >", "restart")
    write_task("a", solve="sleep 7005 >&- 2>&- &")
    with pytest.raises(WorkRemains, match="container stopped"):
        run_at_once(retries=0)
    assert not list(Path("out").glob("trials/*/*/rollout.json"))
    assert list(evoshard.records("out").status) == ["error"]
