"""Separate verifiers, steps, Compose services and allow-lists, in real containers."""

import contextlib
import shutil
from pathlib import Path

import pytest
from docker.errors import ImageNotFound

from evoshard import WorkRemains
from evoshard.sandboxes import compose as compose_machine
from evoshard.sandboxes.engine import GROUP_LABEL
from evoshard.sandboxes.volumes import VOLUME_LABEL
from evoshard.suites.load import load_suite
from tests.suites.harbor_tasks import (
    JSON,
    TXT,
    compose,
    outcomes,
    rewarding,
    run_at_once,
    write_steps,
    write_task,
)
from tests.support import BASE_IMAGE, our_containers

pytestmark = pytest.mark.usefixtures("rebuilt", "no_trace")

FROM = f"FROM {BASE_IMAGE}\n"
WITH_TESTS = f"{FROM}COPY . /tests\n"
PYTHON = "/opt/miniconda3/envs/testbed/bin/python"
SEPARATE = {"environment_mode": "separate"}
HAS_NETWORK = "[ $(ls /sys/class/net | grep -c eth) != 0 ]"


def get(url):
    code = f"import urllib.request as u; print(u.urlopen('{url}', timeout=9).read().decode())"
    return f'{PYTHON} -c "{code}"'


@pytest.fixture
def no_trace(engine):
    def parts():
        marked = {"label": GROUP_LABEL}
        return {*engine.networks.list(filters=marked), *engine.volumes.list(filters=marked)}

    before = parts()
    yield
    assert not our_containers(engine)
    assert parts() <= before
    images = [task.all_images for task in load_suite("tasks").instances.values()]
    for name in {name for each in images for name, recipe in each.items() if recipe}:
        with contextlib.suppress(ImageNotFound):
            engine.images.remove(name)


@pytest.fixture
def with_compose():
    if not compose_machine.command():
        pytest.skip("Compose is not installed")


def test_a_separate_verifier_gets_the_artifacts_and_nothing_else(monkeypatch):
    monkeypatch.setenv("JUDGE", "judge-0123456789")
    monkeypatch.setenv("EVOSHARD_TASK_ENV", "JUDGE")
    work = """mkdir -p /app/{.git,src/__pycache__}; cd /app; touch .git/H src/__pycache__/x /other
        echo one >src/a; ln src/a hard; ln -s src/a near; ln -s /tests/answer far; chmod 4777 hard
        ln -s . here; ln -s here/../tests/answer round; echo two >/logs/artifacts/b
        ln -s /tests/answer /linked; echo 1 >/logs/verifier/reward.txt"""
    look = f"""cd /app; find . /other /linked /hooked /logs/artifacts/* 2>&- | sort; cat near
        stat -c %a hard; echo $KEY; {HAS_NETWORK} || echo offline
        {rewarding("[ hard -nt /tests/answer ]")}"""
    folder = {"source": "/app/", "exclude": [".git", "__py*"]}
    write_task(
        "own-image",
        look,
        work,
        files={
            "tests/Dockerfile": f"{WITH_TESTS}COPY answer /app/stale\n",
            "tests/answer": "",
        },
        artifacts=[folder, "/hooked", "/linked"],
        verifier={
            "environment": {"allow_internet": False},
            "env": {"KEY": "${JUDGE}"},
            "collect": [{"command": "touch /hooked"}],
        },
    )
    write_task("missing", verifier=SEPARATE, artifacts=["/absent", "/etc/passwd/x"])
    rows = run_at_once()
    assert rows["own-image"]["log"].split() == [
        *(".", "./hard", "./here", "./near", "./src", "./src/a", "/hooked", "/logs/artifacts/b"),
        *("one", "755", "[JUDGE]", "offline"),
    ]
    assert outcomes(rows, "reward", "flags") == {"own-image": (1, []), "missing": (0, [])}
    assert "The artifact /absent did not exist." in rows["missing"]["detail"]
    assert not [f for f in Path().glob("[oc]*/**/*.*") if b"judge-0123" in f.read_bytes()]


