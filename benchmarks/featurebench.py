"""Compare verdicts and pass rates with those of FeatureBench's own harness.

    python benchmarks/featurebench.py

The tasks have FeatureBench's shape, and are made from releases of pytest and SymPy and from the
demo's ledger. Both command lines load them from a hub on loopback, and score the same patches in
Docker. Unless --harness names one, a Python 3.12 with the harness is installed by micromamba.
It needs what ../shared/swebench/rebuild.py needs.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from evoshard.suites.featurebench.gold import gold_patch
from evoshard.suites.featurebench.logs import pass_rate
from tests.suites import featurebench_tasks as made
from tests.suites.featurebench_tasks import Ledger, git_diff, run
from tests.suites.hub_server import HubServer
from tests.support import SHARED, read_lines, write_lines

DATA_SET = "LiberCoders/FeatureBench"
RELEASES = {
    "pytest": (
        "rebuilt/pytest:7.2.0",
        {
            "pytest-dev__pytest-10051": "testing/logging/test_formatter.py",
            "pytest-dev__pytest-10356": "testing/test_stash.py",
        },
    ),
    "sympy": (
        "rebuilt/sympy:1.12",
        {
            "sympy__sympy-23950": "sympy/core/tests/test_rules.py",
            "sympy__sympy-24661": "sympy/core/tests/test_rules.py",
        },
    ),
}
"""The image of a release, and for each of its fixes a test file that passes without it."""

THEIR_GOLD = """
import json, sys
from featurebench.harness.utils import preprocess_hf_patch
rows = json.load(sys.stdin)
print(json.dumps([preprocess_hf_patch(row["patch"], row["FAIL_TO_PASS"]) for row in rows]))
"""
THEIR_RATES = """
import json, pathlib, sys, tempfile
from featurebench.harness import report
with tempfile.TemporaryDirectory() as folder:
    rates = []
    for repo, text in json.load(sys.stdin):
        pathlib.Path(folder, "test_output.txt").write_text(text)
        lists = report.build_test_status(*report.parse_test_outputs(pathlib.Path(folder), repo, 1))
        made = report.generate_instance_report("a", 1, "", True, *lists, {})
        rates.append(made["a"]["pass_rate"])
