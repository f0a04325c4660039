"""How long many own tasks take to load, and how much a large repository adds to a trial.

    python benchmarks/own_tasks.py [--tasks 5000] [--files 10000] [--trials 5] [--image IMAGE]

CPU seconds are those of this process and its children, so with --image they leave the containers
out. A trial is a `cmd:` agent's rollout and its scoring, with no cache.
"""

import argparse
import contextlib
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from evoshard.runs.config import RunConfig
from evoshard.runs.opening import open_run
from evoshard.suites.load import load_suite

FIX = "--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-wrong\n+right\n"
SHARED = "statement: Mend the answer.\ntest_command: bash check.sh\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def timed(work):
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def loading(count, *, apart):
    """Each task has its tests and patch. If `apart`, its own repository and tasks.yaml too."""
    root, listed = Path(f"load-{apart}"), ""
    for number in range(count):
        name = f"t{number}"
        write(root / name / "hidden/check.sh", f"grep right answer # {number}\n")
        write(root / name / "fix.patch", FIX)
        here = "" if apart else f"{name}/"
        line = f"  - {{id: {name}, hidden_tests: {here}hidden, gold_patch: {here}fix.patch}}\n"
        listed += line
        if apart:
            write(root / name / "repo/answer", "wrong\n")
            write(root / name / "tasks.yaml", f"{SHARED}repo: repo\ntasks:\n{line}")
    if not apart:
        write(root / "repo/answer", "wrong\n")
        write(root / "tasks.yaml", f"{SHARED}repo: repo\ntasks:\n{listed}")
    subprocess.run("git init -q && git add .", shell=True, cwd=root, check=True)
    return timed(lambda: load_suite(str(root)).source)


def trial(files, trials, image):
    """The seconds of loading the task, and those of one trial."""
    root, words = Path(f"repo-{files}"), random.Random(0)
    write(root / "repo/answer", "wrong\n")
    write(root / "hidden/check.sh", "grep right answer\n")
    write(root / "tasks.yaml", f"{SHARED}repo: repo\nhidden_tests: hidden\ntasks: [{{id: a}}]\n")
    for number in range(files):
        text = "".join(f"value_{words.getrandbits(32)} = {line}\n" for line in range(100))
        write(root / f"repo/package/part{number // 20}/module{number}.py", text)
    if files:
        write(root / "repo/package/__init__.py", "")
    where = {"sandbox": "docker", "image": image} if image else {}
    settings = {"agent": "cmd:echo right >answer", "repeats": trials, "workers": 1, "cache": False}
    config, runs = RunConfig(tasks=str(root), out=f"out-{files}", **settings, **where), []
    opening = timed(lambda: runs.append(open_run(config)))
    [run] = runs
    with run.working():
        wall, cpu = timed(lambda: run.run_shard(run.shards[0]))
        assert run.finish().resolve_rate == 1
    return opening, (wall / trials, cpu / trials)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=5000)
    parser.add_argument("--files", type=int, default=10_000, help="of 2 kB each")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--image", help="run in containers of this image, and not locally")
    given = parser.parse_args()

    def show(what, wall, cpu):
        print(f"{what:<66}{wall:6.2f} s wall {cpu:6.2f} s CPU", flush=True)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["EVOSHARD_HOME"] = f"{folder}/home"
        if given.tasks:
            show(f"Loading {given.tasks:,} tasks of one file", *loading(given.tasks, apart=False))
            show("... each with its own file and repository", *loading(given.tasks, apart=True))
        if given.files:
            _, small = trial(0, given.trials, given.image)
            opening, large = trial(given.files, given.trials, given.image)
            show("A trial in a repository of one file", *small)
            show(f"What {given.files:,} files add to it", large[0] - small[0], large[1] - small[1])
            show("Opening that run, which packs them", *opening)


if __name__ == "__main__":
    main()
