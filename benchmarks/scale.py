"""Measure evoshard's own cost for each trial, and how busy it keeps many waiting agents.

    python benchmarks/scale.py

The first uses the gold agent with its verdicts in the cache, so all that is timed is ours: the
whole command, with its private Prefect server. Memory is the peak of those processes together.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from evoshard.suites.load import load_suite

TASKS = 50


def run(folder: Path, name: str, *flags: object) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    env |= {"EVOSHARD_HOME": str(folder / "cache"), "PREFECT_HOME": str(folder / "prefect")}
    command = ["run", "--tasks", "demo", "--ids", "ids.txt", "--out", name, *map(str, flags)]
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            [sys.executable, "-m", "evoshard", *command],
            cwd=folder,
            env=env,
            stdout=log,
            stderr=log,
        )
        while True:
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.5)
                break
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
        log.seek(0)
        assert (folder / name / "summary.json").exists(), log.read().decode()
    return time.monotonic() - started, peak / 2**20


def overhead(folder: Path, counts: list[int]) -> None:
    run(folder, "warm-up", "--agent", "gold")
    for count in counts:
        seconds, peak = run(folder, f"n{count}", "--agent", "gold", "--repeats", count // TASKS)
        each = 1000 * seconds / count
        print(
            f"{count:,} trials: {seconds:.0f} s, {each:.1f} ms a trial, {peak:.0f} MB", flush=True
        )


def occupancy(folder: Path, workers: int, wait: int) -> None:
    """A slot counts as busy only while its agent waits, and not while we set up or score."""
    log = folder / "waits"
    agent = (
        f"cmd:start=$(date +%s.%N); sleep $(({wait} / 2 + RANDOM % {wait})); "
        f"echo $start $(date +%s.%N) >>{log}; echo >change"
    )
    flags = [
        "--agent",
        agent,
        "--workers",
        workers,
        "--repeats",
        4 * workers // TASKS,
        "--no-cache",
    ]
    run(folder, "waiting", *flags)
    waits = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    assert len(waits) == pq.read_metadata(folder / "waiting/records.parquet").num_rows
    # From the first agent's start until no trial is left to start.
    first, last = min(start for start, _ in waits), max(start for start, _ in waits)
    busy = sum(min(end, last) - start for start, end in waits) / (workers * (last - first))
    print(f"{workers} agents that wait {wait} s on average: {busy:.1%} of their slots busy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="*", default=[5000, 50_000])
    parser.add_argument("--wait", type=int, default=60, help="0 leaves that measurement out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "ids.txt").write_text("\n".join(list(load_suite("demo").instances)[:TASKS]))
        if args.trials:
            overhead(folder, args.trials)
        if args.wait:
            occupancy(folder, 64, args.wait)


if __name__ == "__main__":
    main()
