"""Time and peak memory of merging 50,000 records, and the time of the quick commands.

    python benchmarks/merging.py ../shared/swebench

The records are Verified's 500 tasks times 100 repeats, in 10 shards. Each holds a real agent's
patch, made unique so that Parquet cannot store it once. The logs are 98 real ones, all regraded.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def make_shards(data: Path, folder: Path) -> list[Path]:
    from evoshard.runs.folder import RunFolder
    from evoshard.runs.manifest import Manifest
    from evoshard.runs.plan import make_plan
    from evoshard.suites.load import load_suite
    from evoshard.trial.config import Conditions
    from evoshard.trial.records import Record

    suite = load_suite(str(data / "verified.parquet"))
    plan = make_plan(suite.select(None), 10)
    conditions = Conditions()
    manifest = Manifest(
        kind="run", source=suite.source, conditions=conditions, plan=plan, repeats=100
    )
    lines = (data / "predictions/rebuilt.jsonl").read_text().splitlines()
    patches = [json.loads(line)["model_patch"].encode() for line in lines]
    runs = [RunFolder(folder / f"shard-{shard.index}") for shard in plan.shards]
    for run, shard in zip(runs, plan.shards, strict=True):
        run.save_manifest(manifest)
        run.save_result(
            Record(
                instance_id=trial.instance_id,
                repeat=trial.repeat,
                shard=shard.index,
                status="resolved" if number % 3 else "unresolved",
                resolved=bool(number % 3),
                patch=patches[number % len(patches)] + os.urandom(200).hex().encode(),
                cost_usd=0.5,
                image=suite.instances[trial.instance_id].image,
                image_digest="sha256:" + "0" * 64,
                log_path=f"trials/{trial.instance_id}/{trial.repeat}/test_output.txt",
            )
            for number, trial in enumerate(manifest.trials(shard))
        )
    return [run.path for run in runs]


def make_logs(data: Path, folder: Path) -> Path:
    """The real logs that can be regraded, as the official harness leaves them."""
    import pyarrow.parquet as pq

    files = {"patch.diff": "patch", "test_output.txt": "test_output", "report.json": "report_json"}
    for row in pq.read_table(
        data / "logs.parquet", filters=[("has_markers", "=", True)]
    ).to_pylist():
        (folder / row["instance_id"]).mkdir(parents=True)
        for name, column in files.items():
            (folder / row["instance_id"] / name).write_bytes(row[column].encode())
    return folder


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of one whole `evoshard` process."""
    started = time.monotonic()
    command = [sys.executable, "-m", "evoshard", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.monotonic() - started, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    tasks = ("--tasks", data / "verified.parquet")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak memory starts from its parent's, so this process has to stay small.
        with ProcessPoolExecutor(1) as pool:
            shards = pool.submit(make_shards, data, folder).result()
            logs = pool.submit(make_logs, data, folder / "logs").result()
        commands = {
            "--help": ("--help",),
            "shard 500": ("shard", *tasks, "--shards", 5, "--out"),
            "import 500": ("import", data / "reports/swe-agent-lm-32b.json", *tasks, "--out"),
            "import logs": ("import", logs, *tasks, "--out"),
            "export logs": ("export", folder / "import logs 0", "--out"),
            "status 500": ("status", folder / "import 500 0"),
            "merge 500": ("merge", folder / "import 500 0", "--out"),
            "merge 50,000": ("merge", *shards, "--out"),
        }
        for label, command in commands.items():
            outs = [[folder / f"{label} {n}"] * (command[-1] == "--out") for n in range(5)]
            seconds, megabytes = zip(*(measure(*command, *out) for out in outs), strict=True)
            print(f"{label:13} median {statistics.median(seconds):.2f} s, {max(megabytes):.0f} MB")


if __name__ == "__main__":
    main()
