"""Measure what an install costs: once on a machine, once on an engine, and in each trial.

    python benchmarks/installs.py [--image rebuilt/base] [--pip NAME ...] [--trials 10]

A trial's share is the time to open a container, attach the install and run a command, less the
time to open one and run the same command with no install. The two take turns.
"""

import argparse
import os
import statistics
import tempfile
import time

from evoshard.installs.install import Install
from evoshard.sandboxes.base import SandboxSpec
from evoshard.sandboxes.docker import DockerProvider
from evoshard.sandboxes.volumes import volume_of


def timed(step):
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def measure(image, pip, trials):
    provider = DockerProvider()
    print(f"Build:            {timed(Install(pip=pip).build):6.2f} s")
    print(f"Find it built:    {timed(Install(pip=pip).build):6.2f} s")
    built = Install(pip=pip).build()
    files = (path for path in built.folder.rglob("*") if not path.is_symlink())
    print(f"Size:             {sum(path.stat().st_size for path in files) >> 20:6} MiB")

    def trial(*mounts):
        with provider.open(SandboxSpec(image, "/", network=False, mounts=mounts)) as sandbox:
            if mounts:
                built.attach(sandbox)
            sandbox.chore("run a command", "true")

    try:
        print(f"First container:  {timed(lambda: trial(built.mount)):6.2f} s")
        pairs = [(timed(trial), timed(lambda: trial(built.mount))) for _ in range(trials)]
    finally:
        provider.api.remove_volume(volume_of(built.mount)["Source"])
    added = [with_it - without for without, with_it in pairs]
    print(f"A bare container: {statistics.median(without for without, _ in pairs):6.2f} s")
    print(f"Added to a trial: {statistics.median(added):6.2f} s (at most {max(added):.2f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", default="rebuilt/base")
    parser.add_argument("--pip", nargs="*", default=["pytest"])
    parser.add_argument("--trials", type=int, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["EVOSHARD_HOME"] = home
        measure(given.image, given.pip, given.trials)


if __name__ == "__main__":
    main()