@pytest.mark.thorough
def test_a_separate_verdict_is_reused_until_its_judge_changes(monkeypatch):
    monkeypatch.setenv("EVOSHARD_TASK_ENV", "JUDGE")
    verifier = SEPARATE | {"env": {"JUDGE": "${JUDGE}"}}
    slow_start = {"healthcheck": {"command": "sleep 1"}}
    test = f"[ -e /done ] && echo $JUDGE >{TXT}"
    write_task("a", test, verifier=verifier, artifacts=["/done"], environment=slow_start)
    found = []
    for number, judge in enumerate(["1", "1", "0.5"]):
        monkeypatch.setenv("JUDGE", judge)
        found.append(outcomes(run_at_once(out=f"o{number}"), "reward", "verdict_cached")["a"])
    assert found == [(1, False), (1, True), (0.5, False)]


def test_steps_share_a_container_and_each_has_its_own_tests():
    hidden = "[ -e /tests/test.sh -o -e /logs/verifier/reward.txt ] || mv given /second"
    write_steps(
        "mean",
        {
            "one": ("touch /first", f"[ -e /first -a -e /tests/lib ] && echo 0.5 >{TXT}"),
            "two": (hidden, None, {"agent": {"network_mode": "no-network"}}),
            "three": ("exit 3", rewarding("[ -e /second -a ! -e /first ]"), {"verifier": SEPARATE}),
        },
        files={
            "tests/lib": "",
            "tests/test.sh": rewarding(f"[ -e /first -a -e /second ] && {HAS_NETWORK}"),
            "steps/two/workdir/setup.sh": "touch given",
        },
        environment={"workdir": "/app"},
        artifacts=["/second"],
    )
    write_steps("gated", {"one": (":", f"echo .4 >{TXT}", {"min_reward": 0.5}), "two": (":", ":")})
    rows = run_at_once()
    assert outcomes(rows, "reward", "agent_exit", "flags") == {
        "mean": (pytest.approx(2.5 / 3), "crashed", []),
        "gated": (0.4, "finished", []),
    }
    assert [run["node"] for run in rows["mean"]["nodes"]] == ["one", "two", "three"]
    assert "Steps: one 0.4. one is below its min_reward" in rows["gated"]["detail"]


@pytest.mark.thorough
def test_gold_solves_each_step_and_a_step_that_breaks_is_no_success():
    passing = f"echo 1 >{TXT}"
    last = ("mv /first /done", f"""[ -e /done ] && echo '{{"reward": 1}}' >{JSON}""")
    steps = {"one": ("touch /first", f"echo 0 >{TXT}"), "two": last}
    write_steps("final", steps, multi_step_reward_strategy="final")
    write_steps("silent", {"one": (":", passing), "two": (":", ":"), "three": (":", passing)})
    broken = {"steps/two/workdir/setup.sh": "false"}
    write_steps("unready", {"one": (":", passing), "two": (":", passing)}, files=broken)
    rows = run_at_once("gold")
    assert outcomes(rows, "reward") == {"final": (1,), "silent": (0,), "unready": (0,)}
    assert "two gave no reward. Its setup.sh failed" in rows["unready"]["detail"]


def web(**more):
    """A service that serves the folder `site` once it has been slow to start."""
    return {
        "build": {"context": "web", "args": ["WORD=built"]},
        "command": ["bash", "-c", f"sleep 1; exec {PYTHON} -m http.server -d /site 8000"],
        "volumes": ["./site:/site"],
        "ports": ["8000:8000"],
        "container_name": "fixed-name",
        "healthcheck": {
            "test": ["CMD", "bash", "-c", ": </dev/tcp/0/8000"],
            "interval": "300ms",
            "retries": 999,
        },
    } | more


WEB_FILES = {"environment/web/Dockerfile": f"{FROM}ARG WORD\nENV WORD=$WORD\n"} | {
    "environment/site/page": "served"
}