print(json.dumps(rates))
"""

Row = dict[str, Any]
Task = tuple[Row, dict[str, str]]
"""A row, and patches by name."""
Outcome = tuple[bool, bool, float]
"""Applied, resolved, and the pass rate."""


def ledger_tasks(folder: Path) -> list[Task]:
    ledger = Ledger(folder / "ledger")
    masked, row = ledger.without("division", "receipt"), ledger.level_1("division", "receipt")
    partial = git_diff(masked, ledger.without("receipt"))
    broken = ledger.files | {ledger.OPEN: "def test_book():\n    assert False\n"}
    patches = {
        "partial": partial,
        "wrong": git_diff(masked, ledger.without("division", "receipt", "empty-account")),
        "regression": git_diff(masked, broken),
        "stale": re.sub(r"(?m)^(@@ .*\n.*)", r"\1 # stale", partial),
    }
    # The harness has another command and another parser for this repository.
    verbose = row | {"instance_id": "verbose.lv1", "repo": "pydantic/pydantic"}
    packages = {
        "gold": ledger.package(),
        "partial": ledger.package("receipt"),
        "wrong": git_diff({}, {"agent_code/__init__.py": "x = 1\n", "setup.py": made.SETUP}),
    }
    return [(row, patches), (verbose, {"partial": partial}), (ledger.level_2(), packages)]


def release_tasks(project: str) -> list[Task]:
    """A real fix is the feature, and the file of its tests is the hidden one."""
    parent, open_tests = RELEASES[project]
    tools = [tool for tool in made.TOOLS if not tool.startswith(f"{project}==")]
    image = made.build_image(parent, project, tools=tools)
    real = {
        row["instance_id"]: row for row in pq.read_table(SHARED / "verified.parquet").to_pylist()
    }
    answers = {row["instance_id"]: row for row in read_lines(SHARED / "predictions/rebuilt.jsonl")}

    def diff(script: str, stdin: str = "") -> str:
        command = ["docker", "run", "--rm", "-i", "--network=none", image, "bash", "-ec"]
        return run(*command, f"{script}; git diff", stdin=stdin.encode())

    tasks = []
    for name, open_test in open_tests.items():
        fix, repo = real[name]["patch"], real[name]["repo"]
        [source], [hidden] = (
            re.findall(r"^\+\+\+ b/(\S+)", real[name][column], re.M)
            for column in ("patch", "test_patch")
        )
        mask, deletion = diff("git apply -R", fix), diff(f"rm {hidden}")
        row = made.row(
            name[-5:], image, repo, hidden, patch=mask, test_patch=deletion, open_tests=[open_test]
        )
        patches = {
            "wrong": diff(f"git apply -R; git add -A; echo 'raise OSError' >>{source}", fix),
            "agent": answers[name]["model_patch"],
        }
        if len(hunks := re.split(r"(?m)^(?=@@ )", fix)) > 2:
            patches["partial"] = "".join(hunks[:2])
        tasks.append((row, patches))
    return tasks


def ask(python: Path, script: str, question: object) -> Any:
    return json.loads(run(python, "-I", "-c", script, stdin=json.dumps(question).encode()))


def add_baselines(tasks: list[Task], python: Path) -> None:
    golds = ask(python, THEIR_GOLD, [row for row, _ in tasks])
    for (row, patches), theirs in zip(tasks, golds, strict=True):
        patches["empty"] = ""
        if row["patch"]:
            patches["gold"] = gold_patch(row["patch"], row["FAIL_TO_PASS"]).decode()
            patches["their-gold"] = theirs


def score_twice(
    tasks: list[Task], python: Path, folder: Path
) -> dict[str, tuple[Outcome, Outcome]]:
    rows, answers = [], []
    for row, patches in tasks:
        for name, patch in patches.items():
            instance_id = f"{name}.{row['instance_id']}"
            rows.append(row | {"instance_id": instance_id})
            answers.append(
                {"instance_id": instance_id, "model_name_or_path": "m", "model_patch": patch}
            )
    given = write_lines(folder / "patches.jsonl", answers)
    hub = HubServer()
    hub.push(DATA_SET, {"fast": rows}, "v1.1")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "PREFECT_"))}
    harness = [str(python), "-I", "-m", "featurebench.harness.run_evaluation"]
    evoshard = [sys.executable, "-m", "evoshard", "run"]
    commands = {
        "ours": [*evoshard, "--tasks", "featurebench", "--agent", given, "--out", "ours"],
        "theirs": [*harness, "-p", given, "--split", "fast", "--n-concurrent", "8"],
    }
    for name, command in commands.items():
        own = hub.env(folder / f"hub-{name}") | {"EVOSHARD_HOME": str(folder / "cache")}
        subprocess.run(command, cwd=folder, env=env | own, check=True, stdout=subprocess.DEVNULL)
    hub.stop()

    both = {}
    for record in pq.read_table(folder / "ours/records.parquet").to_pylist():
        name = record["instance_id"]
        applied = record["status"] in ("resolved", "unresolved")
        path = folder / "eval_outputs" / name / "attempt-1/report.json"
        report = json.loads(path.read_text())[name]
        assert record["status"] != "error" and "error" not in report, (record["detail"], report)
        theirs = report["patch_successfully_applied"], report["resolved"], report["pass_rate"]
        both[name] = (applied, record["resolved"], record["reward"]), theirs
    assert len(both) == len(rows)
    return both


def compare_parsers(python: Path, count: int = 3000) -> int:
    """On real logs of pytest and others, and on seeded jumbles of the lines that matter."""
    rng = random.Random(0)
    words = ["PASSED", "FAILED", "ERROR", "XFAIL", "XPASS", "SKIPPED", "SUBFAILED", "SKIPPED [1]"]
    words += [
        "SUBFAILED(<subtest>)",
        "t.py::a",
        "t.py::b[1 - 2]",
        "t.py:3:",
        "-",
        "[ 50%]",
        "\t",
        "",
    ]
    headings = [
        "=== short test summary info ===",
        "=== test session starts ===",
        "=== 1 failed ===",
    ]

    def line() -> str:
        if rng.random() < 0.06:
            return rng.choice(headings)
        return " ".join(rng.choices(words, k=rng.randint(1, 5)))

    texts = [re.sub(r"\r\n?", "\n", text) for text in real_logs()]
    texts += [
        "\n".join([rng.choice(headings[:2]), *(line() for _ in range(40))]) for _ in range(count)
    ]
    repos = ("a/b", "mesonbuild/meson", "pydantic/pydantic")
    cases = [(repo, text) for text in texts for repo in repos]
    rates = ask(python, THEIR_RATES, cases)
    differing = sum(pass_rate(*case) != rate for case, rate in zip(cases, rates, strict=True))
    print(
        f"Pass rates agree on {len(cases) - differing:,} of {len(cases):,} readings of logs "
        f"({len(texts) - count} real, {count:,} generated; {len(set(rates))} distinct rates)."
    )
    return differing


def real_logs() -> list[str]:
    return [
        text or "" for text in pq.read_table(SHARED / "logs.parquet")["test_output"].to_pylist()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["logs", "ledger", *RELEASES]
    parser.add_argument("--harness", type=Path, help="a Python that has featurebench 0.2.3")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        python = args.harness.absolute() if args.harness else folder / "env/bin/python"
        if not args.harness:
            run(
                "micromamba",
                "create",
                "-qyp",
                folder / "env",
                "-c",
                "conda-forge",
                "python=3.12",
                "pip",
            )
            run(python, "-m", "pip", "install", "-q", "featurebench==0.2.3")
        differing = compare_parsers(python) if "logs" in args.only else 0
        if args.only == ["logs"]:
            sys.exit(bool(differing))
        run(sys.executable, SHARED / "rebuild.py", folder / "rebuilt.jsonl", "--limit", 3)
        tasks = ledger_tasks(folder) if "ledger" in args.only else []
        tasks += [task for each in RELEASES if each in args.only for task in release_tasks(each)]
        add_baselines(tasks, python)
        both = score_twice(tasks, python, folder)

    print(f"{'':64}{'evoshard':20}featurebench")
    for name, outcomes in sorted(both.items(), key=lambda each: each[0].partition(".")[::-1]):
        print(f"{name:64}" + "".join(f"{shown(each):20}" for each in outcomes).rstrip())
    same = [ours for ours, theirs in both.values() if ours == theirs]
    kinds = Counter(shown(each).split()[0] for each in same)
    print(f"Verdict and pass rate agree on {len(same)} of {len(both)} patches: {dict(kinds)}.")
    sys.exit(bool(differing) or len(same) < len(both))


def shown(outcome: Outcome) -> str:
    applied, resolved, rate = outcome
    return f"{'resolved' if resolved else 'unresolved' if applied else 'unapplied'} {rate:.4f}"


if __name__ == "__main__":
    main()
