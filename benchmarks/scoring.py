"""Time one scoring job in evoshard, in the official harness, and with bare `docker run`.

    python ../shared/swebench/rebuild.py rebuilt.jsonl
    python benchmarks/scoring.py rebuilt.jsonl ../shared/swebench/predictions/rebuilt.jsonl

Every evoshard run has an empty cache and no Prefect server. The harnesses are timed as whole
processes; the floor's clock covers only its containers. Contestants take turns in each round.
"""

import argparse
import json
import os
import secrets
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
from swebench.harness.utils import make_test_spec

Outcome = tuple[float, set[str] | None]
"""Seconds, and the resolved ids if the contestant grades."""


def timed(command: list[object], folder: Path) -> float:
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    env |= {"EVOSHARD_HOME": str(folder / "cache"), "PREFECT_HOME": str(folder / "prefect")}
    started = time.monotonic()
    subprocess.run(list(map(str, command)), cwd=folder, env=env, check=True, capture_output=True)
    return time.monotonic() - started


def evoshard(tasks: Path, predictions: Path, workers: int, folder: Path) -> Outcome:
    out = folder / secrets.token_hex(4)
    flags = ["--tasks", tasks, "--agent", predictions, "--workers", workers, "--out", out]
    seconds = timed([sys.executable, "-m", "evoshard", "run", *flags], folder)
    records = pq.read_table(out / "records.parquet").to_pylist()
    return seconds, {record["instance_id"] for record in records if record["resolved"]}


def official(tasks: Path, predictions: Path, workers: int, folder: Path) -> Outcome:
    run_id = secrets.token_hex(4)
    flags = ["--dataset_name", tasks, "--predictions_path", predictions, "--run_id", run_id]
    module = "swebench.harness.run_evaluation"
    seconds = timed([sys.executable, "-m", module, *flags, "--max_workers", workers], folder)
    report = json.loads(next(folder.rglob(f"*.{run_id}.json")).read_text())
    return seconds, set(report["resolved_ids"])


def floor(tasks: Path, predictions: Path, workers: int, folder: Path) -> Outcome:
    """One `docker run` of patch and eval script for each task, with nothing graded or kept."""
    patches = {row["instance_id"]: row["model_patch"] for row in read_lines(predictions)}
    jobs = [
        (
            row["image"],
            f"printf %s {shlex.quote(patches[row['instance_id']])} >/tmp/patch.diff\n"
            f"printf %s {shlex.quote(make_test_spec(row).eval_script)} >/eval.sh\n"
            "cd /testbed; git apply /tmp/patch.diff || patch -f --fuzz=5 -p1 -i /tmp/patch.diff\n"
            "bash /eval.sh </dev/null 2>&1\n",
        )
        for row in read_lines(tasks)
    ]

    def run(job: tuple[str, str]) -> None:
        command = ["docker", "run", "--rm", "-i", job[0], "bash"]
        done = subprocess.run(command, input=job[1].encode(), capture_output=True)
        assert b">>>>> End Test Output" in done.stdout, done.stderr

    started = time.monotonic()
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(run, jobs))
    return time.monotonic() - started, None


def read_lines(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def containers_started(since: float) -> int:
    window = ["--since", f"{since:.3f}", "--until", f"{time.time():.3f}"]
    command = ["docker", "events", *window, "--filter", "event=start"]
    return len(subprocess.run(command, capture_output=True, check=True).stdout.splitlines())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=lambda text: Path(text).resolve())
    parser.add_argument("predictions", type=lambda text: Path(text).resolve())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--official-workers", type=int, nargs="*", default=[4, 16, 30])
    args = parser.parse_args()

    job = (args.tasks, args.predictions)
    contestants: dict[str, Callable[[Path], Outcome]] = {
        "docker run, 4 workers": partial(floor, *job, 4),
        "evoshard, 4 workers": partial(evoshard, *job, 4),
        **{f"official, {n} workers": partial(official, *job, n) for n in args.official_workers},
    }
    times = defaultdict(list)
    verdicts = set()
    for _ in range(args.rounds):
        for name, contestant in contestants.items():
            with tempfile.TemporaryDirectory() as folder:
                seconds, resolved = contestant(Path(folder))
                times[name].append(seconds)
                print(f"{name}: {seconds:.1f} s", file=sys.stderr)
                if resolved is not None:
                    verdicts.add(frozenset(resolved))
                if name.startswith("evoshard"):
                    since = time.time()
                    times["evoshard, warm cache"].append(contestant(Path(folder))[0])
                    assert containers_started(since) == 0, "a warm cache started a container"

    ours = statistics.median(times["evoshard, 4 workers"])
    for name, all_seconds in times.items():
        median = statistics.median(all_seconds)
        each = ", ".join(f"{seconds:.1f}" for seconds in all_seconds)
        print(f"{name:24} median {median:6.1f} s  {median / ours:5.2f} x evoshard  ({each})")
    assert len(verdicts) == 1, "the verdicts differ"
    print(f"Every graded run resolved the same {len(verdicts.pop())} tasks.")


if __name__ == "__main__":
    main()