@pytest.mark.thorough
def test_compose_services_are_healthy_before_the_agent_and_give_artifacts(with_compose):
    main = {"volumes": ["./site:/shared"], "environment": ["PRICE=$$5 ${UNSET:-each}"]}
    work = f"{get('http://web:8000/page')} >/done; echo $PRICE >/shared/page"
    write_task(
        "apart",
        f"cat /done /seen; echo 1 >{TXT}",
        work,
        files=WEB_FILES | compose(main=main, web=web()) | {"tests/Dockerfile": WITH_TESTS},
        artifacts=["/done", {"source": "/seen", "service": "web"}],
        verifier=SEPARATE
        | {"collect": [{"command": "(echo $WORD; cat /site/page) >/seen", "service": "web"}]},
    )
    write_task(
        "limited",
        f"cat /done; {rewarding(HAS_NETWORK)}",
        f"{HAS_NETWORK} || {get('http://fixed-name:8000/page')} >/done",
        files=WEB_FILES | compose(web=web()),
        agent={"network_mode": "no-network"},
    )
    assert outcomes(run_at_once(), "log", "reward") == {
        "apart": ("served\nbuilt\n$5 each\n", 1),
        "limited": ("served\n", 1),
    }
    assert Path("tasks/apart/environment/site/page").read_text() == "served"


@pytest.mark.thorough
def test_a_compose_project_keeps_its_own_networks_and_logs_and_a_dead_service_is_no_score(
    with_compose,
):
    logs = "${HOST_ARTIFACTS_PATH}:/out"
    services = {
        "main": {"networks": ["front"], "depends_on": {"web": {"condition": "service_healthy"}}},
        "web": web(networks=["front"]),
        "far": web(networks=["back"], container_name="far-away", volumes=["data:/site", logs]),
    }
    services["far"]["command"][-1] = "touch /out/mark; " + services["far"]["command"][-1]
    reach = f"{get('http://fixed-name:8000/page')} && ! {get('http://far:8000')} 2>&-"
    declared = {"networks": {"front": None, "back": {"name": "b"}}, "volumes": {"data": None}}
    write_task(
        "split",
        rewarding(f"{reach} && [ -e /logs/artifacts/mark ]"),
        files=WEB_FILES | compose(**services, **declared),
        environment={"allow_internet": False},
    )
    write_task("dead", files=compose(db={"image": BASE_IMAGE, "command": "false"}))
    with pytest.raises(WorkRemains, match="1 trial left"):
        run_at_once(retries=0)
    assert '"status":"resolved"' in Path("out/trials/split/0/record.json").read_text()
    assert "The service db of" in Path("out/trials/dead/0/record.json").read_text()


@pytest.mark.thorough
def test_an_allow_list_lets_only_its_hosts_through(engine, with_compose):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not installed")
    volumes = set(engine.volumes.list(filters={"label": VOLUME_LABEL}))
    serve = ["bash", "-c", f"mkdir /s; echo -n ours >/s/page; {PYTHON} -m http.server -d /s 80"]
    servers = [engine.containers.run(BASE_IMAGE, serve, detach=True) for _ in "ab"]
    try:
        allowed, other = (
            engine.api.inspect_container(each.id)["NetworkSettings"]["IPAddress"]
            for each in servers
        )
        tries = [get(f"http://{allowed}/page"), get(f"http://{other}/page")]
        tries.append(f"(: </dev/tcp/{allowed}/80) && echo directly")
        look = "; ".join(f"{{ {each} || echo refused; }} 2>&-" for each in tries)
        listed = {"network_mode": "allowlist", "allowed_hosts": [allowed]}
        test, work = f"cat /done; {look}; echo 1 >{TXT}", f"{{ {look}; }} >/done"
        write_task("agent", test, work, agent=listed)
        write_task("apart", test, work, verifier=SEPARATE | listed, artifacts=["/done"])
        beside = f"{get('http://web:8000/page')} >/done; {{ {look}; }} >>/done"
        write_task("services", test, beside, files=WEB_FILES | compose(web=web()), agent=listed)
        limited, free = "ours\nrefused\nrefused\n", "ours\nours\ndirectly\n"
        assert outcomes(run_at_once(), "log") == {
            "agent": (limited + free,),
            "apart": (free + limited,),
            "services": (f"served\n{limited}{free}",),
        }
        assert run_at_once(out="cut", network=False)["agent"]["log"] == "refused\n" * 6
    finally:
        for each in servers:
            each.remove(force=True)
        for volume in set(engine.volumes.list(filters={"label": VOLUME_LABEL})) - volumes:
            with contextlib.suppress(Exception):
                volume.remove()
