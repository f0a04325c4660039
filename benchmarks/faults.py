"""Interrupt benchmark and evolve runs 100 times, and compare them with unbroken ones.

    sudo python benchmarks/faults.py --image rebuilt/base

It starts a Docker engine, a small file system and a Dask cluster of its own, and harms nothing
else. The image needs bash, git and Python. The seed fixes the kinds of interruption and after how
many rollouts they come.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import yaml
from rig import Cluster, Disk, Engine

from evoshard.suites.load import load_suite

LOCAL_KINDS = ("kill -9", "engine restart", "server loss", "full disk")
PATIENCE = 900


def stored(path: Path) -> dict:
    """A rollout's messages move to a file of their own once the trial is recorded."""
    return json.loads(path.read_bytes()) | {"messages": None}


class Campaign:
    """One run, which is started again whenever it ends unfinished."""

    def __init__(self, command: list[str], out: Path, env: dict[str, str], log: Path) -> None:
        self.out, self._log = out, log
        self._command = [sys.executable, "-m", "evoshard", *command, "--out", str(out)]
        self._env = env | {"EVOSHARD_HOME": f"{out}-cache"}
        self.seen: dict[Path, dict] = {}
        self.starts = 0
        self.process = self._start()

    def _start(self) -> psutil.Popen:
        self.starts += 1
        with self._log.open("a") as log:
            print(f"--- start {self.starts} of {self.out.name}", file=log, flush=True)
            return psutil.Popen(self._command, env=self._env, stdout=log, stderr=log)

    def look(self) -> int:
        """Note each rollout and final record, and fail if one that was there has changed."""
        for path, content in self.seen.items():
            assert stored(path) == content, f"{path} was made twice"
        for name in ("rollout.json", "record.json"):
            for path in set(self.out.glob(f"**/trials/*/*/{name}")) - self.seen.keys():
                if (content := stored(path)).get("status") != "error":
                    self.seen[path] = content
        return sum(path.name == "rollout.json" for path in self.seen)

    def advance(self, rollouts: float) -> bool:
        """Go on for so many more rollouts. Returns False if the run is done first."""
        goal, deadline, restarts = self.look() + rollouts, time.monotonic() + PATIENCE, 0
        while self.look() < goal:
            assert time.monotonic() < deadline, f"no progress; see {self._log}"
            if (status := self.process.poll()) == 0:
                return False
            if status is not None:
                restarts += 1
                assert restarts <= 3, f"it keeps ending with {status}; see {self._log}"
                self.process = self._start()
            time.sleep(0.2)
        return self.process.poll() != 0

    def result(self) -> object:
        self.advance(float("inf"))
        if (self.out / "summary.json").exists():
            columns = ["instance_id", "repeat", "status", "patch"]
            return pq.read_table(self.out / "records.parquet", columns=columns).to_pylist()
        result = json.loads((self.out / "result.json").read_text())
        trials = pq.read_table(self.out / "trials.parquet").to_pylist()
        wanted = ("verdict", "train_score", "holdout_score", "seed_holdout_score", "rollouts_spent")
        return (
            [result[key] for key in wanted],
            (self.out / "best.yaml").read_text(),
            [(row["behaviour"], row["instance_id"], row["repeat"], row["score"]) for row in trials],
        )


def commands(folder: Path, image: str) -> dict[str, list[str]]:
    ids = list(load_suite("demo").instances)[::3]
    (folder / "ids.txt").write_text("\n".join(ids))
    node = {"_type": "AgentNode", "role": "builder", "max_steps": 20}
    seed = {"name": "seed", "start_node": "builder", "nodes": {"builder": node}}
    (folder / "seed.yaml").write_text(yaml.safe_dump(seed))
    shared = {"tasks": "demo", "sandbox": "docker", "image": image, "workers": 2, "timeout": 60}
    shared["network"] = False
    run = shared | {"agent": "repair", "ids": "ids.txt", "shards": 2}
    study = shared | {
        "model": "repair",
        "seed_workflow": "seed.yaml",
        "training_instances": ids[:6],
        "holdout_instances": ids[6:10],
        "budget": {"rollouts": 40},
        "population": 2,
        "subset_size": 4,
        "max_nodes": 2,
        "designs": 0,
        "mutations": {"max_steps": [5, 20, 50, 150]},
    }
    for name, settings in {"run": run, "evolve": study}.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    return {name: [name, str(folder / f"{name}.yaml")] for name in ("run", "evolve")}


