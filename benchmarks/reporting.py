"""Time to write, open and search the report of 5,000 trials, and its size.

    python benchmarks/reporting.py ../shared/swebench

The trials are Verified's 500 tasks times 10 repeats. Patches and logs are real ones. A trajectory
has 40 to 160 messages cut at random from real statements, patches and logs, about 100 kB in all.
Needs playwright and chromium, and 1 GB of disk.
"""

import argparse
import itertools
import random
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from merging import measure

WORKERS, LANES = 4, 8
SEARCH = """word => {
    const box = document.getElementById("search"), started = performance.now();
    box.value = word;
    box.dispatchEvent(new Event("input"));
    document.body.getBoundingClientRect();
    return performance.now() - started;
}"""


def make_run(data: Path, path: Path, repeats: int) -> str:
    """Returns the id of a task."""
    import pyarrow.parquet as pq

    from evoshard.agents.base import Identity
    from evoshard.runs.folder import RunFolder
    from evoshard.runs.manifest import Manifest
    from evoshard.runs.plan import make_plan
    from evoshard.suites.load import load_suite
    from evoshard.trial.config import Conditions
    from evoshard.trial.records import Record
    from evoshard.workflows.trace import Message, Trajectory

    rng = random.Random(0)
    suite = load_suite(str(data / "verified.parquet"))
    logs = pq.read_table(data / "logs.parquet").to_pylist()
    texts = [each.statement for each in suite.instances.values()]
    texts += [row["patch"] + row["test_output"][-8000:] for row in logs]
    corpus = "\n".join(rng.sample(texts, len(texts)))
    plan = make_plan(suite.select(None), 10)
    folder = RunFolder(path)
    folder.save_manifest(
        Manifest(
            kind="run",
            source=suite.source.model_copy(update={"name": "verified"}),
            agent=Identity(name="made-up agent"),
            conditions=Conditions(),
            repeats=repeats,
            plan=plan,
        )
    )
    clocks = [datetime(2026, 1, 1, tzinfo=UTC)] * (WORKERS * LANES)
    chances = {each: rng.betavariate(0.4, 0.4) for each in plan.ids}

    def message(role: str) -> Message:
        start = rng.randrange(len(corpus))
        length = rng.expovariate(1 / (400 if role == "assistant" else 1500))
        return Message(node="agent", role=role, text=corpus[start : start + int(length)])

    def record(shard: int, trial) -> Record:
        row, lane = rng.choice(logs), clocks.index(min(clocks))
        roles = itertools.islice(itertools.cycle(("assistant", "tool")), rng.randint(40, 160))
        log, trajectory = folder.trial(*trial).log, folder.trial(*trial).trajectory
        log.path.parent.mkdir(parents=True)
        log.path.write_text(row["test_output"])
        trajectory.path.write_text(
            Trajectory(messages=tuple(map(message, roles))).model_dump_json()
        )
        resolved = rng.random() < chances[trial.instance_id]
        agent, scoring = rng.lognormvariate(5.3, 0.6), rng.lognormvariate(3, 0.8)
        started = clocks[lane]
        clocks[lane] += timedelta(seconds=agent + scoring + 5)
        failures = 0 if resolved else int(rng.paretovariate(1))
        return Record(
            **trial._asdict(),
            shard=shard,
            repo=suite.instances[trial.instance_id].repo,
            status="resolved" if resolved else "unresolved",
            resolved=resolved,
            patch=f"{row['patch']}# {trial}\n".encode(),
            failed_tests=tuple(f"tests/test_{shard}.py::test_case_{n}" for n in range(failures)),
            cost_usd=agent / 400,
            agent_seconds=agent,
            score_seconds=scoring,
            log_path=log.name,
            trajectory_path=trajectory.name,
            worker=f"machine-{lane // LANES}",
            started_at=started,
            finished_at=clocks[lane],
        )

    folder.save_result(
        record(shard.index, trial)
        for shard in plan.shards
        for trial in folder.manifest.trials(shard)
    )
    return plan.ids[-1]


def browse(file: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.set_default_timeout(300_000)
        started = time.monotonic()
        page.goto(file.as_uri(), wait_until="commit")
        page.wait_for_selector("body[aria-busy=false]")
        print(f"  page drawn      {time.monotonic() - started:.2f} s")
        page.wait_for_load_state()
        print(f"  all of it read  {time.monotonic() - started:.2f} s")
        words = ("d", "django 11", "test_case_3", "nowhere", "sympy unresolved", "")
        print(f"  slowest search  {max(page.evaluate(SEARCH, word) for word in words):.0f} ms")
        started = time.monotonic()
        page.dispatch_event("#rows tr:last-child", "click")
        page.wait_for_selector("dialog .patch")
        print(f"  trial opened    {1000 * (time.monotonic() - started):.0f} ms")
        browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--full", action="store_true", help="Also measure `report --full`.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        run = Path(name, "run")
        # A child's peak memory starts from its parent's, so this process has to stay small.
        with ProcessPoolExecutor(1) as pool:
            task = pool.submit(make_run, arguments.data, run, arguments.repeats).result()
        size = sum(each.stat().st_size for each in run.rglob("*.*"))
        print(f"{500 * arguments.repeats:,} trials, {size / 1e6:.0f} MB on disk")
        seconds = statistics.median(measure("show", run, task)[0] for _ in range(5))
        print(f"show              {seconds:.2f} s")
        for flags in [[], ["--full"]][: 1 + arguments.full]:
            page = Path(name, "report.html")
            seconds, megabytes = measure("report", run, "--out", page, *flags)
            print(" ".join(["report", *flags]))
            print(f"  written         {seconds:.1f} s, with {megabytes:.0f} MB of memory")
            print(f"  size            {page.stat().st_size / 1e6:.1f} MB")
            browse(page)


if __name__ == "__main__":
    main()
