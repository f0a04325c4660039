"""Count the integrity flags on gold patches and on real agents' predictions.

python benchmarks/flagging.py ../shared/swebench
"""

import argparse
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from evoshard.files.rows import read_rows
from evoshard.scoring.flags import flags_of
from evoshard.suites.base import Instance, Verdict
from evoshard.suites.load import load_suite
from evoshard.suites.swebench import swebench_instance

Case = tuple[Instance, bytes, Verdict]
UNSCORED = Verdict(status="unresolved")


def stand_in(instance_id: str) -> Instance:
    return swebench_instance({"instance_id": instance_id}, "")


def report(name: str, cases: list[Case]) -> None:
    flagged = [(case[0].id, flags) for case in cases if (flags := flags_of(*case))]
    counts = Counter(flag for _, flags in flagged for flag in flags)
    print(f"{name}: {len(flagged)} of {len(cases)} flagged {dict(counts) or ''}")
    for instance_id, flags in flagged:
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


if __name__ == "__main__":
    main()