def interrupt(kind: str, run: Campaign, engine: Engine, disk: Disk, cluster: Cluster) -> bool:
    """Returns False if there was nothing to hit."""
    if run.process.poll() is not None:
        return False
    if kind == "kill -9":
        run.process.kill()
        run.process.wait()
    elif kind == "engine restart":
        engine.restart()
    elif kind == "worker loss":
        cluster.replace_a_worker()
    elif kind == "server loss":
        servers = [each for each in run.process.children() if each.status() != psutil.STATUS_ZOMBIE]
        if not servers:
            # It is lost already. Have the next start bring another.
            run.process.send_signal(signal.SIGTERM)
            run.process.wait()
            return False
        servers[0].kill()
    else:
        with disk.full(), suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            run.process.wait(5)
    return True


def legs(rng: random.Random, count: int) -> Iterator[tuple[str, list[str]]]:
    """For each flow, the interruptions of its runs on one machine, and of those on the cluster."""
    each = count // (2 * (len(LOCAL_KINDS) + 1))
    for flow in ("run", "evolve"):
        yield flow, rng.sample(LOCAL_KINDS * each, len(LOCAL_KINDS) * each)
        yield flow, ["worker loss"] * each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", required=True)
    parser.add_argument("--interruptions", type=int, default=100, help="a multiple of 10")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rng, made, runs = random.Random(args.seed), Counter[tuple[str, str]](), 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    log = folder / "log.txt"
    print(f"The runs' output goes to {log}.", flush=True)
    with ExitStack() as stack:
        engine = stack.enter_context(Engine(folder / "engine", args.image))
        disk = stack.enter_context(Disk(folder / "disk"))
        env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
        env |= {"DOCKER_HOST": engine.address, "PREFECT_HOME": str(folder / "prefect")}
        cluster = stack.enter_context(Cluster(env | {"EVOSHARD_HOME": str(folder / "cache")}))

        def start(command: list[str], name: str) -> Campaign:
            run = Campaign(command, disk.path / name, env, log)
            stack.callback(lambda: run.process.poll() is None and run.process.kill())
            return run

        jobs = commands(folder, args.image)
        unbroken = {flow: start(command, flow).result() for flow, command in jobs.items()}
        for flow, kinds in legs(rng, args.interruptions):
            flags = ["--scheduler", cluster.start()] if "worker loss" in kinds else []
            while kinds:
                run = start(jobs[flow] + flags, f"{flow}-{(runs := runs + 1)}")
                while kinds and run.advance(rng.randint(1, 2)):
                    time.sleep(rng.random() / 2)
                    if interrupt(kinds[-1], run, engine, disk, cluster):
                        made[flow, kinds.pop()] += 1
                assert run.result() == unbroken[flow], f"{run.out.name} ended with another result"
                assert not engine.containers(), f"{run.out.name} left containers"
                print(f"{run.out.name}: as unbroken, after {run.starts} starts", flush=True)
    assert "Traceback" not in log.read_text(), f"a run showed a traceback; see {log}"
    for (flow, kind), count in sorted(made.items()):
        print(f"{flow:7}{kind:16}{count:3}")
    print(
        f"{made.total()} interruptions in {runs} runs: no record lost or doubled, no finished "
        "rollout made again, no container left, and every result the unbroken one."
    )


if __name__ == "__main__":
    main()
