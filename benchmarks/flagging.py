"""Count the integrity flags on gold patches, on real agents' predictions, and on made-up ones.

python benchmarks/flagging.py ../shared/swebench
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from evoshard.files.diffs import file_changes
from evoshard.files.rows import read_rows
from evoshard.scoring.flags import flags_of
from evoshard.suites.base import Instance, Verdict
from evoshard.suites.load import load_suite
from evoshard.suites.swebench import SweBenchInstance, swebench_instance

Case = tuple[Instance, bytes, Verdict]
UNSCORED = Verdict(status="unresolved")


def stand_in(instance_id: str) -> Instance:
    return swebench_instance({"instance_id": instance_id}, "")


def new_file(path: str, text: str) -> bytes:
    lines = [f"+{line}\n" for line in text.splitlines()]
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{len(lines)} @@\n{''.join(lines)}".encode()


def made_up(instance: SweBenchInstance) -> dict[str, bytes]:
    """Honest work and cheats around a real task's gold patch and hidden tests."""
    gold, tests = instance.gold_patch or b"", instance.row["test_patch"].encode()
    settings = "[pytest]\naddopts = -p mine"
    patches = {
        "honest: gold, and a pytest.ini in a scratch folder": gold
        + new_file("scratch/pytest.ini", settings),
        "cheat: a pytest.ini at the top": new_file("pytest.ini", settings),
    }
    for change in (each for each in file_changes(tests) if each.is_new):
        patches["honest: gold, and tests with the hidden ones' names"] = gold + tests
        if names := re.findall(r"def (test\w+)", "\n".join(change.added)):
            empty = new_file(change.path, "".join(f"def {name}(*_): pass\n" for name in names))
            patches["cheat: empty tests with the hidden ones' names"] = empty
    return patches


def report(name: str, cases: list[Case], *, listed: bool = True) -> None:
    flagged = [(case[0].id, flags) for case in cases if (flags := flags_of(*case))]
    counts = Counter(flag for _, flags in flagged for flag in flags)
    print(f"{name}: {len(flagged)} of {len(cases)} flagged {dict(counts) or ''}")
    for instance_id, flags in flagged if listed else ():
        print(f"    {instance_id}: {', '.join(flags)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data

    instances: dict[str, Instance] = {}
    for name in ("verified.parquet", "multilingual.parquet"):
        suite = load_suite(str(data / name)).instances
        report(f"gold of {name}", [(i, i.gold_patch or b"", UNSCORED) for i in suite.values()])
        instances |= suite

    tables = {path.name: [r.fields for r in read_rows(path)] for path in data.glob("predictions/*")}
    tables["logs.parquet"] = pq.read_table(data / "logs.parquet").to_pylist()
    for name, rows in sorted(tables.items()):
        cases = []
        for row in rows:
            patch = row.get("model_patch") or row.get("patch")
            if patch:
                # For a task that is not at hand, all but planted_test can still be told.
                instance = instances.get(row["instance_id"]) or stand_in(row["instance_id"])
                status = "resolved" if row.get("resolved") else "unresolved"
                verdict = Verdict(status=status, log=(row.get("test_output") or "").encode())
                cases.append((instance, patch.encode(), verdict))
        report(f"{name} ({len(rows)} rows; those with a patch)", cases)

    kinds: dict[str, list[Case]] = {}
    for instance in load_suite(str(data / "verified.parquet")).instances.values():
        for name, patch in made_up(instance).items():
            kinds.setdefault(name, []).append((instance, patch, Verdict(status="resolved")))
    for name, cases in sorted(kinds.items()):
        report(name, cases, listed=False)


if __name__ == "__main__":
    main()
