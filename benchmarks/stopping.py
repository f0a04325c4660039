"""How soon Cancel, Ctrl-C and `kill -9` end a served run that has four containers at work.

    python benchmarks/stopping.py IMAGE [--repeats 3]

IMAGE needs bash and git. The clock stops when the last process and the last container are gone.
Cancel is the request that the UI's button sends; the server and `serve` stay up after it.
"""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import docker
import httpx
import psutil
import yaml

WORKERS = 4
COMMAND = f"sleep {os.getpid()}000"


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("Gave up waiting.")
        time.sleep(0.05)


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Service:
    def __init__(self, folder: Path) -> None:
        env = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        self.process = psutil.Popen(
            [sys.executable, "-u", "-m", "evoshard", "serve", "--port", "0"],
            cwd=folder,
            env=env | {"PREFECT_HOME": str(folder / "prefect")},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        url = re.findall(r"http\S+", self.process.stdout.readline())[0]
        self.api = httpx.Client(base_url=f"{url}/api", timeout=60, trust_env=False)
        self.engine = docker.from_env().api

    def start_run(self) -> tuple[str, set[str]]:
        """The run's id and its containers, once all of them are at work."""
        deployment = self.api.get("/deployments/name/benchmark/benchmark").json()["id"]
        form = {"tasks": "./tasks.yaml", "agent": f"cmd:{COMMAND}", "workers": WORKERS}
        run = self.api.post(f"/deployments/{deployment}/create_flow_run", json={"parameters": form})
        busy = set()

        def all_are_busy() -> bool:
            time.sleep(0.5)
            for name in self.containers() - busy:
                with contextlib.suppress(docker.errors.APIError):
                    if COMMAND in str(self.engine.top(name)):
                        busy.add(name)
            return len(busy) == WORKERS

        until(all_are_busy)
        return run.json()["id"], busy

    def containers(self) -> set[str]:
        return {each["Id"] for each in self.engine.containers(all=True)}

    def time_stop(self, how: str) -> None:
        run, containers = self.start_run()
        processes = [self.process, *self.process.children(recursive=True)]
        began = time.monotonic()
        if how == "Cancel":
            processes = [p for p in processes if p.environ().get("PREFECT__FLOW_RUN_ID") == run]
            self.api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
        elif how == "Ctrl-C":
            os.killpg(self.process.pid, signal.SIGINT)
        else:
            self.process.kill()
        until(lambda: not any(map(is_alive, processes)) and not containers & self.containers())
        print(f"{how:8} {time.monotonic() - began:4.1f} s   load {os.getloadavg()[0]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "repo").mkdir()
        (folder / "repo/README").touch()
        shared = {"repo": "repo", "statement": "Wait.", "test_command": "true"}
        tasks = [{"id": f"t{n}", "image": options.image} for n in range(2 * WORKERS)]
        (folder / "tasks.yaml").write_text(yaml.safe_dump(shared | {"tasks": tasks}))
        for stops in [("Cancel", "Ctrl-C"), ("kill -9",)] * options.repeats:
            service = Service(folder)
            try:
                for how in stops:
                    service.time_stop(how)
            finally:
                service.process.terminate()
                service.process.wait()


if __name__ == "__main__":
    main()
